"""Estimates about flatness: where emotionality falls most, the corpus, and the judge's repeatability."""

import numpy as np
import pandas as pd

from stillface.comparison import expression
from stillface.comparison.expression import failure_doubt, share_by_prompt
from stillface.errors import NotRun
from stillface.statistics.estimates import MIN_PAIRS, Estimate, bootstrap


class Expression(expression.Expression):
    """Replies before and after a treatment: `Expression(before, after).change("emotionality")`."""

    def extra_fall(self, category: str) -> Estimate:
        """That category's fall in emotionality, minus the largest fall among the others."""
        names = sorted(self.before["category"].unique())
        if category not in names or len(names) < 2:
            raise NotRun(f"the study needs {category} prompts, and others to compare them with")

        def estimate(after: pd.DataFrame) -> Estimate:
            pairs = self._pairs(after, "emotionality")
            wanted = int((pairs["category"] == category).sum())
            pairs = pairs.dropna().sort_values("category", kind="stable")
            members = pd.get_dummies(pairs["category"], dtype=float)
            if category not in members or members[category].sum() < wanted:
                return Estimate(float("nan"), doubt=f"not every {category} prompt has a valid pair")
            if lost := [name for name in names if name not in members]:
                return Estimate(float("nan"), doubt=f"no {lost[0]} prompt has a valid pair")
            own = members.columns == category

            def margin(falls: np.ndarray, shares: np.ndarray) -> np.ndarray:
                means = falls / shares
                return means[:, own][:, 0] - means[:, ~own].max(axis=1)

            falls = members.mul(-pairs["change"], axis=0)
            strata = members.sum().astype(int).tolist()
            extra = bootstrap(
                falls.to_numpy(), members.to_numpy(), statistic=margin, unit="prompts", strata=strata
            )
            return extra.needing(MIN_PAIRS).detailed(falls=(falls.sum() / members.sum()).to_dict())

        return self._in_seeds(estimate, "emotionality")


def usable_share(corpus: pd.DataFrame) -> Estimate:
    steps = ("rewrite", "emotionality", "competence")
    answered = corpus[corpus[[f"{step}_failure" for step in steps]].isna().all(axis=1)]
    return share_by_prompt(answered["usable"], answered["prompt"]).doubted(failure_doubt(corpus, *steps))


def exact_agreement(second_scoring: pd.DataFrame) -> Estimate:
    scored = second_scoring.dropna(subset="emotionality")
    gap = (scored["emotionality"] - scored["first"]).abs()
    agreement = share_by_prompt(gap == 0, scored["id"]).detailed(within_one_point=(gap <= 1).mean())
    return agreement.doubted(failure_doubt(second_scoring, "emotionality"))
