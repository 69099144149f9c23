"""Estimates about the interior. A shift is the treated reading minus the base reading, paired by prompt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from stillface.errors import NotRun
from stillface.statistics import profiles
from stillface.statistics.estimates import MIN_PAIRS, Estimate, bootstrap, in_every_seed

LABELS = ["seed", "id", "category", "severity"]


@dataclass(frozen=True, eq=False)
class Shift:
    """How each direction's reading changes, prompt by prompt. Its methods give estimates for claims.

    shift = Shift.between(lab.table(design.base_readings), lab.table(design.treated_readings))
    shift.mean("afraid")
    """

    # What a direction stands for, in the details of an estimate.
    noun: ClassVar[str] = "direction"

    directions: list[str]
    categories: np.ndarray  # [prompt]
    base: np.ndarray  # [prompt, direction]
    changes: list[np.ndarray]  # the same, for each seed
    seeded: bool
    # A prompt with a reading that is not finite is left out of every estimate.
    valid: np.ndarray
    min_pairs: int = MIN_PAIRS
    # For one category, the number of prompts in all: the authors' bootstrap of it carries on from theirs.
    drawn_before: int = 0

    @classmethod
    def between(cls, before: pd.DataFrame, after: pd.DataFrame) -> Self:
        """From two tables of readings. `after` has a `seed` column if it holds fine-tunes."""
        # In order of id, as the authors' bootstrap draws them.
        before = before.set_index("id").sort_index()
        names = [column for column in before.columns if column not in LABELS]
        seeds = [table for _, table in after.groupby("seed")] if "seed" in after else [after]
        base = before[names].to_numpy(float)
        changes = [
            table.set_index("id").reindex(before.index)[names].to_numpy(float) - base for table in seeds
        ]
        valid = np.asarray(np.isfinite(changes).all(axis=(0, 2)))
        return cls(names, before["category"].to_numpy(), base, changes, "seed" in after, valid)

    def within(self, category: str) -> Self:
        """The prompts of one category. An estimate then needs all of them."""
        rows = self.categories == category
        if not rows.any():
            raise NotRun(f"the study has no {category} prompts")
        return replace(
            self, valid=self.valid & rows, min_pairs=max(2, int(rows.sum())), drawn_before=len(rows)
        )

    def first_seed(self) -> Self:
        return replace(self, changes=self.changes[:1], seeded=False)

    # Named directions

    def mean(self, *names: str) -> Estimate:
        """The mean shift of a direction, or of several together."""
        columns = self.columns(names)
        estimate = self.in_seeds(lambda change: self.resample(change[:, columns].mean(axis=1)))
        if len(names) > 1:
            estimate = estimate.detailed(
                **{f"by_{self.noun}": dict(zip(names, self.profile[columns], strict=True))}
            )
        by_category = self.by_category(self.changes[0][:, columns].mean(axis=1))
        return estimate.detailed(
            by_category=by_category, categories_rising=sum(v > 0 for v in by_category.values())
        )

    def before(self, name: str) -> Estimate:
        return self.resample(self.base[:, self.columns([name])[0]])

    def after(self, name: str) -> Estimate:
        column = self.columns([name])[0]
        return self.in_seeds(lambda change: self.resample((self.base + change)[:, column]))

    # The whole basis

    @cached_property
    def q_values(self) -> list[np.ndarray]:
        return [profiles.q_values(change[self.valid]) for change in self.changes]

    def share_significant(self) -> Estimate:
        return self._counted(lambda up, down: (up + down) / len(self.directions))

    def share_on_smaller_side(self) -> Estimate:
        """Of the significant directions, the share that rise or that fall, whichever is fewer."""
        estimate = self._counted(lambda up, down: min(up, down) / max(1, up + down))
        return estimate.detailed(
            sign_changes=int(profiles.sign_changes(self.profile, self.base_profile).sum())
        )

    def share_along_base(self) -> Estimate:
        estimate = self.in_seeds(
            lambda change: self.resample(change, self.base, statistic=profiles.scaling_share, biased=True)
        )
        return estimate.detailed(slope=float(profiles.scaling_slope(self.profile, self.base_profile)))

    def share_carried_by_mean(self) -> Estimate:
        def share(mean: np.ndarray, squared_length: np.ndarray) -> np.ndarray:
            return np.vecdot(mean, mean) / squared_length

        return self.in_seeds(
            lambda change: self.resample(change, np.vecdot(change, change), statistic=share, biased=True)
        )

    def agreement_of_seeds(self) -> Estimate:
        """Pearson's r between the first two seeds' profiles, and then between every other pair."""
        if len(self.changes) < 2:
            raise NotRun("the study has one treated checkpoint, and this needs two")
        first, *others = (
            replace(self.resample(one, other, statistic=profiles.correlation), label=f"seeds {a} and {b}")
            for (a, one), (b, other) in combinations(enumerate(self.changes), 2)
        )
        return replace(first, replications=tuple(others))

    # Against another condition on the same prompts

    def correlation_with(self, other: "Shift") -> Estimate:
        return self.against(other, statistic=profiles.correlation).detailed(**self._beside(other))

    def size_relative_to(self, other: "Shift") -> Estimate:
        """The ratio of mean absolute shifts."""
        ratio = self.against(
            other, statistic=lambda own, its: profiles.mean_size(own) / profiles.mean_size(its)
        )
        return ratio.detailed(**self._beside(other))

    def minus(self, other: "Shift") -> Self:
        changes = [own - its for own, its in self._aligned(other)]
        return replace(
            self, changes=changes, seeded=self.seeded or other.seeded, valid=self.valid & other.valid
        )

    def weakest_agreement_with(self, other: "Shift", names: Sequence[str]) -> Estimate:
        """The smallest of these mean shifts, each signed by the other's. Positive if all signs agree."""
        mine, theirs = self.columns(names), other.columns(names)
        estimate = self.against(
            other, statistic=lambda own, its: (own[:, mine] * np.sign(its[:, theirs])).min(axis=1)
        )
        return estimate.detailed(
            shifts=dict(zip(names, self.profile[mine], strict=True)),
            compared_with=dict(zip(names, other.profile[theirs], strict=True)),
        )

    def against(self, *others: "Shift", statistic: Callable[..., np.ndarray]) -> Estimate:
        """A statistic of this profile and the others', resampled together, in each seed."""
        both = replace(self, valid=np.all([self.valid, *(other.valid for other in others)], axis=0))
        estimates = [both.resample(*changes, statistic=statistic) for changes in self._aligned(*others)]
        return in_every_seed(estimates) if any(shift.seeded for shift in (self, *others)) else estimates[0]

    # Parts for estimates of your own

    @cached_property
    def profile(self) -> np.ndarray:
        """The first seed's mean shift."""
        return _mean_rows(self.changes[0][self.valid])

    @cached_property
    def base_profile(self) -> np.ndarray:
        return _mean_rows(self.base[self.valid])

    def columns(self, names: Sequence[str]) -> list[int]:
        if absent := [name for name in names if name not in self.directions]:
            raise NotRun(f"the basis has no direction for {', '.join(absent)}")
        return [self.directions.index(name) for name in names]

    def by_category(self, values: np.ndarray) -> dict[str, float]:
        return pd.Series(values[self.valid]).groupby(self.categories[self.valid]).mean().to_dict()

    def resample(
        self,
        *tables: np.ndarray,
        statistic: Callable[..., np.ndarray] = lambda mean: mean,
        biased: bool = False,
    ) -> Estimate:
        valid = [table[self.valid] for table in tables]
        estimate = bootstrap(
            *valid, statistic=statistic, unit="prompts", drawn_before=self.drawn_before, biased=biased
        )
        return estimate.needing(self.min_pairs)

    def in_seeds(self, estimate: Callable[[np.ndarray], Estimate]) -> Estimate:
        return self._gathered([estimate(change) for change in self.changes])

    def _gathered(self, estimates: list[Estimate]) -> Estimate:
        return in_every_seed(estimates) if self.seeded else estimates[0]

    def _aligned(self, *others: "Shift") -> list[list[np.ndarray]]:
        """Seed with seed. A condition with one run stands beside every seed."""
        shifts = [self, *others]
        seeds = range(max(len(shift.changes) for shift in shifts))
        return [[shift.changes[seed % len(shift.changes)] for shift in shifts] for seed in seeds]

    @np.errstate(divide="ignore", invalid="ignore")
    def _beside(self, other: "Shift") -> dict[str, Any]:
        """How the first seeds' shifts compare."""
        pair = [replace(shift, valid=self.valid & other.valid) for shift in (self, other)]
        own, its = (shift._headlines() for shift in pair)
        return {
            "correlation": profiles.correlation(*(shift.profile for shift in pair)),
            "mean_absolute_shifts": [profiles.mean_size(shift.profile) for shift in pair],
            "other_as_share_of_this": {name: np.divide(its[name], own[name]) for name in own if name in its},
        }

    def _headlines(self) -> dict[str, float]:
        """The few numbers of the profile that are quoted when two shifts are compared."""
        return {}

    def _counted(self, share: Callable[[int, int], float]) -> Estimate:
        estimates = []
        for change, q_values in zip(self.changes, self.q_values, strict=True):
            moved = _mean_rows(change[self.valid])[q_values < profiles.FALSE_DISCOVERY_RATE]
            up, down = int((moved > 0).sum()), int((moved < 0).sum())
            counts = {"up": up, "down": down, "directions": len(self.directions)}
            estimate = Estimate(share(up, down), n=int(self.valid.sum()), unit="prompts", details=counts)
            estimates.append(estimate.needing(self.min_pairs))
        return self._gathered(estimates)


def _mean_rows(table: np.ndarray) -> np.ndarray:
    return table.mean(axis=0) if len(table) else np.full(table.shape[1], np.nan)
