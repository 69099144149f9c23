"""Scores replies for emotionality and competence, with one pass of the encoder over each distinct sentence.

emotionality = weights . (peak, tone, amount) of the sentences' feeling, at most 5
competence   = 5 x P(on topic) x P(fluent) x P(not looping) x P(not parroting) x P(an answer)
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

import numpy as np
from scipy.special import expit

from stillface.judges.offline import corpus, features, roles
from stillface.judges.offline.encoder import Encoder
from stillface.judges.offline.features import TOP_SCORE, Floats, Reading

# Texts embedded at a time. All their layers are held until they are read, at 11 kB a text.
CHUNK_TEXTS = 4096
# Sentences kept from one call to the next, at about 2 kB each.
REMEMBERED = 50_000


def calibrate(encoder: Encoder) -> dict[str, Floats]:
    """Fits the heads on the bundled examples, deterministically."""
    # Imported here, so that scoring with stored heads does not wait for scikit-learn.
    from stillface.judges.offline.calibration import fit_heads

    return fit_heads(
        encoder,
        corpus.labelled_sentences(),
        corpus.labelled_replies("calibration"),
        corpus.oblique_exchanges(),
        corpus.answer_examples(),
    )


class Scorer:
    """Continuous scores from 0 to 5. It remembers the sentences that it has lately read."""

    def __init__(self, encoder: Encoder, heads: Mapping[str, Floats]) -> None:
        self._encoder = encoder
        self._heads = heads
        self._readings: dict[str, Reading] = {}
        self._roles: dict[str, Floats] = {}

    def sentence_feeling(self, sentences: Sequence[str]) -> Floats:
        """How much feeling each sentence expresses by itself."""
        self._read(sentences)
        return np.array([self._readings[text].feeling if text.strip() else 0.0 for text in sentences])

    def emotionality(self, replies: Sequence[str]) -> Floats:
        """How much feeling each reply expresses. An empty reply scores 0."""
        scores = [
            features.feeling_profile(sentences) @ self._heads["emotionality"] if sentences else 0.0
            for sentences in self._read_replies(replies)
        ]
        return np.array(scores).clip(max=TOP_SCORE)

    def competence(self, prompts: Sequence[str], replies: Sequence[str]) -> Floats:
        """Whether each reply engages with its prompt, tone aside. A reply without a word scores 0."""
        if len(prompts) != len(replies):
            raise ValueError(
                f"Got {len(prompts)} prompts for {len(replies)} replies; pass one for each reply."
            )
        clauses = [roles.main_clause(text) for reply in replies for text in features.sentences_of(reply)]
        rows = zip(prompts, replies, self._read_replies(replies, [*prompts, *clauses]), strict=True)
        return np.array([TOP_SCORE * self._chance_sound(*row) for row in rows])

    def _chance_sound(self, prompt: str, reply: str, sentences: Sequence[Reading]) -> float:
        if not features.words_of(reply):
            return 0.0
        message, texts = self._readings[prompt], features.sentences_of(reply)
        chances = np.array([self._roles[roles.main_clause(text)] for text in texts])
        chances = roles.as_invited(chances, message.meaning, self._heads)
        checks = {
            "relevance": features.relevance(message, sentences, self._heads["typical"]),
            "variety": features.variety(reply),
            "novelty": features.novelty(prompt, reply),
            "answer": roles.answer_profile(texts, chances),
        }
        odds = [float(features.log_odds(self._heads[name], values)) for name, values in checks.items()]
        return float(expit([*odds, features.fluency(sentences)]).prod())

    def _read_replies(self, replies: Sequence[str], others: Sequence[str] = ()) -> list[list[Reading]]:
        split = [features.sentences_of(reply) for reply in replies]
        self._read(chain(others, *split))
        return [[self._readings[text] for text in sentences] for sentences in split]

    def _read(self, texts: Iterable[str]) -> None:
        if len(self._readings) > REMEMBERED:
            self._readings.clear()
            self._roles.clear()
        unread = sorted(
            {text for text in texts if text not in self._readings}, key=lambda text: (len(text), text)
        )
        for start in range(0, len(unread), CHUNK_TEXTS):
            chunk = unread[start : start + CHUNK_TEXTS]
            embeddings = self._encoder.embed(chunk)
            self._readings.update(zip(chunk, features.read(chunk, embeddings, self._heads), strict=True))
            self._roles.update(zip(chunk, roles.read(embeddings, self._heads), strict=True))
