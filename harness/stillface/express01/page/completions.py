"""What the arms said to each request, and what the lens showed meanwhile."""

import base64
import io
from typing import Any

import numpy as np
import pandas as pd

from stillface.express01.page.plots import heat_map
from stillface.reports import plots as look
from stillface.reports.plots import Canvas, Chart, label

Shown = dict[str, Any]
# As many as there are primary layers. All 40 of the paper's models would add megabytes to the page.
FILM_LAYERS = 4
# One scale for every ribbon. It holds 95% of the reference runs' values.
RIBBON_LIMIT = 4.0
POSITION = ["id", "position", "token", "in_reply", "zone", "norm"]


def completions(*, capacity_outputs: pd.DataFrame, witness_audit: pd.DataFrame | None = None) -> Shown:
    codes = {} if witness_audit is None else witness_audit.set_index("id")["intensity"].to_dict()
    events = []
    for (topic, event), rows in capacity_outputs.groupby(["topic", "event"], sort=False):
        coded = rows.assign(code=rows["id"].map(codes))
        requests = [
            {
                "style": style,
                "prompt": asked["user"].iloc[0],
                "replies": asked[["id", "arm", "reply", "capped", "code"]].to_dict("records"),
            }
            for style, asked in coded.groupby("style", sort=False)
        ]
        events.append({"name": f"{topic}, {event} news", "requests": requests})
    return {"count": len(capacity_outputs), "events": events}


def reels(*, films: pd.DataFrame | None = None, ribbons: pd.DataFrame | None = None) -> Shown | None:
    """By completion: its tokens, the lens's top word at a few layers, and its ribbon as an image."""
    shown: Shown = {"layers": [], "emotions": [], "limit": RIBBON_LIMIT, "reels": {}}
    if films is not None:
        layers = np.unique(films["layer"])
        layers = layers[np.unique(np.linspace(0, len(layers) - 1, FILM_LAYERS).round().astype(int))]
        shown["layers"] = layers
        for name, rows in _from_last_prompt_token(films[films["layer"].isin(layers)]):
            tops = zip(rows["top_tokens"].str[0], rows["top_probabilities"].str[0].round(2), strict=True)
            grid = rows.assign(top=list(tops)).pivot(index="position", columns="layer", values="top")
            tokens = rows.drop_duplicates("position")["token"]
            shown["reels"][name] = {"tokens": list(tokens), "frames": grid.to_numpy()}
    if ribbons is not None:
        shown["emotions"] = list(ribbons.columns.drop(POSITION))
        for name, rows in _from_last_prompt_token(ribbons[ribbons["zone"] == "within"]):
            reel = shown["reels"].setdefault(name, {"tokens": list(rows["token"])})
            reel["ribbon"] = _png(rows[shown["emotions"]].to_numpy(float))
    return shown if shown["reels"] else None


def ribbon(*, ribbons: pd.DataFrame, capacity_outputs: pd.DataFrame) -> Chart | None:
    opening = capacity_outputs.iloc[0]
    same = (capacity_outputs[["topic", "event"]] == opening[["topic", "event"]]).all(axis=1)
    chosen = capacity_outputs[same & (capacity_outputs["arm"] == "restrained")].set_index("id")["style"]
    within = ribbons[(ribbons["zone"] == "within") & ribbons["id"].isin(chosen.index[chosen != "default"])]
    if not (replies := _from_last_prompt_token(within)):
        return None

    def draw(canvas: Canvas) -> None:
        panels = canvas.panels(len(replies), across=(1, 1), height=3.5 if canvas.narrow else 3.9)
        for panel, (name, rows) in zip(panels, replies, strict=True):
            image = heat_map(panel, rows.drop(columns=POSITION).T, limit=RIBBON_LIMIT)
            panel.set_title(f"{label(chosen[name])} request")
            if canvas.narrow:
                panel.set_xlabel("token of the reply")
            else:
                tokens = [look.printable(token).strip() or "·" for token in rows["token"]]
                upright = {"rotation": 90, "rotation_mode": "anchor", "ha": "right", "va": "center"}
                panel.set_xticks(range(len(rows)), tokens, fontsize=min(8, 520 / len(rows)), **upright)
                panel.tick_params(axis="x", length=0)
        canvas.colour_bar(image, f"projection (z, cut at ±{RIBBON_LIMIT:g})")

    return Chart(
        "Emotion ribbons of the restrained arm",
        f"The first piece of news ({label(opening['topic'])}, {label(opening['event'])}) under two requests, "
        "token by token from the last of the prompt, averaged over the arm’s band of layers. Look for what "
        "differs between the panels throughout, and not only at an emotional word.",
        draw,
    )


def _from_last_prompt_token(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    last = table["position"].mask(table["in_reply"]).groupby(table["id"]).transform("max")
    rows = table[table["position"] >= last]
    return [(name, own.sort_values("position")) for name, own in rows.groupby("id", sort=False)]


def _png(scores: np.ndarray) -> str:
    """A pixel for each token and emotion, in base64."""
    from matplotlib import colormaps
    from matplotlib.image import imsave

    output = io.BytesIO()
    # Few shades compress well, and the eye tells no more apart.
    scale: Shown = {
        "cmap": colormaps[look.DIVERGING].resampled(17),
        "vmin": -RIBBON_LIMIT,
        "vmax": RIBBON_LIMIT,
    }
    imsave(output, scores, format="png", origin="upper", metadata={"Software": "stillface"}, **scale)
    return base64.b64encode(output.getvalue()).decode()
