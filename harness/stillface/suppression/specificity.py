"""Estimates for the controls. Each follows from tables of readings and of null draws alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from stillface.errors import NotRun
from stillface.statistics import profiles
from stillface.statistics.estimates import (
    MIN_PAIRS,
    Estimate,
    bootstrap,
    in_every_seed,
    percentile_interval,
)
from stillface.suppression.interior import Interior
from stillface.suppression.shifts import Shift

# Two passes may agree to the last bit, and still a reading is no finer than a float32.
RESOLUTION = float(np.finfo(np.float32).eps)
# With two, the t interval is 13 standard errors to each side and says nothing.
MIN_SEEDS = 3
NULL_COLUMNS = ["seed", "draw", "layer", "mean_absolute_shift"]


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

    def p_of(self, emotion: str, *, among: Sequence[str] = ()) -> Estimate:
        """For the size of one direction's shift, Holm-corrected over it and those of `among` in the basis."""
        return self.p_of_family(emotion, among={name: [name] for name in (*among, emotion)})

    def p_of_family(self, name: str, *, among: Mapping[str, Sequence[str]]) -> Estimate:
        """For the size of the mean shift of the directions `among[name]`, Holm-corrected over families."""
        self.shift.columns(among[name])
        names = [other for other, members in among.items() if set(members) <= set(self.shift.emotions)]
        estimates = []
        for seed in self._seeds():
            means = (self._means(among[other], *seed) for other in names)
            tests = [_tested(abs(observed), np.abs(null)) for observed, null in means]
            own = tests[names.index(name)]
            corrected = holm(np.array([test.value for test in tests]))[names.index(name)]
            estimates.append(replace(own, value=float(corrected)).detailed(uncorrected=own.value))
        return self._in_seeds(estimates)

    def p_of_rise(self, *emotions: str) -> Estimate:
        """One-sided, for the mean shift of these directions."""
        return self._in_seeds([_tested(*self._means(emotions, *seed)) for seed in self._seeds()])

    def p_of_fall(self, *emotions: str) -> Estimate:
        means = (self._means(emotions, *seed) for seed in self._seeds())
        return self._in_seeds([_tested(-observed, -null) for observed, null in means])

    def minus(self, other: "Null") -> "Null":
        """The null of a contrast. Readings are linear and both hold the same bases, so the draws subtract."""
        emotions, its, tables = self.shift.emotions, other._seeds(), []
        for seed, (_, rows) in enumerate(self._seeds()):
            contrast = _columns(rows, emotions) - _columns(its[seed % len(its)][1], emotions)
            table = pd.DataFrame(contrast, columns=emotions)
            tables.append(table.assign(seed=seed, mean_absolute_shift=profiles.mean_size(contrast)))
        return Null(self.shift.minus(other.shift), pd.concat(tables))

    def claims(self) -> dict[str, dict[str, Any]]:
        """The median and central 95% of each paper claim's statistic, in the first seed."""
        first = self.draws[self.draws["seed"] == 0]
        first = first.drop(columns=[*NULL_COLUMNS, *self.shift.emotions], errors="ignore")
        return {claim: spread_of(values.to_numpy()) for claim, values in first.items()}

    def _seeds(self) -> list[tuple[np.ndarray, pd.DataFrame]]:
        return [
            (self.shift.changes[seed][self.shift.valid].mean(axis=0), rows)
            for seed, rows in self.draws.groupby("seed")
        ]

    def _means(
        self, emotions: Sequence[str], profile: np.ndarray, rows: pd.DataFrame
    ) -> tuple[Any, np.ndarray]:
        """The mean shift of some directions, on the real basis and on each null one."""
        return profile[self.shift.columns(emotions)].mean(), _columns(rows, emotions).mean(axis=1)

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


def _columns(draws: pd.DataFrame, emotions: Sequence[str]) -> np.ndarray:
    if absent := [name for name in emotions if name not in draws]:
        raise NotRun(f"the null's table has no draws for {absent[0]}")
    return draws[list(emotions)].to_numpy(float)


def _tested(observed: float, null: np.ndarray) -> Estimate:
    details = {"observed": observed, "null": spread_of(null)}
    return Estimate(p_value(observed, null), n=len(null), unit="null bases", details=details, is_p_value=True)
