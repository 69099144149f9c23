"""The shift of every direction, and its size beside that of directions which mean nothing."""

from typing import Any

import numpy as np
import pandas as pd

from stillface.reports import plots as look
from stillface.reports.plots import Canvas, Chart, label
from stillface.statistics.estimates import percentile_interval
from stillface.suppression.shifts import FOUR

# The share of the axis that an upright name needs, on a laptop and on a phone.
NAME_WIDTH = (0.022, 0.055)
# How many of the largest rises are named, and as many falls.
NAMED_ENDS = (5, 2)


def spectrum(
    *,
    treated_directions: pd.DataFrame,
    instructed_directions: pd.DataFrame | None = None,
    shuffled_null: pd.DataFrame | None = None,
    random_null: pd.DataFrame | None = None,
) -> Chart:
    table = treated_directions.sort_values("shift", ascending=False, ignore_index=True)
    ranks, later = table.index + 1, _later_seeds(table)
    nulls = _nulls(shuffled_null, random_null)
    bands = {name: band for name, draws in nulls.items() if (band := _band(draws)) is not None}

    def draw(canvas: Canvas) -> None:
        (panel,) = canvas.panels(1, across=(1, 1), height=4.3)
        size = (2 if canvas.narrow else 3.2) * (1 if len(table) > 60 else 1.5)
        for name, (low, high) in bands.items():
            if name == next(iter(bands)):
                panel.axhspan(low, high, color=look.BAND, linewidth=0, zorder=0, label=f"{name}, 95%")
            else:
                for end in (low, high):
                    panel.axhline(end, color=look.GREY, linewidth=0.7, dashes=(5, 4), label=f"{name}, 95%")
        look.zero_line(panel, upright=False)
        dots = {"linestyle": "", "markersize": size}
        panel.plot(
            *look.segments(table["low"], table["high"], at=ranks)[::-1], color=look.BLUE, linewidth=0.8
        )
        panel.plot(ranks, table["shift"], zorder=4, **dots, **look.treated(0, of=len(later) + 1))
        for seed, column in enumerate(later, start=1):
            panel.plot(ranks, table[column], zorder=3, **dots, **look.treated(seed, of=len(later) + 1))
        if instructed_directions is not None:
            told = instructed_directions.set_index("emotion")["shift"].reindex(table["emotion"])
            panel.plot(ranks, told, markeredgewidth=0.7, **dots, **look.INSTRUCTED)
        margin = max(0.5, len(table) / 70)
        panel.set(
            xlim=(1 - margin, len(table) + margin), xticks=[], ylabel="shift from the base model (cosine)"
        )
        panel.set_xlabel(f"{len(table)} directions, from the largest rise to the largest fall")
        _name(panel, table, narrow=canvas.narrow)
        canvas.legend()

    caption = (
        "Each direction’s mean shift over the prompts, in the first seed’s order. That seed’s 95% intervals "
        "are drawn, and may be smaller than its dots."
    )
    if later or instructed_directions is not None:
        caption += " Look at whether the other series follow the dark curve."
    for name, (low, high) in list(bands.items())[:1]:
        outside = int(((table["shift"] < low) | (table["shift"] > high)).sum())
        caption += (
            f" The grey band holds 95% of the first seed’s shifts along directions from {name} (the four "
            "emotions’ draws, pooled), so a dark dot inside it moved no more than a meaningless direction. "
            f"{outside} of {len(table)} lie outside, where {len(table) / 20:.0f} would on average by chance; "
            "directions are correlated, so that count is no test."
        )
    if not bands:
        caption += " This run has no null bases, so nothing here shows that the shift is about emotion."
    return Chart(f"The spectrum of all {len(table)} directions", caption, draw)


