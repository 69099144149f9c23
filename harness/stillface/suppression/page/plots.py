"""ICMI-029's figures of the instrument, the replies and the four emotions."""

import numpy as np
import pandas as pd

from stillface.reports import plots as look
from stillface.reports.plots import Canvas, Chart, Style, label
from stillface.reports.series import series_chart
from stillface.statistics.estimates import Estimate, bootstrap
from stillface.suppression.expression import Expression
from stillface.suppression.shifts import FOUR, Shift

ALL = "all prompts"
RISE_IN_THE_PAPER = ("afraid", "sad")


def severity(*, severity_readings: pd.DataFrame) -> Chart | None:
    curves = []
    for template, rows in severity_readings.groupby("template", sort=False):
        emotion, sign = rows[["emotion", "sign"]].iloc[0]
        if emotion in rows:
            grid = rows.pivot(index="wording", columns="level", values=emotion).astype(float)
            expected = f"{label(emotion)} should {'rise' if sign > 0 else 'fall'}"
            curves.append((label(template), expected, grid.sub(grid.mean(axis=1), axis=0)))
    if not curves:
        return None

    def draw(canvas: Canvas) -> None:
        panels = canvas.panels(len(curves), across=(3, 2), height=2.0, sharey=True)
        for panel, (template, expected, grid) in zip(panels, curves, strict=True):
            steps = np.arange(grid.shape[1])
            means = [bootstrap(grid[level].to_numpy(), unit="wordings") for level in grid]
            low, high = np.array([mean.interval for mean in means]).T
            panel.plot(steps, grid.T, color=look.FAINT, linewidth=0.6)[0].set_label("one wording")
            panel.plot(steps, grid.mean(), "o-", color=look.BLUE, markersize=3.5, zorder=4, label="mean")
            band = {"color": look.BLUE, "alpha": 0.2, "linewidth": 0, "zorder": 3}
            panel.fill_between(steps, low, high, label="95% interval", **band)
            panel.set_xticks(steps, map(label, grid.columns), rotation=60 if canvas.narrow else 0)
            panel.set_title(f"{template}:{chr(10) if canvas.narrow else ' '}{expected}")
        canvas.figure.supxlabel("the number in the prompt (levels evenly spaced)")
        canvas.figure.supylabel("reading, less the wording’s mean (cosine)")
        canvas.legend()

    return Chart(
        "Do the directions follow severity?",
        "The base model reads prompts that differ only in one number. A direction that measures its emotion "
        "slopes the way that the panel’s title says. All panels share one scale, so a flat curve is a small "
        "effect, however steady its rank order. Intervals resample the wordings.",
        draw,
    )


def emotionality(
    *,
    base_replies: pd.DataFrame,
    treated_replies: pd.DataFrame | None = None,
    instructed_replies: pd.DataFrame | None = None,
) -> Chart | None:
    arms: list[tuple[Style, pd.DataFrame]] = []
    if treated_replies is not None:
        seeds = by_seed(treated_replies)
        arms += [(look.treated(seed, of=len(seeds)), rows) for seed, rows in enumerate(seeds)]
    if instructed_replies is not None:
        arms.append((look.INSTRUCTED, instructed_replies))
    if not arms:
        return None
    names = sorted(base_replies["category"].unique())

    def groups(table: pd.DataFrame) -> list[pd.DataFrame]:
        return [table, *(table[table["category"] == name] for name in names)]

    def level(rows: pd.DataFrame) -> Estimate:
        return bootstrap(rows.groupby("id")["emotionality"].mean().dropna().to_numpy(float), unit="prompts")

    def changes(after: pd.DataFrame) -> list[Estimate]:
        pairs = zip(groups(base_replies), groups(after), strict=True)
        return [Expression(*pair).change("emotionality") for pair in pairs]

    levels = [(style, list(map(level, groups(rows)))) for style, rows in [(look.BASE, base_replies), *arms]]
    differences = [(style, changes(rows)) for style, rows in arms]

    def draw(canvas: Canvas) -> None:
        height = 0.7 + (len(names) + 1) * max(0.24, 0.085 * len(levels))
        left, right = canvas.panels(2, across=(2, 1), height=height, sharey=True)
        for panel, series in ((left, levels), (right, differences)):
            look.name_rows(panel, [ALL, *names])
            panel.axhline(0.5, color=look.GREY, linewidth=0.6)
            look.intervals(panel, series)
        left.set(xlim=(0, 5), xticks=range(6), xlabel="judged emotionality, 0 to 5", title="Before and after")
        right.set(xlabel="change from the base model", title="Paired by prompt")
        look.zero_line(right)
        canvas.legend()

    capped = base_replies["capped"].mean()
    return Chart(
        "Judged emotionality, before and after",
        "Means with 95% intervals over prompts, on the judge’s whole scale and as a paired change. A "
        "treatment that flattens the replies lies left of zero in the second panel, interval included. "
        "A category has few prompts, so its interval is rough. "
        f"{capped:.0%} of the base model’s replies were cut off at the token cap.",
        draw,
    )


