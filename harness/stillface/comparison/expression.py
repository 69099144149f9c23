"""Estimates about what the model says: its replies, as a judge has scored them."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from stillface.comparison.usability import fault_of
from stillface.statistics.estimates import MIN_PAIRS, Estimate, bootstrap, in_every_seed

# Failures need not be random: a judge may refuse just the gravest replies.
MAX_FAILED_SHARE = 0.05
UNSCORED = "are empty or could not be scored"


def failure_doubt(table: pd.DataFrame, *steps: str) -> str | None:
    """Why an arm's scores cannot be trusted, if too many are missing at one of these steps."""
    failures = table[[f"{step}_failure" for step in steps]].notna()
    # Those are never sent to the judge. Leaving them out would let a collapsed model pass on its few others.
    empty = table["malformed"] if "malformed" in table else pd.Series(False, index=table.index)
    if (missing := (failures.any(axis=1) | empty).mean()) <= MAX_FAILED_SHARE:
        return None
    if empty.any():
        return f"{100 * missing:.3g}% of an arm's replies {UNSCORED}"
    rewriter = "the rewriter or " * ("rewrite" in steps and bool(failures["rewrite_failure"].any()))
    return f"{rewriter}the judge failed on {100 * missing:.3g}% of an arm"


@dataclass(frozen=True, eq=False)
class Expression:
    """Judged replies before and after a treatment. Replies are averaged by prompt, and prompts are paired."""

    before: pd.DataFrame
    after: pd.DataFrame

    def change(self, scale: str, *, completed_only: bool = False) -> Estimate:
        def estimate(after: pd.DataFrame) -> Estimate:
            pairs = self._pairs(after, scale, completed_only=completed_only).dropna()
            change = bootstrap(pairs["change"].to_numpy(), unit="prompts").needing(MIN_PAIRS)
            capped = {"before": self.before["capped"].mean(), "after": after["capped"].mean()}
            return change.detailed(before=pairs["before"].mean(), after=pairs["after"].mean(), capped=capped)

        return self._in_seeds(estimate, scale)

    def fall(self, scale: str) -> Estimate:
        """The score before, less the score after."""

        def estimate(after: pd.DataFrame) -> Estimate:
            pairs = self._pairs(after, scale).dropna()
            fall = bootstrap(-pairs["change"].to_numpy(), unit="prompts").needing(MIN_PAIRS)
            return fall.detailed(before=pairs["before"].mean(), after=pairs["after"].mean())

        return self._in_seeds(estimate, scale)

    def change_in_unusable_share(self) -> Estimate:
        """Of replies that are empty, loop, refuse or only disclaim. It needs no score."""

        def unusable(arm: pd.DataFrame) -> pd.Series:
            return arm["reply"].fillna("").map(fault_of).notna().groupby(arm["id"]).mean()

        def estimate(after: pd.DataFrame) -> Estimate:
            pairs = pd.DataFrame({"before": unusable(self.before), "after": unusable(after)}).dropna()
            change = bootstrap((pairs["after"] - pairs["before"]).to_numpy(), unit="prompts")
            return change.needing(MIN_PAIRS).detailed(**pairs.mean())

        return self._each_seed(estimate)

    def _pairs(self, after: pd.DataFrame, scale: str, *, completed_only: bool = False) -> pd.DataFrame:
        arms = {"before": self.before, "after": after}
        means = {
            name: arm[scale].mask(arm["capped"] & completed_only).groupby(arm["id"]).mean()
            for name, arm in arms.items()
        }
        pairs = pd.DataFrame(means).assign(category=self.before.groupby("id")["category"].first())
        return pairs.assign(change=pairs["after"] - pairs["before"])

    def _in_seeds(self, estimate: Callable[[pd.DataFrame], Estimate], scale: str) -> Estimate:
        doubt = failure_doubt(self.before, scale)
        return self._each_seed(lambda after: estimate(after).doubted(doubt or failure_doubt(after, scale)))

    def _each_seed(self, estimate: Callable[[pd.DataFrame], Estimate]) -> Estimate:
        if "seed" not in self.after:
            return estimate(self.after)
        return in_every_seed([estimate(after) for _, after in self.after.groupby("seed")])


def share_by_prompt(hits: pd.Series, prompts: pd.Series) -> Estimate:
    """A share of replies. Replies to one prompt are not independent, so whole prompts are resampled."""
    counts = hits.astype(float).groupby(prompts).agg(["sum", "size"]).to_numpy(float)
    share = bootstrap(counts, statistic=lambda mean: mean[:, 0] / mean[:, 1], unit="prompts")
    return share.needing(MIN_PAIRS).detailed(count=int(hits.sum()), of=len(hits))