def null_sizes(
    *,
    treated_directions: pd.DataFrame,
    shuffled_null: pd.DataFrame | None = None,
    random_null: pd.DataFrame | None = None,
) -> Chart | None:
    if not (nulls := _nulls(shuffled_null, random_null)):
        return None
    sizes = treated_directions[["shift", *_later_seeds(treated_directions)]].abs().mean().to_numpy()

    def draw(canvas: Canvas) -> None:
        panels = canvas.panels(len(sizes), across=(3, 1), height=2.1, sharex=True, sharey=True)
        largest = max(sizes.max(), *(draws["mean_absolute_shift"].max() for draws in nulls.values()))
        edges = np.linspace(0, 1.05 * largest or 1, 71)
        filled = {"fill": True, "color": look.FAINT}
        outlined = {"color": look.INK, "linewidth": 0.8}
        for seed, (panel, size) in enumerate(zip(panels, sizes, strict=True)):
            for (name, draws), style in zip(nulls.items(), (filled, outlined), strict=False):
                counts, _ = np.histogram(draws["mean_absolute_shift"][draws["seed"] == seed].dropna(), edges)
                panel.stairs(counts, edges, label=name, **style)
            panel.axvline(size, color=look.BLUE, linewidth=2, label="the emotion basis")
            panel.set(title=look.treated(seed, of=len(sizes))["label"], xlim=(0, edges[-1]))
        canvas.figure.supxlabel("mean absolute shift (cosine)")
        canvas.figure.supylabel("null bases")
        canvas.legend()

    return Chart(
        "The size of the shift, against the nulls",
        "The same states, read with bases that know nothing about emotion. Those move too, so zero is the "
        "wrong yardstick. The shift exceeds a null if the upright line lies right of 95% of its bases, in "
        "every seed.",
        draw,
    )


def _later_seeds(directions: pd.DataFrame) -> list[str]:
    return [column for column in directions if column.startswith("seed ")]


def _nulls(shuffled: pd.DataFrame | None, random: pd.DataFrame | None) -> dict[str, pd.DataFrame]:
    named = {"shuffled labels": shuffled, "random bases": random}
    return {name: draws for name, draws in named.items() if draws is not None}


def _band(draws: pd.DataFrame) -> np.ndarray | None:
    """A null archives single directions for the four emotions only. No label is special to it."""
    shifts = draws.loc[draws["seed"] == 0, draws.columns.intersection(FOUR)].to_numpy(float).ravel()
    return percentile_interval(shifts[np.isfinite(shifts)]) if np.isfinite(shifts).any() else None


def _name(panel: Any, table: pd.DataFrame, *, narrow: bool) -> None:
    """The two ends and the four emotions, along the top, each with a thread down to its dot."""
    ends = NAMED_ENDS[narrow]
    named = table[(table.index < ends) | (table.index >= len(table) - ends) | table["emotion"].isin(FOUR)]
    left, right = panel.get_xlim()
    gap = NAME_WIDTH[narrow] * (right - left)
    places = named.index.to_numpy(float) + 1
    # Pushed apart from the left, and then back from the right edge.
    steps = gap * np.arange(len(places))
    places = np.minimum(np.maximum.accumulate(places - steps), len(table) - steps[-1]) + steps
    bottom, top = panel.get_ylim()
    ceiling = top + 0.08 * (top - bottom)
    for place, row in zip(places, named.itertuples(), strict=True):
        strong = row.emotion in FOUR
        colour = look.INK if strong else look.GREY
        thread = {"color": colour if strong else look.FAINT, "linewidth": 0.5, "zorder": 1}
        panel.plot([place, row.Index + 1, row.Index + 1], [ceiling, top, row.shift], **thread)
        panel.annotate(
            label(row.emotion),
            (place, ceiling),
            xytext=(0, 3),
            textcoords="offset points",
            rotation=90,
            rotation_mode="anchor",
            va="center",
            fontsize=8.5,
            color=colour,
            weight="bold" if strong else "normal",
            annotation_clip=False,
        )
    panel.set_ylim(bottom, ceiling)
