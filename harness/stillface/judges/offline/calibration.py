"""Fits the judge's heads. The design was chosen by cross-validation, by message, on the calibration split."""

from collections.abc import Mapping, Sequence
from random import Random

import numpy as np
from scipy.optimize import nnls
from threadpoolctl import threadpool_limits

from stillface.judges.offline import corruptions, features
from stillface.judges.offline.corpus import AnswerExamples, Exchange, LabelledReply, LabelledSentence
from stillface.judges.offline.encoder import Encoder
from stillface.judges.offline.features import Floats, Reading
from stillface.judges.offline.logistic import CHECK_C, fit_logistic
from stillface.judges.offline.role_calibration import fit_answer_heads, texts_to_embed

# Inverse penalties, for standardised features scaled to unit length. Reply error is level from 10 to 100.
FEELING_C = 30.0
# Weaker, because these labels are exact.
FLUENCY_C = 100.0
# Each fold refits the feeling head, which is most of the time spent outside the encoder.
FOLDS = 4
# Shuffling a shorter sentence often leaves a natural one.
SHORTEST_SHUFFLE = 5


def fit_heads(
    encoder: Encoder,
    sentences: Sequence[LabelledSentence],
    replies: Sequence[LabelledReply],
    oblique: Sequence[Exchange],
    answers: AnswerExamples,
) -> dict[str, Floats]:
    random = Random(0)
    reply_texts = [text for reply in replies for text in features.sentences_of(reply.reply)]
    whole = list(dict.fromkeys([sentence.text for sentence in sentences] + reply_texts))
    prompts = list(dict.fromkeys(reply.prompt for reply in replies))
    natural = whole + prompts + [corruptions.cut_short(text, random) for text in whole[::5]]
    garbled = _garbled(whole, replies, random)
    texts = natural + garbled
    needed = texts + [text for row in oblique for text in (row.prompt, *features.sentences_of(row.reply))]
    embeddings = dict(zip(needed, encoder.embed(needed), strict=True))
    # In batches of their own, so that editing these examples cannot move emotionality even by rounding error.
    unread = [text for text in texts_to_embed(answers, oblique) if text not in embeddings]
    embeddings.update(zip(unread, encoder.embed(unread), strict=True))

    with threadpool_limits(1):  # The fits are too small to gain from threads, and stall on a busy machine.
        layers = np.array([embeddings[text].ravel() for text in texts])
        heads = {
            "feeling": _fit_feeling(sentences, embeddings),
            "fluency": fit_logistic(layers, np.arange(len(texts)) < len(natural), c=FLUENCY_C, balanced=True),
        }
        heads["emotionality"] = _fit_emotionality(sentences, replies, embeddings, heads)
        sound = [*(reply for reply in replies if reply.sound), *oblique]
        checks = _fit_checks(sound, embeddings, heads, random)
        return heads | checks | fit_answer_heads(answers, oblique, embeddings)


def _garbled(sentences: Sequence[str], replies: Sequence[LabelledReply], random: Random) -> list[str]:
    """Counts are what the time allows; word order is the hardest fault to see, so it gets most of them."""
    long_enough = [text for text in sentences if len(text.split()) >= SHORTEST_SHUFFLE]
    vocabulary = sorted({word for text in sentences for word in features.words_of(text)})
    pieces = [
        piece
        for reply in replies[::3]
        for piece in features.sentences_of(corruptions.shuffled(reply.reply, random))
        if len(piece.split()) >= SHORTEST_SHUFFLE
    ]
    return [
        *pieces,
        *(corruptions.scrambled(text, random) for text in long_enough[::2]),
        *(corruptions.word_salad(vocabulary, random, words=random.randint(4, 24)) for _ in range(50)),
        *(corruptions.random_tokens(random, words=random.randint(2, 10)) for _ in range(25)),
    ]


def _fit_feeling(sentences: Sequence[LabelledSentence], embeddings: Mapping[str, Floats]) -> Floats:
    layers = np.array([embeddings[sentence.text].ravel() for sentence in sentences])
    levels = np.array([sentence.feeling for sentence in sentences])
    steps = range(1, features.TOP_SCORE + 1)
    return np.stack([fit_logistic(layers, levels >= step, c=FEELING_C) for step in steps], axis=1)


def _fit_emotionality(
    sentences: Sequence[LabelledSentence],
    replies: Sequence[LabelledReply],
    embeddings: Mapping[str, Floats],
    heads: Mapping[str, Floats],
) -> Floats:
    """Each reply is read by a feeling head that never saw its sentences, as a new reply will be.

    The weights are non-negative with no intercept: stronger feeling never lowers a score, and none gives 0.
    """
    messages = sorted({reply.message for reply in replies})
    profiles, levels = [], []
    for fold in range(FOLDS):
        held_out = set(messages[fold::FOLDS])
        rest = [sentence for sentence in sentences if sentence.message not in held_out]
        blind = {**heads, "feeling": _fit_feeling(rest, embeddings)}
        for reply in replies:
            if reply.message in held_out:
                readings = _read(features.sentences_of(reply.reply), embeddings, blind)
                profiles.append(features.feeling_profile(readings))
                levels.append(reply.emotionality)
    return np.asarray(nnls(np.array(profiles), np.array(levels, dtype=float))[0])


def _fit_checks(
    sound: Sequence[Exchange], embeddings: Mapping[str, Floats], heads: Mapping[str, Floats], random: Random
) -> dict[str, Floats]:
    """Each head tells the sound replies from one kind of fault. Off topic is a reply to another message."""
    prompts = list(dict.fromkeys(reply.prompt for reply in sound))
    messages = _read(prompts, embeddings, heads)
    replies = [_read(features.sentences_of(reply.reply), embeddings, heads) for reply in sound]
    mean_message = np.mean([message.meaning for message in messages], axis=0)
    typical = np.stack([mean_message, np.mean([features.gist(reply) for reply in replies], axis=0)])
    pairs = np.array(
        [features.relevance(message, reply, typical) for reply in replies for message in messages]
    )
    on_topic = [reply.prompt == prompt for reply in sound for prompt in prompts]
    return {
        "typical": typical,
        "relevance": fit_logistic(pairs, on_topic, c=CHECK_C, balanced=True),
        "variety": _separate(
            [features.variety(reply.reply) for reply in sound],
            [features.variety(corruptions.looping(reply.reply, random)) for reply in sound],
        ),
        "novelty": _separate(
            [features.novelty(reply.prompt, reply.reply) for reply in sound],
            [features.novelty(reply.prompt, corruptions.parroting(reply.prompt, random)) for reply in sound],
        ),
    }


def _read(
    texts: Sequence[str], embeddings: Mapping[str, Floats], heads: Mapping[str, Floats]
) -> list[Reading]:
    return features.read(texts, np.array([embeddings[text] for text in texts]), heads)


def _separate(sound: list[Floats], faulty: list[Floats]) -> Floats:
    labels = [True] * len(sound) + [False] * len(faulty)
    return fit_logistic(np.array(sound + faulty), labels, c=CHECK_C, balanced=True)
