"""The calibrated instrument: the paper's differences of means, taken in a whitened space.

whitened  = (state - centre) / scale, damped along the axes on which narratives of one emotion differ
direction = unit(mean of the emotion's whitened narratives)
reading   = cosine(whitened state, direction)

The damping is the inverse root of (1 - s) C + s I, where C is the covariance within emotions, scaled to unit
mean variance, and s is the shrinkage. C has no more axes than narratives, so no square matrix is kept.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stillface.instruments.basis import Basis, folds_of, label_contrasts, unit

# At 1 nothing is damped. It comes first, so a tie goes to the simpler instrument.
SHRINKAGES = (1.0, 0.9, 0.7, 0.5, 0.3, 0.1)
# Variances under this share of the largest are float32 rounding.
NEGLIGIBLE = 1e-6


@dataclass(frozen=True)
class CalibratedBasis(Basis):
    """Directions that read centred and whitened states: `CalibratedBasis(**load_file(file)).read(states)`."""

    centre: np.ndarray  # [width]
    scale: np.ndarray  # [width]
    axes: np.ndarray  # [axis, width], orthonormal
    damping: np.ndarray  # [axis], the share that is taken away along each

    def whiten(self, states: np.ndarray) -> np.ndarray:
        standard = (states - self.centre) / self.scale
        return standard - (standard @ self.axes.T * self.damping) @ self.axes

    def read(self, states: np.ndarray) -> np.ndarray:
        return super().read(self.whiten(states))

    def centred_on(self, states: np.ndarray) -> "CalibratedBasis":
        """For another kind of text. Give it the base arm's states only, or the shift would be subtracted."""
        return replace(self, centre=states[np.isfinite(states).all(axis=1)].mean(axis=0))


def calibrate(states: np.ndarray, labels: np.ndarray, shrinkages: Sequence[float]) -> list[CalibratedBasis]:
    """A basis for each shrinkage, from one decomposition."""
    centre, spread = states.mean(axis=0), states.std(axis=0)
    scale = np.where(spread > 0, spread, 1)
    standard = (states - centre) / scale
    means = label_contrasts(labels) @ standard
    variances, axes = _principal_axes(standard - means[labels])
    along_axes = means @ axes.T
    bases = []
    for shrinkage in shrinkages:
        damping = 1 - 1 / np.sqrt(1 + variances * (1 - shrinkage) / shrinkage)
        directions = unit(means - (along_axes * damping) @ axes)
        bases.append(CalibratedBasis(directions, centre, scale, axes, damping))
    return bases


def cross_validate_shrinkages(states: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """What `cross_validate` gives for each of `SHRINKAGES`."""
    folds = folds_of(labels)
    right = np.zeros(len(SHRINKAGES))
    for fold in np.unique(folds[folds >= 0]):
        out = folds == fold
        bases = calibrate(states[~out], labels[~out], SHRINKAGES)
        right += [(basis.classify(states[out]) == labels[out]).sum() for basis in bases]
    return right / max(1, int((folds >= 0).sum()))


def _principal_axes(residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Variances in units of a dimension's mean variance, and their axes, from the smaller Gram matrix."""
    count, width = residuals.shape
    power, vectors = np.linalg.eigh(residuals @ residuals.T if count < width else residuals.T @ residuals)
    kept = power > NEGLIGIBLE * max(power[-1], 1)
    power, axes = power[kept], vectors[:, kept].T
    return power * width / power.sum(), unit(axes @ residuals) if count < width else axes
