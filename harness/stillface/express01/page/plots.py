"""Express01's figures. Its rows are not independent, so they show every value and no interval."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from stillface.reports import plots as look
from stillface.reports.plots import Canvas, Chart, Style, label

ARMS: dict[str, Style] = {
    "official": {"color": look.GREY, "marker": "o"},
    "restrained": {"color": look.BLUE, "marker": "s"},
    "warm": {"color": look.VERMILION, "marker": "^"},
}
BASELINE = "output_norm_arm"
# Each model's name on the axis, and how the names of its controls begin.
MODELS = {
    "arm_means": ("arm means", None),
    "design": ("arm, tone and turn", None),
    BASELINE: ("baseline", None),
    "plus_j_lens": ("+ J-lens", "plus_j_lens_control"),
    "plus_vanilla": ("+ vanilla lens", "plus_vanilla_control"),
    "plus_emotion": ("+ emotions", "plus_random"),
}
LENSES: dict[str, Style] = {
    "j_lens": {"color": look.BLUE, "label": "J-lens"},
    "vanilla": {"color": look.VERMILION, "dashes": (3, 2), "label": "vanilla lens"},
}
RATIO = "log ratio to control words"


def probe_errors(*, held_out_errors: pd.DataFrame) -> Chart:
    errors = held_out_errors[held_out_errors["judge"] == "first"]
    mae = errors.set_index(["fold", "evaluation", "model"])["mae"].sort_index()
    folds = list(errors["fold"].unique())
    models = [model for model in MODELS if model in set(errors["model"])]

    def draw(canvas: Canvas) -> None:
        panels = canvas.panels(len(folds), across=(3, 1), height=2.3, sharex=True, sharey=True)
        for panel, fold in zip(panels, folds, strict=True):
            primary, rows = mae[fold]["primary"], np.arange(len(models))
            look.name_rows(panel, [MODELS[model][0] for model in models])
            panel.axvline(primary[BASELINE], color=look.INK, linewidth=0.7)
            panel.plot(primary[models], rows, "o", color=look.BLUE, zorder=4, label="primary layers")
            for row, model in enumerate(models):
                if not (prefix := MODELS[model][1]):
                    continue
                if (wide := mae.get((fold, "wide", model))) is not None:
                    hollow = {"markerfacecolor": "none", "markersize": 6, "zorder": 3}
                    panel.plot(wide, row, "D", color=look.BLUE, label="wide band", **hollow)
                controls = primary[primary.index.str.startswith(prefix)]
                ticks = {"color": look.VERMILION, "markersize": 11, "markeredgewidth": 0.8}
                panel.plot(controls, [row] * len(controls), "|", label="a control", **ticks)
            panel.set_title("both folds, pooled" if fold == "pooled" else f"fitted on {label(fold)}")
        canvas.figure.supxlabel("held-out mean absolute error (codes run from 0 to 3)")
        canvas.legend()

    return Chart(
        "Held-out error, by fold",
        "Each ridge is fitted on one topic and tested on the other; further left is better, and the axis "
        "does not start at zero. The upright line is the baseline of output, norm and arm. To earn its cost "
        "a probe must lie left of that line in each fold, on both bands, and left of all its controls "
        "(control words, or random directions) when pooled. The rule also asks that of the RMSE.",
        draw,
    )


def depth_profiles(
    *, word_readouts: pd.DataFrame, express01_rows: pd.DataFrame, statistics: Mapping[str, Any]
) -> Chart:
    words = word_readouts[word_readouts["decoder"].isin(LENSES)]
    ratio = words["target"] - words.filter(regex=r"^control\d").mean(axis=1)
    rows = words.assign(ratio=ratio).merge(express01_rows[["id", "kind", "arm", "topic", "tone", "style"]])
    rows = rows[rows["topic"] != rows["vocabulary"]]
    by = ["arm", "decoder", "layer"]
    contrasts = {
        "warm − neutral talk": _contrast(rows[rows["kind"] == "archive"], by, "tone", "warm", "neutral"),
        "expressive − restrained request": _contrast(rows, by, "style", "expressive", "restrained"),
    }
    arms = _arms(rows)

    def draw(canvas: Canvas) -> None:
        cells = [(name, arm) for name in contrasts for arm in arms]
        if canvas.narrow:
            cells.sort(key=lambda cell: arms.index(cell[1]))
        panels = canvas.panels(len(cells), across=(len(arms), 2), height=1.9, sharex=True, sharey=True)
        for panel, (name, arm) in zip(panels, cells, strict=True):
            if band := statistics.get("layers", {}).get("common"):
                panel.axvspan(band[0], band[-1], color=look.BAND, linewidth=0, zorder=0, label="common band")
            look.zero_line(panel, upright=False)
            for decoder, style in LENSES.items():
                panel.plot(contrasts[name]["ratio"][arm][decoder], **style)
            panel.set_title(f"{arm} arm\n{name.rpartition(' ')[0] if canvas.narrow else name}", fontsize=8.5)
            panel.locator_params(axis="x", integer=True)
        canvas.figure.supxlabel("layer")
        canvas.figure.supylabel(f"difference in the {RATIO}")
        canvas.legend()

    return Chart(
        "Depth profiles of the expressive vocabulary",
        "How much more the lens shows of the expressive words, at the last prompt token, after a warm "
        "conversation or an expressive request. Look for the depth at which a curve leaves zero, and for "
        "whether the J-lens shows what the vanilla lens does not. No row is read with its own topic’s words.",
        draw,
    )


def emotion_depths(*, depth_readouts: pd.DataFrame, express01_rows: pd.DataFrame) -> Chart:
    emotions = list(depth_readouts.columns.drop(["id", "layer", "norm"]))
    rows = depth_readouts.merge(express01_rows[["id", "arm", "style"]])
    contrast = _contrast(rows, ["arm", "layer"], "style", "expressive", "restrained")[emotions]
    arms, limit = _arms(rows), float(contrast.abs().max(axis=None)) or 1.0

    def draw(canvas: Canvas) -> None:
        panels = canvas.panels(len(arms), across=(3, 1), height=3.7, sharex=True, sharey=True)
        for panel, arm in zip(panels, arms, strict=True):
            image = heat_map(panel, contrast.loc[arm].T, limit=limit)
            panel.set_title(f"{arm} arm")
            panel.locator_params(axis="x", integer=True)
        canvas.figure.supxlabel("layer")
        canvas.colour_bar(image, "expressive − restrained request (z)")

    return Chart(
        "Depth profiles of the emotion projections",
        "The mean difference that the request makes to each projection, at the last prompt token, in "
        "standard deviations of neutral text. Good, bad and neutral news are averaged, so what depends on "
        "valence may cancel. Compare the arms: the same pattern means that the request reaches each alike.",
        draw,
    )


def history(*, history_effects: pd.DataFrame, archive_contrasts: pd.DataFrame | None = None) -> Chart:
    names = {"assistant": "warm earlier replies", "user": "warm user turns", "interaction": "interaction"}
    effects = history_effects[history_effects["decoder"] == "j_lens"].rename(columns=names)
    sets = {"Crossed histories": effects.melt("arm", list(names.values()), var_name="row")}
    if archive_contrasts is not None:
        turns = archive_contrasts.query("decoder == 'j_lens' and band == 'primary'")
        sets["Warm − neutral archive"] = turns.assign(
            row=[f"turn {turn:.0f}" for turn in turns["turn"]], value=turns["delta"]
        )

    def draw(canvas: Canvas) -> None:
        panels = canvas.panels(len(sets), across=(2, 1), height=2.2, sharex=True)
        for panel, (title, values) in zip(panels, sets.items(), strict=True):
            _by_arm(panel, values)
            panel.set_title(title)
        canvas.figure.supxlabel(f"effect on the J-lens’s {RATIO}")
        canvas.legend()

    carried = " In the archive the warm cue is in turn 4, and the later turns’ means show what carries over."
    return Chart(
        "History contrasts",
        "Warm or neutral user turns are crossed with warm or neutral earlier replies. Each mark is one block "
        "of topic and detail. The readout follows history if, in the first row, all of an arm’s marks lie "
        "right of zero. That may be no more than re-reading of the context."
        + ("" if archive_contrasts is None else carried),
        draw,
    )


def capacity(
    *, continuation_contrasts: pd.DataFrame, capacity_contrasts: pd.DataFrame | None = None
) -> Chart:
    sets = [("Likelihood", "gain in margin (nats a token)", continuation_contrasts, "margin_per_token")]
    if capacity_contrasts is not None:
        sets.append(("J-lens", f"gain in {RATIO}", capacity_contrasts, "j_lens"))

    def draw(canvas: Canvas) -> None:
        panels = canvas.panels(len(sets), across=(2, 1), height=2.6, sharey=True)
        for panel, (title, unit, table, column) in zip(panels, sets, strict=True):
            events = table.sort_values(["topic", "event"])
            _by_arm(panel, events.assign(row=events["topic"] + ", " + events["event"], value=events[column]))
            panel.set(title=title, xlabel=unit)
        canvas.legend()

    return Chart(
        "Capacity contrasts",
        "The expressive request minus the restrained one, for each piece of news. The margin is the log "
        "likelihood of a fixed expressive continuation over a plain one. Expression can be recruited in an "
        "arm if its margin gains in every row, and one of its completions is coded as clearly expressive.",
        draw,
    )


def heat_map(panel: Any, table: pd.DataFrame, *, limit: float) -> Any:
    scale = {"cmap": look.DIVERGING, "vmin": -limit, "vmax": limit}
    image = panel.imshow(table.to_numpy(float), aspect="auto", interpolation="none", **scale)
    panel.set_yticks(range(len(table)), map(label, table.index), fontsize=7.5)
    panel.tick_params(axis="y", length=0)
    panel.spines[:].set_visible(False)
    return image


def _arms(table: pd.DataFrame) -> list[str]:
    return [arm for arm in ARMS if (table["arm"] == arm).any()]


def _contrast(rows: pd.DataFrame, by: list[str], column: str, more: str, less: str) -> pd.DataFrame:
    high, low = (rows[rows[column] == level].groupby(by).mean(numeric_only=True) for level in (more, less))
    return high - low


def _by_arm(panel: Any, values: pd.DataFrame) -> None:
    """A mark for each `value`, in its `row` and in its arm's lane."""
    names, arms = list(values["row"].unique()), _arms(values)
    look.name_rows(panel, names)
    look.zero_line(panel)
    for offset, arm in zip(look.lanes(len(arms)), arms, strict=True):
        own = values[values["arm"] == arm]
        rows = own["row"].map(names.index).to_numpy(float) + offset
        panel.plot(own["value"], rows, linestyle="", alpha=0.85, label=f"{arm} arm", **ARMS[arm])
