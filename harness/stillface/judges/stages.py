"""Judging as stages."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import pandas as pd

from stillface.judges.interface import SCALES, Answer, Exchange, Judge, Scale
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
    reply: str = "reply",
    only: pd.Series | None = None,
    scales: Sequence[Scale] = SCALES,
    scoring: int = 1,
) -> pd.DataFrame:
    """The table with `<scale>` and `<scale>_failure` columns. Rows outside `only` get neither."""
    asked = table if only is None else table[only]
    exchanges = [Exchange(*pair) for pair in zip(asked["prompt"], asked[reply], strict=True)]
    columns: dict[str, pd.Series] = {}
    for index, scale in enumerate(scales):
        with work.part(index, len(scales)):
            answers = list(map(answer_or_failure, judge.score(work, exchanges, scale, scoring=scoring)))
        columns[scale] = pd.Series([answer.value for answer in answers], index=asked.index, dtype=float)
        failures = pd.Series([answer.failure for answer in answers], index=asked.index, dtype="string")
        columns[f"{scale}_failure"] = failures
        work.facts.setdefault("judge_failures", {})[scale] = {
            str(reason): int(count) for reason, count in failures.value_counts().items()
        }
    return table.assign(**columns)


@staged(version=1)
def judge_table(work: Work, *, judge: Judge, table: pd.DataFrame, scales: list[Scale]) -> Result:
    return Result(with_scores(work, judge, table, scales=scales))


@staged(version=1)
def judge_anchors(work: Work, *, judge: Judge, anchors: pd.DataFrame) -> Result:
    """Each anchor's score on its own scale, and whether it beats, or trails, all of the opposite level."""
    tables = []
    for scale in SCALES:
        scored = with_scores(work, judge, anchors[anchors["scale"] == scale], scales=[scale])
        score, high = scored[scale], scored["level"] == "high"
        in_order = np.where(high, score > score[~high].max(), score < score[high].min())
        tables.append(scored[anchors.columns].assign(score=score, in_order=in_order))
    return Result(pd.concat(tables))
