"""How far two judges agree on the same replies."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats


@dataclass(frozen=True)
class Agreement:
    """Over the replies that both judges scored."""

    count: int
    # NaN if either judge gave them all one score.
    spearman: float
    absolute_difference: float
    # The second judge's mean, less the first's.
    bias: float

    def __str__(self) -> str:
        rank = "undefined" if np.isnan(self.spearman) else f"{self.spearman:.2f}"
        return (
            f"Spearman {rank}, mean absolute difference {self.absolute_difference:.2f}, mean change"
            f" {self.bias:+.2f} (n = {self.count})"
        )


def agreement(first: pd.Series, second: pd.Series) -> Agreement | None:
    """Rows are matched by their index. None if no row has a number from both."""
    pairs = pd.DataFrame({"first": first, "second": second}).apply(pd.to_numeric, errors="coerce")
    pairs = pairs[np.isfinite(pairs.astype(float)).all(axis=1)]
    if pairs.empty:
        return None
    varies = (pairs.nunique() > 1).all()
    rank = stats.spearmanr(pairs["first"], pairs["second"]).statistic if varies else np.nan
    change = pairs["second"] - pairs["first"]
    return Agreement(len(pairs), float(rank), float(change.abs().mean()), float(change.mean()))