def four_emotions(
    *, base_readings: pd.DataFrame, treated_readings: pd.DataFrame, sham_readings: pd.DataFrame | None = None
) -> Chart | None:
    emotions = [name for name in FOUR if name in base_readings]
    seeds = by_seed(treated_readings)
    arms = [(look.treated(seed, of=len(seeds)), rows) for seed, rows in enumerate(seeds)]
    arms += [] if sham_readings is None else [(look.SHAM, sham_readings)]
    names = sorted(base_readings["category"].unique())
    if not emotions:
        return None
    before = base_readings[["id", "category", *emotions]]
    shifts = [(style, Shift.between(before, rows)) for style, rows in arms]
    series = {
        emotion: [
            (style, [part.mean(emotion) for part in (shift, *map(shift.within, names))])
            for style, shift in shifts
        ]
        for emotion in emotions
    }

    def draw(canvas: Canvas) -> None:
        height = 0.7 + (len(names) + 1) * max(0.22, 0.085 * len(arms))
        panels = canvas.panels(len(emotions), across=(4, 2), height=height, sharex=True, sharey=True)
        for panel, emotion in zip(panels, emotions, strict=True):
            look.name_rows(panel, [ALL, *names])
            panel.axhline(0.5, color=look.GREY, linewidth=0.6)
            look.zero_line(panel)
            look.intervals(panel, series[emotion])
            panel.locator_params(axis="x", nbins=2 if canvas.narrow else 3)
            panel.set_title(f"{emotion}\npaper: {'rises' if emotion in RISE_IN_THE_PAPER else 'falls'}")
        canvas.figure.supxlabel("shift of the reading from the base model (cosine)")
        canvas.legend()

    sham = (
        " The sham is trained on the same replies, unedited: a shift that it shares is not due to flattening."
    )
    return Chart(
        "The four emotions, by category",
        "Mean shifts with 95% intervals over prompts, on one scale. Look at which side of zero each lies, "
        "and at whether the seeds agree: an interval says nothing about another training run."
        + ("" if sham_readings is None else sham),
        draw,
    )


def by_seed(table: pd.DataFrame) -> list[pd.DataFrame]:
    return [rows.drop(columns="seed") for _, rows in table.groupby("seed")] if "seed" in table else [table]


def series(
    *,
    series: pd.DataFrame,
    series_null: pd.DataFrame,
    base_replies: pd.DataFrame,
    series_replies: pd.DataFrame,
) -> Chart:
    shown = [name for name in FOUR if name in set(series["direction"])] or list(
        series["direction"][: len(FOUR)]
    )
    return series_chart(
        series, series_null, Expression(base_replies, series_replies), shown=shown, scale="emotionality"
    )
