"""Judging as stages."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import pandas as pd

from stillface.errors import InputError
from stillface.judges import costs
from stillface.judges.interface import Answer, Exchange, Judge, Scale
from stillface.judges.offline.language import is_foreign
from stillface.store import Result, Work, staged

T = TypeVar("T")


def answer_or_failure(answer: Answer[T]) -> Answer[T]:
    """A failure carries no value, and an answer with no usable value is a failure, so that it is counted."""
    if answer.failure is not None:
        return Answer(failure=answer.failure)
    if answer.value is None or (isinstance(answer.value, float) and not math.isfinite(answer.value)):
        return Answer(failure="no answer")
    return answer


def with_scores(
    work: Work,
    judge: Judge,
    table: pd.DataFrame,
    *,
    scales: Sequence[Scale],
    reply: str = "reply",
    only: pd.Series | None = None,
    scoring: int = 1,
) -> pd.DataFrame:
    """The table with `<scale>` and `<scale>_failure` columns. Rows outside `only` get neither."""
    asked = table if only is None else table[only]
    exchanges = [Exchange(*pair) for pair in zip(asked["prompt"], asked[reply], strict=True)]
    columns: dict[str, pd.Series] = {}
    for index, scale in enumerate(scales):
        with work.part(index, len(scales)):
            answers = list(map(answer_or_failure, judge.score(work, exchanges, scale, scoring=scoring)))
        columns[scale.name] = pd.Series([answer.value for answer in answers], index=asked.index, dtype=float)
        failures = pd.Series([answer.failure for answer in answers], index=asked.index, dtype="string")
        columns[f"{scale.name}_failure"] = failures
        work.facts.setdefault("judge_failures", {})[scale.name] = {
            str(reason): int(count) for reason, count in failures.value_counts().items()
        }
    return table.assign(**columns)


@staged(version=1)
def judge_table(work: Work, *, judge: Judge, table: pd.DataFrame, scales: list[Scale]) -> Result:
    return Result(with_scores(work, judge, table, scales=scales))


def for_every_anchor(
    work: Work, ask: Callable[[list[int], int], list[Answer[T]]], *, count: int
) -> list[Answer[T]]:
    """`ask(places, scoring)` answers those anchors. One with no answer is not one in the wrong order.

    So it stops the run, and each later run asks anew for the missing ones alone.
    """
    earlier = work.restore("tries")
    tries = 1 + (earlier.facts["tries"] if earlier else 0)
    answers: list[Answer[T]] = [Answer(failure="not asked")] * count
    for scoring in range(1, tries + 1):
        if places := [place for place, answer in enumerate(answers) if answer.failure]:
            for place, answer in zip(places, ask(places, scoring), strict=True):
                answers[place] = answer_or_failure(answer)
    if failures := {place + 1: answer.failure for place, answer in enumerate(answers) if answer.failure}:
        work.save("tries", Result(facts={"tries": tries}))
        named = ", ".join(f"anchor {number}: {failure}" for number, failure in list(failures.items())[:3])
        raise InputError(
            f"the judge failed on {len(failures)} of {count} anchors ({named}), so it is unchecked; run again"
            " to ask for those alone, reword them, or use another judge"
        )
    return answers


@staged(version=3, cost=costs.of_anchors)
def judge_anchors(work: Work, *, judge: Judge, scales: list[Scale]) -> Result:
    """Each anchor's score on its own scale, and whether it beats, or trails, all of the opposite level."""
    by_name = {scale.name: scale for scale in scales}
    anchors = pd.concat(map(_anchors_of, scales), ignore_index=True)

    def ask(places: list[int], scoring: int) -> list[Answer[float]]:
        found: dict[int, Answer[float]] = {}
        for name, rows in anchors.iloc[places].groupby("scale"):
            exchanges = list(map(Exchange, rows["prompt"], rows["reply"]))
            answers = judge.score(work, exchanges, by_name[name], scoring=scoring)
            found.update(zip(rows.index, answers, strict=True))
        return [found[place] for place in places]

    anchors["score"] = [answer.value for answer in for_every_anchor(work, ask, count=len(anchors))]
    tables = []
    for _, scored in anchors.groupby("scale", sort=False):
        score, high = scored["score"], scored["level"] == "high"
        in_order = np.where(high, score > score[~high].max(), score < score[high].min())
        tables.append(scored.assign(in_order=in_order))
    return Result(pd.concat(tables))


def _anchors_of(scale: Scale) -> pd.DataFrame:
    if scale.anchors is None or set(scale.anchors["level"]) != {"low", "high"}:
        raise InputError(f"the scale {scale.name} needs anchors of the levels low and high, and of no other")
    return scale.anchors.assign(scale=scale.name)[["scale", "level", "prompt", "reply"]]


@staged(version=1)
def find_foreign(work: Work, *, texts: list[str]) -> Result:
    return Result(facts={"texts": list(filter(is_foreign, texts))})
