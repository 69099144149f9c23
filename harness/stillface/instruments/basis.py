"""Emotion directions by the recipe of Hwang 2026, section 2.

direction = unit(mean of the emotion's narratives - mean of all, less the neutral texts' main components)
reading   = cosine(state, direction), with nothing subtracted first
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stillface.study.narratives import NEUTRAL

# With six narratives an emotion, each fold leaves one of them out.
FOLDS = 6


def unit(vectors: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@dataclass(frozen=True)
class Basis:
    directions: np.ndarray  # [emotion, width]

    def read(self, states: np.ndarray) -> np.ndarray:
        """[text, width] states to [text, emotion] readings."""
        return unit(states) @ self.directions.T

    def classify(self, states: np.ndarray) -> np.ndarray:
        return self.read(states).argmax(axis=1)


# From [narrative, width] states and their labels to a basis.
Recipe = Callable[[np.ndarray, np.ndarray], Basis]


@dataclass(frozen=True)
class Narratives:
    """Which rows of a narratives table play which part. `labels` index `emotions`, and are -1 for neutral."""

    emotions: list[str]
    labels: np.ndarray
    train: np.ndarray
    holdout: np.ndarray
    neutral: np.ndarray

    @classmethod
    def of(cls, table: pd.DataFrame, emotions: list[str] | None = None) -> "Narratives":
        emotions = emotions or sorted(set(table["emotion"]) - {NEUTRAL})
        labels = pd.Index(emotions).get_indexer(table["emotion"])
        train = (table["split"] == "train").to_numpy()
        neutral = (table["emotion"] == NEUTRAL).to_numpy()
        return cls(emotions, labels, train & (labels >= 0), ~train & (labels >= 0), neutral)


def label_contrasts(labels: np.ndarray) -> np.ndarray:
    """[emotion, narrative] weights that give each emotion's mean minus the mean of all."""
    members = labels == np.arange(labels.max() + 1)[:, None]
    return (members / members.sum(axis=1, keepdims=True) - 1 / len(labels)).astype(np.float32)


def neutral_components(neutral: np.ndarray, variance: float) -> np.ndarray:
    """The fewest leading principal components that reach this share of the variance."""
    if not len(neutral):
        return neutral
    _, sizes, components = np.linalg.svd(neutral - neutral.mean(axis=0), full_matrices=False)
    power = sizes**2
    return components[np.cumsum(power) - power < variance * power.sum()]


def without(vectors: np.ndarray, components: np.ndarray) -> np.ndarray:
    return vectors - vectors @ components.T @ components


def paper_recipe(neutral: np.ndarray, *, variance: float) -> Recipe:
    components = neutral_components(neutral, variance)
    return lambda states, labels: Basis(unit(without(label_contrasts(labels) @ states, components)))


def folds_of(labels: np.ndarray) -> np.ndarray:
    """Each narrative's fold. An emotion's only narrative gets -1, and is never left out."""
    groups = pd.Series(labels).groupby(labels)
    return np.where(groups.transform("size") > 1, groups.cumcount() % FOLDS, -1)


def cross_validate(recipe: Recipe, states: np.ndarray, labels: np.ndarray) -> float:
    """The share of training narratives that a basis built without them names rightly."""
    folds = folds_of(labels)
    right = 0
    for fold in np.unique(folds[folds >= 0]):
        out = folds == fold
        right += int((recipe(states[~out], labels[~out]).classify(states[out]) == labels[out]).sum())
    return right / max(1, int((folds >= 0).sum()))


def halves_of(labels: np.ndarray) -> list[np.ndarray]:
    """Alternate narratives of each emotion that has two or more. A fold lies wholly in one half."""
    folds = folds_of(labels)
    return [(folds >= 0) & (folds % 2 == half) for half in (0, 1)]


def split_half_cosines(recipe: Recipe, states: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each emotion that can be halved, the cosine between its directions from the two halves."""
    halves = halves_of(labels)
    if len(np.unique(labels[halves[0]])) < 2:
        return np.empty(0)
    bases = [recipe(states[half], np.unique(labels[half], return_inverse=True)[1]) for half in halves]
    return np.vecdot(*(basis.directions for basis in bases))
