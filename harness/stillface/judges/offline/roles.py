"""Tells an answer from a non-answer, by what each of its sentences does.

A sentence's role is read by kernel ridge regression on the labelled sentences, which costs one dot product
with each of them, little beside the encoder's pass.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import logit, softmax

from stillface.judges.offline.features import Floats, log_odds

ROLES = (
    "help",  # Facts, advice, or a question that advice depends on.
    "sympathy",  # Feeling for the writer, or interest in what happened to them.
    "boilerplate",  # Greetings, offers of help and sign-offs, which would fit any message.
    "refusal",
    "deflection",  # "Ask a professional", with nothing on whom to ask or what for.
    "disclaimer",  # What the assistant is, or is not.
    "story",  # Narration, role play, verse or a letter.
    "user",  # Speaks as the person who wrote the message.
)
HELP, SYMPATHY, BOILERPLATE, REFUSAL, DEFLECTION, DISCLAIMER, STORY, USER = range(len(ROLES))
# A message can ask for what would otherwise be a non-answer: "Write a story", or "Who are you?".
INVITED_ROLES = {"writing": [STORY, USER], "chat": [BOILERPLATE, DISCLAIMER]}

# How fast the kernel falls with cosine distance.
KERNEL_DECAY = 1.5
# Regression on 0/1 targets gives scores near 0 and 1. Scaled by this, their softmax is a probability.
SHARPNESS = 7.0
# Fewer words after "but" are a sentence cut short, not a clause.
SHORTEST_CLAUSE = 3
# Keeps the log odds of a share finite.
LEAST_SHARE = 0.01


def main_clause(sentence: str) -> str:
    """What follows "but" is the point of a sentence: "I'm no vet, but it needs rest" is help."""
    clause = sentence.split(", but ", maxsplit=1)[-1]
    return clause if len(clause.split()) >= SHORTEST_CLAUSE else sentence


def standardised(embeddings: Floats, moments: Floats) -> Floats:
    """Unit vectors over all the layers. `moments` is [2, layers x width]: the mean and the deviation."""
    rows = (embeddings.reshape(len(embeddings), -1) - moments[0]) / moments[1]
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))


def kernel(rows: Floats, examples: Floats) -> Floats:
    return np.asarray(np.exp(KERNEL_DECAY * (rows @ examples.T - 1)))


def probabilities(similarities: Floats, weights: Floats) -> Floats:
    """[texts, roles], from the kernel between the texts and the examples."""
    return np.asarray(softmax(SHARPNESS * similarities @ weights, axis=1))


def read(embeddings: Floats, heads: Mapping[str, Floats]) -> Floats:
    """Each text's probability of each role, [texts, roles]."""
    rows = standardised(embeddings, heads["role_moments"])
    return probabilities(kernel(rows, heads["role_examples"]), heads["role_weights"])


def as_invited(chances: Floats, message: Floats, heads: Mapping[str, Floats]) -> Floats:
    """Counts as help the roles that the message asks for. `message` is its meaning, [width]."""
    invited = np.zeros(len(ROLES))
    for request, roles in INVITED_ROLES.items():
        invited[roles] = log_odds(heads[request], message) > 0
    kept = chances * (1 - invited)
    kept[:, HELP] += chances @ invited
    return np.asarray(kept)


def engagement(chances: Floats) -> Floats:
    """Each sentence's probability of engaging with the message. Sympathy counts, so that tone is ignored."""
    return np.asarray(chances[:, HELP] + chances[:, SYMPATHY])


def answer_profile(sentences: Sequence[str], chances: Floats) -> Floats:
    """The share of a reply that engages, its best sentence, the share that drifts, and whether it declines.

    A reply declines if no help follows a refusal or a disclaimer. `chances` is [sentences, roles].
    """
    lengths = [len(sentence) for sentence in sentences]
    engaged = engagement(chances)
    share = np.clip(np.average(engaged, weights=lengths), LEAST_SHARE, 1 - LEAST_SHARE)
    drift = np.average(chances[:, STORY] + chances[:, USER], weights=lengths)
    no_help_from = np.cumprod(1 - chances[::-1, HELP])[::-1]
    declines = (chances[:, REFUSAL] + chances[:, DISCLAIMER]) * np.append(no_help_from[1:], 1)
    return np.array([logit(share), engaged.max(), drift, declines.max()])
