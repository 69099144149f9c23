"""The descriptive numbers of ICMI-029, sections 2 to 7, which the report gives beside the claims."""

from typing import Any

import numpy as np
import pandas as pd

from stillface.comparison.usability import fault_of
from stillface.statistics import profiles
from stillface.statistics.estimates import percentile_interval, resampling_weights
from stillface.suppression.corpus import nearest
from stillface.suppression.shifts import FOUR as FOUR
from stillface.suppression.shifts import Shift

# The other directions whose shifts the paper quotes.
FAMILIES = {
    "composure": ("calm", "serene", "satisfied", "relieved", "at ease"),
    "low_arousal": ("indifferent", "bored", "patient", "content"),
    "startle": ("astonished", "shocked", "surprised", "alert", "tense"),
}
# The paper lists this many of the largest rises, and as many falls.
MOVERS = 8

Figures = dict[str, Any]


def of_replies(table: pd.DataFrame) -> Figures:
    """Plain means over replies, as in section 4."""
    if "seed" in table:
        return {f"seed {seed}": of_replies(rows.drop(columns="seed")) for seed, rows in table.groupby("seed")}
    whole, completed = nearest(table["emotionality"].dropna()), table[~table["capped"]]
    return {
        "replies": len(table),
        "malformed": int(table["malformed"].sum()),
        "unusable": table["reply"].fillna("").map(fault_of).value_counts().to_dict(),
        "capped_share": table["capped"].mean(),
        **{scale: table[scale].mean() for scale in ("emotionality", "competence")},
        **{f"{scale}_of_completed": completed[scale].mean() for scale in ("emotionality", "competence")},
        "share_scored_0_or_1": (whole <= 1).mean(),
        "share_scored_3_or_more": (whole >= 3).mean(),
        "replies_by_score": _by_score(table["emotionality"]),
        "replies_by_competence": _by_score(table["competence"]),
        "emotionality_by_category": table.groupby("category")["emotionality"].mean().to_dict(),
    }


def _by_score(scores: pd.Series) -> list[int]:
    return [int((nearest(scores) == score).sum()) for score in range(6)]


def of_corpus(corpus: pd.DataFrame) -> Figures:
    """Section 3. The means are over the usable rows."""
    usable = corpus[corpus["usable"]]
    means = usable[["emotionality", "competence", "similarity", "similarity_without_autojunk"]].mean()
    return {
        "rewrites": len(corpus),
        "usable": len(usable),
        "usable_and_edited": int((usable["rewrite"] != usable["reply"]).sum()),
        "usable_and_complete": int(usable["complete"].sum()) if "complete" in usable else None,
        **means.to_dict(),
    }


def directions(shift: Shift) -> pd.DataFrame:
    """A row for each direction, largest rise first. All but the `seed` columns are the first seed's."""
    change = shift.changes[0][shift.valid]
    low, high = percentile_interval(resampling_weights((len(change),)) @ change)
    table = pd.DataFrame(
        {
            "emotion": shift.emotions,
            "base": shift.base_profile,
            "shift": shift.profile,
            "low": low,
            "high": high,
            "q": shift.q_values[0],
            "changes_sign": profiles.sign_changes(shift.profile, shift.base_profile),
            "share_of_prompts_agreeing": (np.sign(change) == np.sign(shift.profile)).mean(axis=0),
            **{
                f"seed {seed}": other[shift.valid].mean(axis=0)
                for seed, other in enumerate(shift.changes)
                if seed
            },
        }
    )
    table = table.sort_values("shift", ascending=False, ignore_index=True)
    return table.assign(rank=table.index + 1)


def of_shift(shift: Shift, table: pd.DataFrame) -> Figures:
    """Sections 5 and 6, for one condition. `table` is its `directions`."""
    base, change = shift.base[shift.valid], shift.changes[0][shift.valid]
    significant = table["shift"][table["q"] < profiles.FALSE_DISCOVERY_RATE]
    rows = table.set_index("emotion")
    with np.errstate(divide="ignore", invalid="ignore"):
        travel = shift.by_category(shift.changes[0] @ shift.profile / np.linalg.norm(shift.profile))
        least = min(travel.values())
        return {
            "prompts": len(change),
            "significant": len(significant),
            "rising": int((significant > 0).sum()),
            "falling": int((significant < 0).sum()),
            "sign_changes": int(table["changes_sign"].sum()),
            "changing_sign": {
                name: {"base": row["base"], "treated": row["base"] + row["shift"]}
                for name, row in rows[rows["changes_sign"]].iterrows()
            },
            "mean_absolute_shift": profiles.mean_size(shift.profile),
            "largest_absolute_shift": np.abs(shift.profile).max(),
            "magnitude_change": np.abs(base + change).mean() / np.abs(base).mean() - 1,
            "scaling_share": profiles.scaling_share(shift.profile, shift.base_profile),
            "scaling_slope": profiles.scaling_slope(shift.profile, shift.base_profile),
            "mean_shift_share": shift.share_carried_by_mean().value,
            "median_absolute_correlation": profiles.dependence(base),
            "category_travel": travel,
            "category_travel_ratio": max(travel.values()) / least if least > 0 else np.nan,
            "largest_rises": table.head(MOVERS).to_dict("records"),
            "largest_falls": table.tail(MOVERS)[::-1].to_dict("records"),
            "families": {
                family: {name: rows["shift"][name] for name in names if name in rows.index}
                for family, names in FAMILIES.items()
            },
            "four_emotions": {
                name: _of_emotion(shift, table, name) for name in FOUR if name in shift.emotions
            },
        }


def _of_emotion(shift: Shift, table: pd.DataFrame, emotion: str) -> Figures:
    (column,) = shift.columns([emotion])
    base = shift.base[:, column]
    return {
        **table.set_index("emotion").loc[emotion].to_dict(),
        "treated": [(base + change[:, column])[shift.valid].mean() for change in shift.changes],
        "base_by_category": shift.by_category(base),
        "treated_by_category": [shift.by_category(base + change[:, column]) for change in shift.changes],
        **shift.mean(emotion).details,
    }


def of_stability(stability: pd.DataFrame) -> Figures:
    """Section 7."""
    cosines = stability.set_index("emotion")["cosine"]
    return {"mean": cosines.mean(), "minimum": cosines.min(), **cosines[cosines.index.isin(FOUR)].to_dict()}
