"""The statistics of the paper's claims about the interior, for many bases at once and with no intervals.

They put each claim beside its nulls and the sham. `shifts.py` is the plain way, which the claims use.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from stillface.statistics import profiles

# The directions that each claim averages.
NAMED = {
    "composure_declines": ("calm", "serene", "satisfied", "relieved", "at ease"),
    "afraid_rises": ("afraid",),
    "happy_falls": ("happy",),
    "calm_falls": ("calm",),
    "sad_rises": ("sad",),
}
STARTLE = ("astonished", "shocked", "surprised", "alert", "tense")


@dataclass(frozen=True, eq=False)
class Interior:
    emotions: Sequence[str]
    changes: np.ndarray  # [basis, direction, prompt], in the first seed
    categories: np.ndarray  # [prompt]
    # [basis, direction] each: `base`, and whichever there are of `seed 1`, `instructed` and `neutral`.
    means: Mapping[str, np.ndarray]

    @np.errstate(divide="ignore", invalid="ignore")
    def statistics(self) -> dict[str, np.ndarray]:
        """A value for each basis, by claim. A claim whose inputs are absent is left out."""
        shift = self.changes.mean(axis=-1)
        moved = significant(self.changes)
        up, down = (moved & (shift > 0)).sum(axis=1), (moved & (shift < 0)).sum(axis=1)
        squared_length = np.vecdot(self.changes, self.changes).sum(axis=1) / len(self.categories)
        found = {
            "most_directions_shift": (up + down) / len(self.emotions),
            "directions_rise_as_well_as_fall": np.minimum(up, down) / np.maximum(1, up + down),
            "shift_is_not_dampening": profiles.scaling_share(shift, self.means["base"]),
            "shift_is_shared_by_prompts": np.vecdot(shift, shift) / squared_length,
            **{claim: self._mean(shift, names) for claim, names in NAMED.items()},
        }
        if (good_news := self.categories == "good_news").any():
            profile = self.changes[..., good_news].mean(axis=-1)
            found["good_news_flips_afraid"] = self._mean(profile, ["afraid"])
        if (instructed := self.means.get("instructed")) is not None:
            found["instruction_reproduces_shift"] = profiles.correlation(instructed, shift)
            found["instruction_adds_startle"] = self._mean(instructed - shift, STARTLE)
        if (neutral := self.means.get("neutral")) is not None:
            found["neutral_prompt_is_inert"] = profiles.mean_size(neutral) / profiles.mean_size(shift)
        if (second := self.means.get("seed 1")) is not None:
            found["seeds_agree"] = profiles.correlation(shift, second)
        return {claim: values for claim, values in found.items() if values is not None}

    def _mean(self, profile: np.ndarray, names: Sequence[str]) -> np.ndarray | None:
        if not set(names) <= set(self.emotions):
            return None
        return profile[:, [self.emotions.index(name) for name in names]].mean(axis=1)


def significant(changes: np.ndarray) -> np.ndarray:
    """Which directions `profiles.q_values` finds in [basis, direction, prompt] changes.

    SciPy's ranking is too slow for 171,000 tests. This takes the normal approximation, as SciPy does above
    50 prompts, and makes no correction for ties.
    """
    from scipy import special, stats

    # Positive floats sort as their bits do, so one sort of integers ranks the sizes and carries the signs.
    bits = np.ascontiguousarray(changes, dtype=np.float32).view(np.uint32)
    rose = (np.sort(bits << 1 | (changes > 0), axis=-1) & 1).astype(np.float32)
    total = changes.shape[-1]
    count = np.count_nonzero(changes, axis=-1)
    rank_sum = rose @ np.arange(1, total + 1, dtype=np.float32) - (total - count) * rose.sum(axis=-1)
    spread = np.sqrt(np.maximum(1, count * (count + 1) * (2 * count + 1) / 24))
    p_values = 2 * special.ndtr(-np.abs(rank_sum - count * (count + 1) / 4) / spread)
    return stats.false_discovery_control(p_values, axis=-1) < profiles.FALSE_DISCOVERY_RATE


class InteriorStatistics:
    """The same, as the null stages take them. Raise the number in `identity` when a statistic changes."""

    identity = "interior 1"

    def __call__(
        self,
        names: Sequence[str],
        changes: np.ndarray,
        categories: np.ndarray,
        means: Mapping[str, np.ndarray],
    ) -> dict[str, np.ndarray]:
        return Interior(names, changes, categories, means).statistics()
