"""Measuring a series of checkpoints, for any experiment that compares a treated model with its base."""

import pandas as pd

from stillface.comparison.design import Comparison
from stillface.comparison.series import shifts_by_step
from stillface.comparison.treatments import describe_treatments
from stillface.plugin.run import Run


def archive_series(run: Run, design: Comparison, base_readings: pd.DataFrame) -> None:
    """The table `series`, with the null and the replies that its plot shows beside it."""
    run.figures(f"{design.name}.steps", describe_treatments(design.step_checkpoints, sham=None))
    readings = run.table(design.series_readings)
    run.archive("series", shifts_by_step(base_readings, readings, list(design.step_models)))
    run.table(design.series_null)
    run.table(design.series_replies)
