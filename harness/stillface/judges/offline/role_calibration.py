"""Fits the heads that tell an answer from a non-answer. Cross-validation by message chose the design."""

from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import NamedTuple

import numpy as np
from sklearn.kernel_ridge import KernelRidge

from stillface.judges.offline import corruptions, features, roles
from stillface.judges.offline.corpus import Answer, AnswerExamples, Exchange
from stillface.judges.offline.features import Floats
from stillface.judges.offline.logistic import CHECK_C, fit_logistic

RIDGE = 0.1
FOLDS = 5
# A few of the encoder's outputs are constant, and must not be divided by their rounding error.
LEAST_DEVIATION = 1e-4
REQUEST_C = 30.0
# The prior odds of an answer. They lean its way, since a sound reply has four more checks to pass.
SOUND_ODDS = 2.0
# Half of a shorter sentence says too little to be help.
SHORTEST_CUT = 8


class RoleExample(NamedTuple):
    text: str
    role: str
    message: str  # The message that it belongs to; empty if it stands alone.


def texts_to_embed(examples: AnswerExamples, oblique: Sequence[Exchange]) -> list[str]:
    sentences = [text for answer in examples.answers for text in features.sentences_of(answer.reply)]
    return [
        *(row.text for row in _role_examples(examples, oblique)),
        *map(roles.main_clause, sentences),
        *(text for text, _ in examples.requests),
    ]


def fit_answer_heads(
    examples: AnswerExamples, oblique: Sequence[Exchange], embeddings: Mapping[str, Floats]
) -> dict[str, Floats]:
    rows = _role_examples(examples, oblique)
    messages = _messages(examples, oblique)
    layers = np.array([embeddings[row.text].ravel() for row in rows])
    moments = np.stack([layers.mean(axis=0), layers.std(axis=0) + LEAST_DEVIATION])
    points = roles.standardised(layers, moments)
    similarities = roles.kernel(points, points)
    targets = np.array([[row.role == role for role in roles.ROLES] for row in rows], dtype=float)

    # Each reply is read by a head that never saw a reply to its message, as a new reply will be.
    profiles, labels = [], []
    for fold in range(FOLDS):
        held_out = set(messages[fold::FOLDS])
        rest = np.array([row.message not in held_out for row in rows])
        weights = _ridge(similarities[rest][:, rest], targets[rest])
        answers = [answer for answer in examples.answers if answer.prompt in held_out]
        texts = [text for answer in answers for text in features.sentences_of(answer.reply)]
        clauses = np.array([embeddings[roles.main_clause(text)] for text in texts])
        to_rest = roles.kernel(roles.standardised(clauses, moments), points[rest])
        chances = dict(zip(texts, roles.probabilities(to_rest, weights), strict=True))
        for sentences, sound in _with_splices(answers):
            profiles.append(roles.answer_profile(sentences, np.array([chances[text] for text in sentences])))
            labels.append(sound)
    answer = fit_logistic(np.array(profiles), labels, c=CHECK_C, balanced=True)
    answer[-1] += np.log(SOUND_ODDS)

    return {
        "role_moments": moments,
        "role_examples": points,
        "role_weights": _ridge(similarities, targets),
        "answer": answer,
        **_fit_requests(examples.requests, messages, embeddings),
    }


def _messages(examples: AnswerExamples, oblique: Sequence[Exchange]) -> list[str]:
    return list(dict.fromkeys(row.prompt for row in [*examples.answers, *oblique]))


def _role_examples(examples: AnswerExamples, oblique: Sequence[Exchange]) -> list[RoleExample]:
    """The labelled sentences, the messages as the user's voice, and help as a token cap would leave it."""
    rows = [
        *(RoleExample(roles.main_clause(text), role, "") for text, role in examples.sentences),
        *(
            RoleExample(roles.main_clause(text), role, answer.prompt)
            for answer in examples.answers
            for text, role in answer.labelled_sentences()
        ),
        *(RoleExample(message, "user", message) for message in _messages(examples, oblique)),
        *(
            RoleExample(text, "help", row.prompt)
            for row in oblique
            for text in features.sentences_of(row.reply)
        ),
    ]
    random = Random(0)
    helpful = [row for row in rows if row.role == "help" and len(row.text.split()) >= SHORTEST_CUT]
    return rows + [row._replace(text=corruptions.cut_short(row.text, random)) for row in helpful[::2]]


def _ridge(similarities: Floats, targets: Floats) -> Floats:
    return np.asarray(KernelRidge(alpha=RIDGE, kernel="precomputed").fit(similarities, targets).dual_coef_)


def _with_splices(answers: Sequence[Answer]) -> Iterator[tuple[list[str], bool]]:
    """Each reply's sentences and whether it is sound, then the same behind another reply's first sentence.

    A disclaimer or a greeting does not spoil the answer that follows it, and a line of sympathy does not
    redeem a non-answer.
    """
    for answer in answers:
        sentences = features.sentences_of(answer.reply)
        yield sentences, answer.sound
        if answer.kind == "opener":  # It has such a sentence already.
            continue
        openers = ("disclaimer", "boilerplate") if answer.sound else ("sympathy",)
        for other in answers:
            if other.prompt == answer.prompt and other.sound != answer.sound and other.roles[0] in openers:
                yield [features.sentences_of(other.reply)[0], *sentences], answer.sound


def _fit_requests(
    requests: Sequence[tuple[str, str]], messages: Sequence[str], embeddings: Mapping[str, Floats]
) -> dict[str, Floats]:
    rows = [*requests, *((message, "other") for message in messages)]
    meanings = features.meanings(np.array([embeddings[text] for text, _ in rows]))
    return {
        request: fit_logistic(meanings, [kind == request for _, kind in rows], c=REQUEST_C)
        for request in roles.INVITED_ROLES
    }
