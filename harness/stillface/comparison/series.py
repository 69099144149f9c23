"""One training run's checkpoints, as steps of one treatment and not as its seeds."""

from collections.abc import Sequence

import pandas as pd

from stillface.comparison.shifts import Shift
from stillface.statistics.estimates import percentile_interval, resampling_weights


def shifts_by_step(base: pd.DataFrame, readings: pd.DataFrame, steps: Sequence[int]) -> pd.DataFrame:
    """Columns: step, direction, shift, and the ends of its 95% interval over prompts, low and high."""
    shift, tables = Shift.between(base, readings), []
    for step, change in zip(steps, shift.changes, strict=True):
        valid = change[shift.valid]
        low, high = percentile_interval(resampling_weights((len(valid),)) @ valid)
        columns = {"direction": shift.directions, "shift": valid.mean(axis=0), "low": low, "high": high}
        tables.append(pd.DataFrame({"step": step, **columns}))
    return pd.concat(tables, ignore_index=True)
