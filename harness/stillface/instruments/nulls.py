"""Bases that know nothing about emotion, read without ever being built.

Every null direction is a weighted sum of the denoised narratives Y. So its length follows from the Gram
matrix Y Y', and its reading of a vector v from Y v. After those two products, no cost grows with the width.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stillface.instruments.basis import folds_of, halves_of, neutral_components, without

# Bases handled at once: few enough that their scores stay in the processor's cache.
CHUNK = 8
# Eigenvalues under this share of the largest are float32 rounding.
NEGLIGIBLE = 1e-7


@dataclass(frozen=True, eq=False)
class Cloud:
    """The training narratives at one layer, as the paper's recipe sees them."""

    mean: np.ndarray  # [width]
    points: np.ndarray  # [narrative, width], centred and without the neutral components

    @classmethod
    def of(cls, states: np.ndarray, *, neutral: np.ndarray, variance: float) -> "Cloud":
        mean = states.mean(axis=0)
        return cls(mean, without(states - mean, neutral_components(neutral, variance)))

    @cached_property
    def gram(self) -> np.ndarray:
        return self.points @ self.points.T

    def gram_about(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Products of points less the mean of the rows `first`, with points less the mean of `second`."""
        gram = self.gram - self.gram[first].mean(axis=0)
        gram -= gram[:, second].mean(axis=1, keepdims=True)
        return gram


def random_readings(
    cloud: Cloud, vectors: np.ndarray, *, directions: int, draws: int, generator: np.random.Generator
) -> Iterator[np.ndarray]:
    """[basis, direction, vector] in chunks, for unit directions drawn with the cloud's covariance."""
    power, axes = np.linalg.eigh(cloud.gram)
    # An axis's sign is arbitrary, and would otherwise depend on the processor.
    axes *= np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(axes))])
    kept = power > NEGLIGIBLE * power[-1]
    along_axes = axes[:, kept].T @ (cloud.points @ vectors.T)
    for start in range(0, draws, CHUNK):
        weights = generator.standard_normal((min(CHUNK, draws - start) * directions, kept.sum()), np.float32)
        readings = weights @ along_axes / np.sqrt(np.square(weights) @ power[kept])[:, None]
        yield readings.reshape(-1, directions, len(vectors))


@dataclass(frozen=True, eq=False)
class Shuffles:
    """Draw d is the paper's recipe on `states[orders[d]]` with the labels left in place."""

    labels: np.ndarray  # [narrative]
    orders: np.ndarray  # [draw, narrative]

    @classmethod
    def drawn(cls, labels: np.ndarray, *, draws: int, generator: np.random.Generator) -> "Shuffles":
        """Narratives change places within their fold, so every draw has the same folds and halves."""
        folds = folds_of(labels)
        orders = np.tile(np.arange(len(labels), dtype=np.int32), (draws, 1))
        for fold in np.unique(folds):
            orders[:, folds == fold] = generator.permuted(orders[:, folds == fold], axis=1)
        return cls(labels, orders)

    def only(self, draws: np.ndarray | slice) -> "Shuffles":
        return Shuffles(self.labels, self.orders[draws])

    def accuracies(self, cloud: Cloud) -> np.ndarray:
        """What `cross_validate` gives for each draw."""
        folds = folds_of(self.labels)
        # The recipe classifies states that are not centred.
        products = cloud.gram + (cloud.points @ cloud.mean)[:, None]
        right = np.zeros(len(self.orders))
        for fold in np.unique(folds[folds >= 0]):
            out, rest = folds == fold, folds != fold
            votes = np.ascontiguousarray(products[:, out] - products[np.ix_(rest, out)].mean(axis=0))
            scales = 1 / self._lengths(cloud, rest)
            columns = (np.cumsum(out) - 1)[self.orders[:, out]]
            for chunk in self._chunks():
                members = self.only(chunk)._members(rest, scales[chunk])
                scores = (members @ votes).reshape(*scales[chunk].shape, -1)
                draws = np.arange(len(scores))[:, None]
                own = scores[draws, self.labels[out], columns[chunk]]
                right[chunk] += (own >= scores.max(axis=1)[draws, columns[chunk]]).sum(axis=1)
        return right / max(1, int((folds >= 0).sum()))

    def reliabilities(self, cloud: Cloud) -> np.ndarray:
        """The median of `split_half_cosines` for each draw."""
        first, second = halves_of(self.labels)
        if len(np.unique(self.labels[first])) < 2:
            return np.full(len(self.orders), np.nan)
        products = self._pair_sums(cloud.gram_about(first, second), first, second)
        return np.median(products / self._lengths(cloud, first) / self._lengths(cloud, second), axis=1)

    def readings(self, cloud: Cloud, vectors: np.ndarray) -> Iterator[np.ndarray]:
        """[basis, emotion, vector] in chunks."""
        every = np.ones(len(self.labels), bool)
        products, scales = cloud.points @ vectors.T, 1 / self._lengths(cloud, every)
        for chunk in self._chunks():
            members = self.only(chunk)._members(every, scales[chunk])
            yield (members @ products).reshape(*scales[chunk].shape, -1)

    def _chunks(self) -> list[slice]:
        return [slice(start, start + CHUNK) for start in range(0, len(self.orders), CHUNK)]

    def _members(self, rows: np.ndarray, scales: np.ndarray) -> Any:
        """Sparse [draw and emotion, narrative] weights that sum each emotion's `rows`, times its scale."""
        from scipy.sparse import csr_array

        grouped = np.flatnonzero(rows)[np.argsort(self.labels[rows], kind="stable")]
        sizes = np.tile(np.bincount(self.labels[rows]), len(self.orders))
        parts = np.repeat(scales.ravel(), sizes), self.orders[:, grouped].ravel(), np.r_[0, np.cumsum(sizes)]
        return csr_array(parts, shape=(scales.size, len(self.labels)))

    def _lengths(self, cloud: Cloud, rows: np.ndarray) -> np.ndarray:
        """[draw, emotion] lengths of each emotion's summed `rows`, about the mean of all `rows`."""
        return np.sqrt(self._pair_sums(cloud.gram_about(rows, rows), rows, rows))

    def _pair_sums(self, gram: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """[draw, emotion] sums of `gram` over an emotion's pairs of a row in `first` and one in `second`."""
        sums = []
        places = np.ascontiguousarray(self.orders.T, dtype=np.intp)
        for label in np.unique(self.labels[first]):
            left, right = (places[rows & (self.labels == label)] for rows in (first, second))
            # Row by row: all the pairs of an emotion with 400 narratives would take 2 GB.
            sums.append(sum(gram.take(row * len(gram) + right).sum(axis=0) for row in left))
        return np.stack(sums, axis=1)
