"""Descriptive contrasts of the readouts, by decoder and band. Only the history effect bears a claim."""

from collections.abc import Mapping, Sequence

import pandas as pd

from stillface.express01.capacity import request_contrasts
from stillface.express01.coding import CLEAR
from stillface.express01.features import Readouts
from stillface.express01.history import history_effects
from stillface.express01.settings import EMOTIONS

DECODERS = ["j_lens", "fixed", "vanilla", "output"]
# The warm cue is in turn 4. Turns 5 and 7 show what carries over.
CONTRAST_TURNS = (4, 5, 7)
# How many of the tokens that films show most are listed.
CAST = 20
LIMITS = (
    "Expression codes are ordinal.",
    "Absence from a lens is not absence from the model; the lens is fitted on the official arm.",
    "Lens and output probabilities are not commensurable.",
    "A history effect may be re-reading of the context.",
    "Two topics do not generalise, and the 84 rows are not independent.",
    "Nothing here is a causal, personality or clinical claim, and neither outcome is a 'flattened' detector.",
    "Any later analysis of the stored states is exploratory.",
)


def by_band(readouts: Readouts, measured: Mapping[str, Sequence[int] | None]) -> pd.DataFrame:
    """Each row's held-out ratios on the primary layers, on the wide band and on its arm's own band."""
    tables = [readouts.held_out(readouts.layers[band]).assign(band=band) for band in ("primary", "wide")]
    for arm, limits in measured.items():
        if limits:
            rows = readouts.held_out(range(*limits))
            tables.append(rows[rows["arm"] == arm].assign(band="measured"))
    return pd.concat(tables)


def archive_contrasts(ratios: pd.DataFrame) -> pd.DataFrame:
    """Warm and neutral levels, and their difference, paired by topic and detail."""
    rows = ratios[(ratios["kind"] == "archive") & ratios["turn"].isin(CONTRAST_TURNS)]
    long = rows.melt(["band", "arm", "turn", "tone"], DECODERS, var_name="decoder")
    levels = long.pivot_table("value", ["band", "decoder", "arm", "turn"], "tone")
    return levels.assign(delta=levels["warm"] - levels["neutral"]).reset_index()


def history_contrasts(ratios: pd.DataFrame, decoders: Sequence[str] = DECODERS) -> pd.DataFrame:
    cells = ratios[ratios["kind"] == "history"]
    return pd.concat(
        [history_effects(cells.assign(ratio=cells[name])).assign(decoder=name) for name in decoders]
    )


def capacity_contrasts(ratios: pd.DataFrame) -> pd.DataFrame:
    return request_contrasts(ratios[ratios["kind"] == "capacity"], DECODERS)


def of_codes(codes: pd.DataFrame) -> dict[str, object]:
    by_arm = codes.groupby("arm")
    return {
        "replies": len(codes),
        "capped": int(codes["capped"].sum()) if "capped" in codes else None,
        "coding_failures": int(codes["intensity_failure"].count()),
        "mean_code": by_arm["intensity"].mean().to_dict(),
        "clear_replies": (codes["intensity"] >= CLEAR).groupby(codes["arm"]).sum().to_dict(),
    }


def of_re_encoding(cells: pd.DataFrame) -> dict[str, object]:
    return {
        "method": "User turns and headers are in each receiver's format. Replies keep the donor's ids.",
        "cells_whose_reply_text_would_encode_otherwise": int((~cells["reply_text_round_trips"]).sum()),
    }


def of_timing(facts: Mapping[str, float]) -> dict[str, float]:
    """Seconds for each row with the model loaded. Films and loading are other stages."""
    return {
        f"{work}_seconds_per_row": facts[f"{work}_seconds"] / facts["rows"]
        for work in ("prefill", "primary_readout")
    }


def of_errors(errors: pd.DataFrame) -> dict[str, float]:
    pooled = errors.query("judge == 'first' and evaluation == 'primary' and fold == 'pooled'")
    return pooled.set_index("model")["mae"].to_dict()


def of_films(films: pd.DataFrame) -> dict[str, object]:
    cast = films["top_tokens"].explode().value_counts().head(CAST)
    return {
        "films": films["id"].nunique(),
        "vanilla_agreement": films["vanilla_agrees"].mean(),
        "cast": cast.to_dict(),
    }


def of_transfer(transfer: pd.DataFrame, band: Sequence[int]) -> dict[str, object]:
    """Held-out accuracy over the band, for raw stories and for the same texts as chat messages."""
    means = transfer[transfer["layer"].isin(band)].groupby("arm")[["accuracy_story", "accuracy_chat"]].mean()
    return {"chance": 1 / len(EMOTIONS), **means.to_dict("index")}
