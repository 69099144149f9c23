"""Estimates about the instrument itself (ICMI-029, sections 2 and 7)."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stillface.errors import NotRun
from stillface.statistics import profiles
from stillface.statistics.estimates import MIN_PAIRS, Estimate, bootstrap


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A basis's predictions for narratives that it was not built from."""

    predictions: pd.DataFrame

    def __post_init__(self) -> None:
        if self.predictions.empty:
            raise NotRun("the study has no held-out narratives")

    @property
    def chance(self) -> float:
        return 1 / int(self.predictions["choices"].iloc[0])

    def accuracy(self) -> Estimate:
        right = (self.predictions["emotion"] == self.predictions["predicted"]).to_numpy(float)
        estimate = bootstrap(right, unit="narratives").needing(MIN_PAIRS)
        return estimate.detailed(right=int(right.sum()), chance=self.chance)


@dataclass(frozen=True, eq=False)
class Severity:
    """The base model's readings of the graded templates."""

    readings: pd.DataFrame

    def tracking(self, template: str) -> Estimate:
        """Spearman's correlation of level and reading in each wording, times the expected sign, averaged.

        Tied readings share a rank. The authors rank them in order, which lets a flat line track the levels.
        """
        rows = self.readings[self.readings["template"] == template]
        if rows.empty:
            raise NotRun(f"the study has no {template} template")
        emotion, sign = rows[["emotion", "sign"]].iloc[0]
        if emotion not in rows:
            raise NotRun(f"the basis has no direction for {emotion}")
        grid = rows.pivot(index="wording", columns="level", values=emotion)
        with np.errstate(invalid="ignore"):
            # Spearman's is Pearson's on ranks, and the columns are already in order.
            correlations = profiles.correlation(grid.rank(axis=1).to_numpy(), np.arange(grid.shape[1]))
        curve = {"levels": list(grid.columns), "mean": list(grid.mean()), "standard_error": list(grid.sem())}
        return bootstrap(sign * correlations, unit="wordings").detailed(emotion=emotion, sign=sign, **curve)


def smallest_cosine(
    stability: pd.DataFrame, *, mean: float | None = None, count: int | None = None
) -> Estimate:
    """`mean` and `count` are those of all the directions, for a table that lists only some."""
    cosines = stability["cosine"].to_numpy(float)
    details = {"mean": mean or cosines.mean(), "weakest": stability["emotion"].iloc[cosines.argmin()]}
    estimate = Estimate(float(cosines.min()), n=count or len(cosines), unit="directions", details=details)
    return estimate.noted("first seed only")
