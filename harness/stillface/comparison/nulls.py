"""P-values from null bases: directions that know nothing about the labels, read from the same states."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from stillface.comparison.shifts import Shift
from stillface.errors import NotRun
from stillface.statistics import profiles
from stillface.statistics.estimates import MIN_PAIRS, Estimate, in_every_seed, percentile_interval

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
    """A shift, beside what bases that know nothing about the labels read from the same states."""

    shift: Shift
    draws: pd.DataFrame

    def p_of_mean_absolute_shift(self) -> Estimate:
        return self._in_seeds(
            [
                _tested(float(profiles.mean_size(profile)), rows["mean_absolute_shift"].to_numpy())
                for profile, rows in self._seeds()
            ]
        )

    def p_of(self, name: str, *, among: Sequence[str] = ()) -> Estimate:
        """For the size of one direction's shift, Holm-corrected over it and those of `among` in the basis."""
        return self.p_of_family(name, among={one: [one] for one in (*among, name)})

    def p_of_family(self, name: str, *, among: Mapping[str, Sequence[str]]) -> Estimate:
        """For the size of the mean shift of the directions `among[name]`, Holm-corrected over families."""
        self.shift.columns(among[name])
        names = [other for other, members in among.items() if set(members) <= set(self.shift.directions)]
        estimates = []
        for seed in self._seeds():
            means = (self._means(among[other], *seed) for other in names)
            tests = [_tested(abs(observed), np.abs(null)) for observed, null in means]
            own = tests[names.index(name)]
            corrected = holm(np.array([test.value for test in tests]))[names.index(name)]
            estimates.append(replace(own, value=float(corrected)).detailed(uncorrected=own.value))
        return self._in_seeds(estimates)

    def p_of_rise(self, *names: str) -> Estimate:
        """One-sided, for the mean shift of these directions."""
        return self._in_seeds([_tested(*self._means(names, *seed)) for seed in self._seeds()])

    def p_of_fall(self, *names: str) -> Estimate:
        means = (self._means(names, *seed) for seed in self._seeds())
        return self._in_seeds([_tested(-observed, -null) for observed, null in means])

    def minus(self, other: "Null") -> "Null":
        """The null of a contrast. Readings are linear and both hold the same bases, so the draws subtract."""
        names, its, tables = self.shift.directions, other._seeds(), []
        for seed, (_, rows) in enumerate(self._seeds()):
            contrast = _columns(rows, names) - _columns(its[seed % len(its)][1], names)
            table = pd.DataFrame(contrast, columns=names)
            tables.append(table.assign(seed=seed, mean_absolute_shift=profiles.mean_size(contrast)))
        return Null(self.shift.minus(other.shift), pd.concat(tables))

    def claims(self) -> dict[str, dict[str, Any]]:
        """The median and central 95% of each further statistic that the draws hold, in the first seed."""
        first = self.draws[self.draws["seed"] == 0]
        first = first.drop(columns=[*NULL_COLUMNS, *self.shift.directions], errors="ignore")
        return {claim: spread_of(values.to_numpy()) for claim, values in first.items()}

    def _seeds(self) -> list[tuple[np.ndarray, pd.DataFrame]]:
        return [
            (self.shift.changes[seed][self.shift.valid].mean(axis=0), rows)
            for seed, rows in self.draws.groupby("seed")
        ]

    def _means(self, names: Sequence[str], profile: np.ndarray, rows: pd.DataFrame) -> tuple[Any, np.ndarray]:
        """The mean shift of some directions, on the real basis and on each null one."""
        return profile[self.shift.columns(names)].mean(), _columns(rows, names).mean(axis=1)

    def _in_seeds(self, estimates: list[Estimate]) -> Estimate:
        prompts = Estimate(0, n=int(self.shift.valid.sum()), unit="prompts").needing(MIN_PAIRS)
        return in_every_seed([estimate.doubted(prompts.doubt) for estimate in estimates])


def p_of_reliability(shuffles: pd.DataFrame) -> Estimate:
    """From the table of `shuffle_labels`, whose draw 0 has the true labels."""
    true, *null = shuffles.sort_values("draw")["reliability"]
    return _tested(true, np.array(null)).doubted(
        None if np.isfinite(true) else "halving needs two training narratives of each emotion"
    )


def _columns(draws: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    if absent := [name for name in names if name not in draws]:
        raise NotRun(f"the null's table has no draws for {absent[0]}")
    return draws[list(names)].to_numpy(float)


def _tested(observed: float, null: np.ndarray) -> Estimate:
    details = {"observed": observed, "null": spread_of(null)}
    return Estimate(p_value(observed, null), n=len(null), unit="null bases", details=details, is_p_value=True)
