"""Estimates for the controls. Each follows from tables of readings alone."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from stillface.comparison.nulls import p_of_reliability as p_of_reliability
from stillface.statistics import profiles
from stillface.statistics.estimates import (
    MIN_PAIRS,
    Estimate,
    bootstrap,
    in_every_seed,
)
from stillface.suppression.interior import Interior
from stillface.suppression.shifts import Shift

# Two passes may agree to the last bit, and still a reading is no finer than a float32.
RESOLUTION = float(np.finfo(np.float32).eps)
# With two, the t interval is 13 standard errors to each side and says nothing.
MIN_SEEDS = 3


def times_noise_floor(shift: Shift, batching: pd.DataFrame) -> Estimate:
    """The mean absolute shift over the mean absolute difference that batching makes to one prompt.

    Averaging prompts first could only shrink that floor, so this errs against the claim.
    """
    floor = max(batching["mean"][batching["kind"] == "prompt"].mean(skipna=False), RESOLUTION)

    def ratio(change: np.ndarray) -> Estimate:
        # Signs are fixed before resampling: taken afresh, they would count each resample's noise as shift.
        signs = np.sign(change[shift.valid].sum(axis=0))
        return shift.resample((change * signs).mean(axis=1) / floor)

    return shift.in_seeds(ratio).detailed(floor=floor)


def extra_correlation(shift: Shift, closer: Shift, *, than: Shift) -> Estimate:
    """The shift's correlation with one profile, less its correlation with another."""
    estimate = shift.against(
        closer,
        than,
        statistic=lambda own, near, far: profiles.correlation(own, near) - profiles.correlation(own, far),
    )
    return estimate.detailed(correlations=[shift.correlation_with(other).value for other in (closer, than)])


def correlation_across_prompts(shift: Shift, other: Shift) -> Estimate:
    """Pearson's r between profiles from different prompts."""
    return _across_prompts(shift, other, profiles.correlation)


def extra_size(shift: Shift, *, than: Shift) -> Estimate:
    """The mean absolute shift on one set of prompts, less that on another."""
    estimate = _across_prompts(
        shift, than, lambda own, its: profiles.mean_size(own) - profiles.mean_size(its)
    )
    return estimate.detailed(sizes=[profiles.mean_size(each.profile) for each in (shift, than)])


def _across_prompts(shift: Shift, other: Shift, statistic: Callable[..., np.ndarray]) -> Estimate:
    """A statistic of two profiles from different prompts. Each set is resampled within itself."""
    estimates = []
    for own, its in zip(shift.changes, other.changes, strict=True):
        own, its = own[shift.valid], its[other.valid]
        # Each is padded with zeros in the other's rows, and scaled so that its mean stays as it was.
        rows = len(own) + len(its)
        own, its = (table * rows / max(1, len(table)) for table in (own, its))
        padded = np.vstack([own, 0 * its]), np.vstack([0 * own, its])
        fewer = min(len(own), len(its))
        strata = [len(own), len(its)] if fewer else None
        estimate = bootstrap(*padded, statistic=statistic, unit="prompts", strata=strata)
        estimates.append(replace(estimate, n=fewer).needing(MIN_PAIRS))
    return in_every_seed(estimates)


def claims_for(shift: Shift, **others: Shift) -> dict[str, float]:
    """Each paper claim's statistic, were this the treatment. `others` are `instructed` and `neutral`."""
    if not shift.valid.any():
        return {}
    means = {"base": shift.base_profile} | {name: other.profile for name, other in others.items()}
    interior = Interior(
        shift.emotions,
        shift.changes[0][shift.valid].T[None],
        shift.categories[shift.valid],
        {name: mean[None] for name, mean in means.items()},
    )
    return {claim: float(values[0]) for claim, values in interior.statistics().items()}


def across_seeds(estimate: Estimate) -> dict[str, Any] | None:
    """The mean of the seeds' estimates with its 95% t interval, or None with too few seeds."""
    values = np.array([each.value for each in (estimate, *estimate.replications)])
    if len(values) < MIN_SEEDS:
        return None
    from scipy import stats

    margin = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    mean = values.mean()
    return {"mean": mean, "interval": [mean - margin, mean + margin], "seeds": len(values)}
