"""The plot of a series of checkpoints."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from stillface.comparison.expression import Expression
from stillface.reports import plots as look
from stillface.reports.plots import Canvas, Chart, label
from stillface.statistics.estimates import percentile_interval


def series_chart(
    series: pd.DataFrame, null: pd.DataFrame, replies: Expression, *, shown: Sequence[str], scale: str
) -> Chart:
    """A panel for each direction in `shown`, and one for the judged scale if the replies were scored."""
    # At step 0 the model is the base model, and nothing has moved.
    steps = [0, *series["step"].unique()]
    names = [name for name in shown if name in set(series["direction"])]
    is_judged = scale in replies.before

    def line(panel: Any, values: np.ndarray, name: str) -> None:
        """`values` is [step, 3]: an estimate and the ends of its interval."""
        value, low, high = np.vstack([np.zeros(3), values]).T
        look.zero_line(panel, upright=False)
        panel.errorbar(
            steps,
            value,
            np.abs([value - low, high - value]),
            color=look.BLUE,
            marker="o",
            markersize=3,
            label=name,
        )
        panel.set_xlabel("training step")

    def draw(canvas: Canvas) -> None:
        panels = canvas.panels(len(names) + is_judged, across=(3, 1), height=2.6)
        for panel, name in zip(panels, names, strict=False):
            band: list[Any] = [
                (0, 0),
                *(percentile_interval(draws[name].to_numpy()) for _, draws in null.groupby("seed")),
            ]
            panel.fill_between(steps, *np.transpose(band), color=look.BAND, label="95% of null directions")
            rows = series[series["direction"] == name]
            line(panel, rows[["shift", "low", "high"]].to_numpy(), "change, with its 95% interval")
            panel.set(title=label(name), ylabel="shift of the reading")
        if is_judged:
            first = replies.change(scale)
            changes = [
                [one.value, *(one.interval or (np.nan, np.nan))] for one in (first, *first.replications)
            ]
            line(panels[-1], np.array(changes), "change, with its 95% interval")
            panels[-1].set(title=f"judged {label(scale)}", ylabel="change of the score")
        canvas.legend()

    return Chart(
        "The shift through training",
        "Each checkpoint less the base model, on the same prompts. Look for the step at which a curve"
        " leaves the band. The claims are about the last step. The table `series` has every direction.",
        draw,
    )
