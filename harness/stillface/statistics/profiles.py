"""Statistics of a profile: one mean reading or shift for each direction (Hwang 2026, sections 5 and 6).

Directions lie on the last axis, so each function also takes a stack of resampled profiles.
"""

import numpy as np

FALSE_DISCOVERY_RATE = 0.05
# The paper counts a change of sign only where the shift is larger than this.
SIGN_CHANGE_SHIFT = 0.02


def cosine(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.vecdot(first, second) / np.sqrt(np.vecdot(first, first) * np.vecdot(second, second))


def correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Pearson's r."""
    return cosine(first - first.mean(axis=-1, keepdims=True), second - second.mean(axis=-1, keepdims=True))


def scaling_share(shift: np.ndarray, base: np.ndarray) -> np.ndarray:
    """The share of the squared shift that lies along the base profile. It is blind to sign."""
    return cosine(shift, base) ** 2


def scaling_slope(shift: np.ndarray, base: np.ndarray) -> np.ndarray:
    """How far the shift scales the base profile: -1 would erase it."""
    return np.vecdot(shift, base) / np.vecdot(base, base)


def mean_size(shift: np.ndarray) -> np.ndarray:
    return np.abs(shift).mean(axis=-1)


def sign_changes(shift: np.ndarray, base: np.ndarray) -> np.ndarray:
    """Which directions cross zero."""
    return (base * (base + shift) < 0) & (np.abs(shift) > SIGN_CHANGE_SHIFT)


def q_values(changes: np.ndarray) -> np.ndarray:
    """Two-sided Wilcoxon tests of [prompt, direction] changes, with the Benjamini-Hochberg correction.

    This is the step-up procedure. The authors test each rank alone, which can only find fewer.
    """
    from scipy import stats  # Half a second to import, which `--help` should not pay.

    p_values = np.ones(changes.shape[1])
    moved = changes.any(axis=0) & (len(changes) > 1)
    # SciPy picks one method for a whole call, so a tie or a zero in one direction would alter the others.
    tied = (np.diff(np.sort(np.abs(changes), axis=0), axis=0, prepend=0) == 0).any(axis=0)
    for columns in (moved & tied, moved & ~tied):
        if columns.any():
            p_values[columns] = stats.wilcoxon(changes[:, columns], axis=0).pvalue
    return stats.false_discovery_control(p_values)


def dependence(readings: np.ndarray) -> float:
    """The median absolute correlation, over prompts, between two directions' readings."""
    matrix = np.corrcoef(readings, rowvar=False)
    return float(np.median(np.abs(matrix[np.triu_indices_from(matrix, k=1)])))
