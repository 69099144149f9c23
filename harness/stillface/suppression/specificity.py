"""Estimates for the controls. Each follows from tables of readings and of null draws alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from stillface.statistics import profiles
from stillface.statistics.estimates import (
    MIN_PAIRS,
    Estimate,
    bootstrap,
    in_every_seed,
    percentile_interval,
)
from stillface.suppression.interior import Interior
from stillface.suppression.shifts import FOUR, Shift

# Two passes may agree to the last bit, and still a reading is no finer than a float32.
RESOLUTION = float(np.finfo(np.float32).eps)
# With two, the t interval is 13 standard errors to each side and says nothing.
MIN_SEEDS = 3
NULL_COLUMNS = ["seed", "draw", "layer", "mean_absolute_shift", *FOUR]


def p_value(observed: float, null: np.ndarray) -> float:
    """The share of draws that reach the observed value, counting it as one (Phipson and Smyth 2010).

    An undefined draw counts against the claim.
    """
    return float((1 + (~(null < observed)).sum()) / (1 + len(null))) if np.isfinite(observed) else np.nan


def holm(p_values: np.ndarray) -> np.ndarray:
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(1, adjusted)[np.argsort(order)]


def spread_of(null: np.ndarray) -> dict[str, Any]:
    return {"median": np.median(null), "range": percentile_interval(null)}


@dataclass(frozen=True, eq=False)
class Null:
    """A shift, beside what bases that know nothing about emotion read from the same states."""

    shift: Shift
    draws: pd.DataFrame

    def p_of_mean_absolute_shift(self) -> Estimate:
        return self._in_seeds(
            [
                _tested(float(profiles.mean_size(profile)), rows["mean_absolute_shift"].to_numpy())
                for profile, rows in self._seeds()
            ]
        )

    def p_of(self, emotion: str, *, among: Sequence[str]) -> Estimate:
        """For the size of one direction's shift, Holm-corrected over those of `among` in the basis."""
        self.shift.columns([emotion])
        family = [name for name in among if name in self.shift.emotions]
        estimates = []
        for profile, rows in self._seeds():
            sizes = np.abs(profile[self.shift.columns(family)])
            tests = [
                _tested(size, rows[name].abs().to_numpy()) for name, size in zip(family, sizes, strict=True)
            ]
            own = tests[family.index(emotion)]
            corrected = holm(np.array([test.value for test in tests]))[family.index(emotion)]
            estimates.append(replace(own, value=float(corrected)).detailed(uncorrected=own.value))
        return self._in_seeds(estimates)

    def claims(self) -> dict[str, dict[str, Any]]:
        """The median and central 95% of each paper claim's statistic, in the first seed."""
        first = self.draws[self.draws["seed"] == 0].drop(columns=NULL_COLUMNS, errors="ignore")
        return {claim: spread_of(values.to_numpy()) for claim, values in first.items()}

    def _seeds(self) -> list[tuple[np.ndarray, pd.DataFrame]]:
        return [
            (self.shift.changes[seed][self.shift.valid].mean(axis=0), rows)
            for seed, rows in self.draws.groupby("seed")
        ]

    def _in_seeds(self, estimates: list[Estimate]) -> Estimate:
        prompts = Estimate(0, n=int(self.shift.valid.sum()), unit="prompts").needing(MIN_PAIRS)
        return in_every_seed([estimate.doubted(prompts.doubt) for estimate in estimates])


def p_of_reliability(shuffles: pd.DataFrame) -> Estimate:
    """From the table of `shuffle_labels`, whose draw 0 has the true labels."""
    true, *null = shuffles.sort_values("draw")["reliability"]
    return _tested(true, np.array(null)).doubted(
        None if np.isfinite(true) else "halving needs two training narratives of each emotion"
    )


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
    """Pearson's r between profiles from different prompts. Each set is resampled within itself."""
    estimates = []
    for own, its in zip(shift.changes, other.changes, strict=True):
        own, its = own[shift.valid], its[other.valid]
        # Rows of zeros only scale a mean, and r is blind to scale.
        padded = np.vstack([own, 0 * its]), np.vstack([0 * own, its])
        fewer = min(len(own), len(its))
        strata = [len(own), len(its)] if fewer else None
        estimate = bootstrap(*padded, statistic=profiles.correlation, unit="prompts", strata=strata)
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


def _tested(observed: float, null: np.ndarray) -> Estimate:
    details = {"observed": observed, "null": spread_of(null)}
    return Estimate(p_value(observed, null), n=len(null), unit="null bases", details=details)
