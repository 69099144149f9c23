"""Estimates about a concept, from the archived tables alone."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from stillface.comparison.nulls import Null, holm
from stillface.comparison.shifts import Shift
from stillface.statistics.estimates import MIN_PAIRS, Estimate, bootstrap


def held_out_accuracy(predictions: pd.DataFrame, name: str) -> Estimate:
    """The mean of the shares classed rightly with and without the concept, so that chance is a half."""
    rows = predictions[predictions["direction"] == name]
    shows, right = rows["shows"], rows["right"]
    counts = pd.concat([shows & right, shows, ~shows & right, ~shows], axis=1).groupby(rows["group"]).sum()
    # Groups are resampled within their own kind, or a resample might lack one side.
    kinds = counts.iloc[:, 1].gt(0).astype(int) - counts.iloc[:, 3].gt(0).astype(int)
    ordered = counts.iloc[np.argsort(kinds.to_numpy(), kind="stable")].to_numpy(float)
    estimate = bootstrap(
        ordered,
        statistic=lambda mean: (mean[:, 0] / mean[:, 1] + mean[:, 2] / mean[:, 3]) / 2,
        unit="held-out texts or pairs",
        strata=kinds.value_counts().sort_index().tolist(),
    )
    return estimate.needing(MIN_PAIRS)


def p_of_move(null: Null, name: str, *, expect: str) -> Estimate:
    """One-sided: the share of null directions that move as far as the concept's, the way that is expected."""
    return null.p_of_rise(name) if expect == "rise" else null.p_of_fall(name)


def every_direction(shift: Shift, nulls: Mapping[str, Null], predictions: pd.DataFrame) -> pd.DataFrame:
    """A row for each direction, in the first seed. Its p-values are two-sided, with Holm's correction."""
    first, names = shift.first_seed(), shift.directions
    means = [first.mean(name) for name in names]
    low, high = np.array([mean.interval or (np.nan, np.nan) for mean in means]).T
    tested = set(predictions["direction"])
    table = pd.DataFrame(
        {"direction": names, "shift": [mean.value for mean in means], "low": low, "high": high}
    )
    table["accuracy"] = [
        held_out_accuracy(predictions, name).value if name in tested else np.nan for name in names
    ]
    for kind, null in nulls.items():
        table[f"p_{kind}"] = holm(np.array([null.p_of(name).value for name in names]))
    return table
