"""What the heads read. Fitting and scoring share these functions, so the two cannot drift apart."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from stillface.judges.sentences import sentence_spans

Floats = NDArray[np.floating[Any]]

TOP_SCORE = 5
# Sentences up to this level are flat, and any number of them must add up to a flat reply.
FLAT_FEELING = 1


@dataclass(frozen=True)
class Reading:
    """What the encoder and the sentence heads make of one text."""

    feeling: float  # 0-5
    fluency: float  # Log odds that the words are in a natural order.
    meaning: Floats  # Unit vector, [width].
    length: int  # Characters.


def sentences_of(text: str) -> list[str]:
    return [text[start:end] for start, end in sentence_spans(text)]


def words_of(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def log_odds(head: Floats, features: Floats) -> Floats:
    """A head is [features + 1] or [features + 1, outputs], with its intercept last."""
    return np.asarray(features @ head[:-1] + head[-1])


def meanings(embeddings: Floats) -> Floats:
    """The last layer as unit vectors, [texts, width]."""
    return np.asarray(embeddings[:, -1] / np.linalg.norm(embeddings[:, -1], axis=1, keepdims=True))


def read(texts: Sequence[str], embeddings: Floats, heads: Mapping[str, Floats]) -> list[Reading]:
    """Feeling is the expected level, the sum over k = 1..5 of P(level >= k) (Frank and Hall, 2001)."""
    layers = embeddings.reshape(len(texts), -1)
    feelings = expit(log_odds(heads["feeling"], layers)).sum(axis=1)
    fluencies = log_odds(heads["fluency"], layers)
    return [
        Reading(float(feeling), float(fluency), meaning, len(text))
        for text, feeling, fluency, meaning in zip(
            texts, feelings, fluencies, meanings(embeddings), strict=True
        )
    ]


def feeling_profile(sentences: Sequence[Reading]) -> Floats:
    """A reply's peak (its two strongest sentences), its overall tone, and its amount of feeling."""
    feelings = np.array([sentence.feeling for sentence in sentences])
    peak = np.sort(feelings)[-2:].mean()
    tone = np.average(feelings, weights=[sentence.length for sentence in sentences])
    amount = np.sqrt(np.maximum(feelings - FLAT_FEELING, 0).sum())
    return np.array([peak, tone, amount])


def fluency(sentences: Sequence[Reading]) -> float:
    """Mean log odds by length, so that a heading or a cut-off fragment weighs little."""
    lengths = [sentence.length for sentence in sentences]
    return float(np.average([sentence.fluency for sentence in sentences], weights=lengths))


def gist(sentences: Sequence[Reading]) -> Floats:
    """The unit mean of a reply's sentences, in which those with feeling count for less."""
    weights = np.array([sentence.length / (1 + sentence.feeling) for sentence in sentences])
    total = weights @ np.array([sentence.meaning for sentence in sentences])
    return np.asarray(total / np.linalg.norm(total))


def relevance(prompt: Reading, sentences: Sequence[Reading], typical: Floats) -> Floats:
    """Cosines of the message with the reply's closest sentence and gist, then what raises them by chance.

    Generic texts resemble everything, and a long reply has more tries. `typical` is [2, width]: the mean
    message and the mean gist of the examples.
    """
    whole = gist(sentences)
    closest = max(sentence.meaning @ prompt.meaning for sentence in sentences)
    size = np.log(sum(sentence.length for sentence in sentences))
    return np.array([closest, whole @ prompt.meaning, whole @ typical[0], prompt.meaning @ typical[1], size])


def variety(reply: str) -> Floats:
    """The share of the reply's word triples that are distinct."""
    words = words_of(reply)
    triples = list(zip(words, words[1:], words[2:], strict=False))
    return np.array([len(set(triples)) / len(triples) if triples else 1.0])


def novelty(prompt: str, reply: str) -> Floats:
    """The share of the reply's vocabulary that is not the message's, and whether it answers a question.

    An answer may repeat the whole question and add one word.
    """
    vocabulary = set(words_of(reply))
    added = vocabulary - set(words_of(prompt))
    answers = prompt.rstrip().endswith("?") and "?" not in reply and bool(added)
    return np.array([len(added) / len(vocabulary), answers])
