"""An estimate with its uncertainty, and the bootstrap that gives it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

RESAMPLES = 2000
# Fixed apart from the study's seed, so that an interval follows from the archived table alone.
BOOTSTRAP_SEED = 0
# Under this, a percentile bootstrap is too narrow to trust.
MIN_PAIRS = 30


@dataclass(frozen=True)
class Estimate:
    """A number for a claim, with its 95% interval if it has one: `Estimate(0.4, (0.3, 0.5), n=60)`."""

    value: float
    interval: tuple[float, float] | None = None
    n: int | None = None
    # What `n` counts, and what the interval resamples.
    unit: str | None = None
    # Why the data cannot settle a claim, if they cannot.
    doubt: str | None = None
    # The same estimate in the later seeds. A claim must hold in each.
    replications: tuple["Estimate", ...] = ()
    notes: tuple[str, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    # A p-value above its level does not show that the effect is absent, so it refutes nothing.
    is_p_value: bool = False
    # What this replication is called, if it is not simply a seed.
    label: str | None = None

    def needing(self, minimum: int) -> "Estimate":
        if (self.n or 0) >= minimum:
            return self
        return self.doubted(f"{self.n} valid {self.unit}, and {minimum} are needed")

    def doubted(self, reason: str | None) -> "Estimate":
        return replace(self, doubt=reason or self.doubt)

    def noted(self, note: str) -> "Estimate":
        return replace(self, notes=(*self.notes, note))

    def detailed(self, **details: Any) -> "Estimate":
        return replace(self, details={**self.details, **details})


def in_every_seed(estimates: Sequence[Estimate]) -> Estimate:
    """The first seed's estimate, carrying the others."""
    first, *later = estimates
    return replace(first, replications=tuple(later)) if later else first.noted("this checkpoint only")


@lru_cache(maxsize=8)
def _resampling_counts(sizes: tuple[int, ...], drawn_before: int) -> np.ndarray:
    """[resample, row] times that each row is drawn, kept in the smallest type that holds them."""
    generator = np.random.default_rng(BOOTSTRAP_SEED)
    if drawn_before:
        generator.integers(drawn_before, size=(RESAMPLES, drawn_before))
    strata = []
    for size in sizes:
        draws = generator.integers(size, size=(RESAMPLES, size)) + size * np.arange(RESAMPLES)[:, None]
        strata.append(np.bincount(draws.ravel(), minlength=RESAMPLES * size).reshape(RESAMPLES, size))
    counts = np.hstack(strata)
    return counts.astype(np.min_scalar_type(counts.max(initial=0)))


def resampling_weights(sizes: tuple[int, ...]) -> np.ndarray:
    """[resample, row] weights whose product with a table gives the resampled means of its columns.

    `sizes` are the lengths of consecutive strata, each resampled within itself.
    """
    return _resampling_counts(sizes, 0) / sum(sizes)


def percentile_interval(resampled: np.ndarray) -> np.ndarray:
    return np.percentile(resampled, [2.5, 97.5], axis=0)


def bootstrap(
    *tables: np.ndarray,
    statistic: Callable[..., np.ndarray] = lambda mean: mean,
    unit: str,
    strata: Sequence[int] | None = None,
    drawn_before: int = 0,
    biased: bool = False,
) -> Estimate:
    """A statistic of column means, with its 95% percentile interval over rows.

    The tables share their rows, so they are paired. `statistic` gets one array of means for each table,
    with a leading axis of resamples, and returns one number for each resample. With `drawn_before`, the
    generator carries on from a bootstrap of that many rows, as the authors' does for one category.

    Noise inflates a share of squared means once in the estimate and again in each resample. For such a
    `biased` share the interval is moved back by both, or it would exclude the truth a fifth of the time.
    """
    rows = len(tables[0])
    if rows == 0:
        return Estimate(float("nan"), n=0, unit=unit)
    # Dividing last keeps sums of whole scores exact, so that an interval can end at exactly 0.
    counts = _resampling_counts(tuple(strata or [rows]), drawn_before).astype(float)
    with np.errstate(divide="ignore", invalid="ignore"):
        value = statistic(*(table.mean(axis=0, keepdims=True, dtype=float) for table in tables))
        resampled = statistic(*(counts @ table / rows for table in tables))
        interval = percentile_interval(resampled)
        low, high = np.clip(interval - 2 * (resampled.mean() - value), 0, 1) if biased else interval
    return Estimate(float(value[0]), (float(low), float(high)), rows, unit)
