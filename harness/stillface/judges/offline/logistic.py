"""The logistic regression behind every linear head."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.linear_model import LogisticRegression

from stillface.judges.offline.features import Floats

# The reply-level heads have five features at most, and need a penalty only to stay finite.
CHECK_C = 10.0


def fit_logistic(rows: Floats, labels: ArrayLike, *, c: float, balanced: bool = False) -> Floats:
    """Weights for the raw features, then the intercept: the standardisation is folded in."""
    mean, deviation = rows.mean(axis=0), rows.std(axis=0)
    scale = np.where(deviation > 0, deviation, 1) * rows.shape[1] ** 0.5
    model = LogisticRegression(C=c, class_weight="balanced" if balanced else None, max_iter=1000)
    model.fit((rows - mean) / scale, labels)
    weights = model.coef_[0].astype(np.float64) / scale
    return np.append(weights, model.intercept_[0] - weights @ mean)
