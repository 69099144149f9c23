"""The experiment on a run's page: its opening lines, its plots and the replies that it quotes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from stillface.comparison.expression import Expression
from stillface.concept.design import BEHAVIOUR
from stillface.reports import plots as look
from stillface.reports.page.evidence import Evidence, Finding, falls, holds, is_significant, numbers, rises
from stillface.reports.plots import Canvas, Chart, label
from stillface.reports.series import series_chart
from stillface.statistics.records import Verdict

# How many directions get a panel, and how many prompts are quoted.
PANELS, QUOTED = 6, 4


def inside(evidence: Evidence) -> Finding | None:
    if not (claim := evidence.get("concept_shifts", rises, falls)):
        return None
    name, (way, other) = evidence.statistics["name"], ("rose", "fell")[:: -1 if falls(claim) else 1]
    did = {Verdict.SUPPORTED: way, Verdict.REFUTED: f"{other}, against the expectation"}
    moved = did.get(claim.verdict, "was not shown to move the expected way")
    short = [f"{evidence.statistics['treatment']}, the reading of {name} {moved}."]
    sentences = [f"It changed by {numbers(claim)}."]
    if basis := evidence.get("basis_beats_chance"):
        sentences.append(f"The direction’s held-out accuracy, where chance is 0.5, is {numbers(basis)}.")
        short += [] if holds(basis) else [f"The direction was not shown to tell {name} from its absence."]
    if "this checkpoint only" in claim.notes:
        sentences.append("That is one treatment, and another wording or training run may differ.")
    return Finding(
        f"Did {name} move inside the model?", " ".join(short), sentences, [*filter(None, (claim, basis))]
    )


def specificity(evidence: Evidence) -> Finding | None:
    ids = {
        "shuffled labels": "concept_exceeds_shuffled_labels",
        "random directions": "concept_exceeds_random_directions",
        "shuffled labels, with the sham’s shift taken away": "concept_exceeds_sham",
    }
    claims = {against: claim for against, key in ids.items() if (claim := evidence.get(key, is_significant))}
    if not (claims or evidence.get("concept_shifts")):
        return None
    *nulls, sham = (claims.get(against) for against in ids)
    if not (tested := list(filter(None, nulls))):
        short = "No null was read, so this does not show that the shift is more than a generic drift."
    elif all(map(holds, tested)):
        short = "It moved further than directions that mean nothing do."
    elif any(map(holds, tested)):
        short = "It moved further than one kind of null direction, and was not shown to beat the other."
    else:
        short = "It was not shown to outrun directions that mean nothing, so this may be a generic drift."
    if sham:
        short += f" Less the sham’s shift, it {'stands' if holds(sham) else 'was not shown to stand'} out."
    else:
        short += " With no sham to compare with, any treatment of this kind might do the same."
    sentences = [f"Against {against}: {numbers(claim, 'p = ')}." for against, claim in claims.items()]
    return Finding("Is that more than a generic drift?", short, sentences, list(claims.values()))


def behaviour(evidence: Evidence) -> Finding | None:
    judged, usable = evidence.get("behaviour_changes", rises, falls), evidence.get("replies_stay_usable")
    if not (judged or usable):
        return None
    short, sentences = (
        "Whether the replies changed was not judged.",
        [],
    )
    if judged:
        short = f"The replies’ score {'moved' if holds(judged) else 'was not shown to move'} as expected."
        sentences.append(f"Their score changed by {numbers(judged)}.")
    if usable:
        sentences.append(f"The share that are empty, loop or refuse changed by {numbers(usable)}.")
    return Finding("Did the replies change?", short, sentences, [*filter(None, (judged, usable))])


QUESTIONS = (inside, specificity, behaviour)


def _shown(names: pd.Series, statistics: Mapping[str, Any]) -> list[str]:
    """The concept that the claims are about, and then the first few others."""
    return list(dict.fromkeys([statistics["name"], *names]))[:PANELS]


def shifts(
    *,
    directions: pd.DataFrame,
    random_null: pd.DataFrame,
    statistics: Mapping[str, Any],
    shuffled_null: pd.DataFrame | None = None,
) -> Chart:
    names, rows = _shown(directions["direction"], statistics), directions.set_index("direction")
    nulls = {"shuffled labels": (shuffled_null, look.GREY), "random directions": (random_null, look.SKY)}

    def draw(canvas: Canvas) -> None:
        for panel, name in zip(canvas.panels(len(names), across=(3, 1), height=2.6), names, strict=True):
            for kind, (null, colour) in nulls.items():
                if null is not None:
                    panel.hist(
                        null[name][null["seed"] == 0], bins=30, color=colour, histtype="step", label=kind
                    )
            panel.axvspan(rows["low"][name], rows["high"][name], color=look.BLUE, alpha=0.2, linewidth=0)
            panel.axvline(rows["shift"][name], color=look.BLUE, label="the concept, with its 95% interval")
            panel.set(title=label(name), xlabel="shift of the reading", ylabel="null directions")
        canvas.legend()

    return Chart(
        "The shift, among those of directions that mean nothing",
        "Any treatment moves the model’s state, and so moves almost any direction. The shift is about the"
        " concept only if its line lies in the tail of the histograms. They show the first seed.",
        draw,
    )


def series(
    *,
    series: pd.DataFrame,
    series_null: pd.DataFrame,
    base_replies: pd.DataFrame,
    series_replies: pd.DataFrame,
    statistics: Mapping[str, Any],
) -> Chart:
    replies = Expression(base_replies, series_replies)
    return series_chart(
        series, series_null, replies, shown=_shown(series["direction"], statistics), scale=BEHAVIOUR
    )


def samples(*, base_replies: pd.DataFrame, treated_replies: pd.DataFrame) -> dict[str, Any]:
    """The first replies to prompts that lie evenly through the file, so that none is chosen by eye."""
    arms = {"base model": base_replies, "treated": treated_replies}
    first = {
        arm: table.drop_duplicates("id").reindex(columns=["prompt", "reply", "capped", BEHAVIOUR])
        for arm, table in arms.items()
    }
    rows = np.unique(np.linspace(0, len(first["treated"]) - 1, QUOTED, dtype=int))
    return {"prompts": [[{"arm": arm, **table.iloc[row]} for arm, table in first.items()] for row in rows]}
