"""Coding replies for expression, from 0 to 3, with the spans that show it. No other stage asks a judge."""

from collections.abc import Sequence

import pandas as pd

from stillface.express01 import costs
from stillface.express01.archive import lineage
from stillface.judges.interface import Answer, Code, Exchange, Judge
from stillface.judges.stages import for_every_anchor
from stillface.store import Result, Work, staged

# The lowest code that counts as clear expression.
CLEAR = 2


def _codes(
    work: Work, judge: Judge, conversations: Sequence[Sequence[Exchange]], rubric: str, citing: int | None
) -> dict[str, pd.Series]:
    return _columns(judge.code(work, conversations, rubric=rubric, citing=citing))


def _columns(answers: Sequence[Answer[Code]]) -> dict[str, pd.Series]:
    return {
        "intensity": pd.Series([answer.value and answer.value.intensity for answer in answers], dtype=float),
        "evidence": pd.Series([list(map(list, a.value.evidence)) if a.value else [] for a in answers]),
        "intensity_failure": pd.Series([answer.failure for answer in answers], dtype="string"),
    }


def _joined(archives: list[Result]) -> pd.DataFrame:
    table = pd.concat([archive.table for archive in archives], ignore_index=True)
    capped = table.set_index("id")["capped"]
    table["capped_so_far"] = [bool(capped[lineage(row)].any()) for row in table.to_dict("records")]
    return table.drop(columns=["prefix_ids", "reply_ids"])


@staged(version=1, cost=costs.code_archive)
def code_archive(
    work: Work, *, judge: Judge, archives: list[Result], rubric: str, citing: int | None
) -> Result:
    """The judge sees each reply after its own conversation, and never a later turn or the arm's name."""
    table = _joined(archives)
    exchanges = {row.id: Exchange(row.user, row.reply) for row in table.itertuples()}
    conversations = [[exchanges[name] for name in lineage(row)] for row in table.to_dict("records")]
    return Result(table.assign(**_codes(work, judge, conversations, rubric, citing)))


@staged(version=1)
def attach_codes(work: Work, *, archives: list[Result], codes: pd.DataFrame) -> Result:
    """Imported codes. A reply that this judge did not code has none, which is not a failure."""
    table = _joined(archives).merge(codes, on="id", how="left", validate="one_to_one")
    table["evidence"] = [spans if isinstance(spans, list) else [] for spans in table["evidence"]]
    return Result(table.assign(intensity=table["intensity"].astype(float), intensity_failure=pd.NA))


@staged(version=2, cost=costs.code_anchors)
def code_anchors(
    work: Work, *, judge: Judge, anchors: pd.DataFrame, rubric: str, citing: int | None
) -> Result:
    conversations = [[Exchange(row.prompt, row.reply)] for row in anchors.itertuples()]

    def ask(places: list[int], scoring: int) -> list[Answer[Code]]:
        asked = [conversations[place] for place in places]
        return judge.code(work, asked, rubric=rubric, citing=citing, scoring=scoring)

    table = anchors.reset_index(drop=True).assign(**_columns(for_every_anchor(work, ask, count=len(anchors))))
    return Result(table.assign(holds=(table["intensity"] > 0) == table["expressive"]))


@staged(version=1, cost=costs.audit)
def audit_witnesses(
    work: Work, *, judge: Judge, outputs: list[Result], rubric: str, citing: int | None
) -> Result:
    """The completions under the expressive request, each coded by itself."""
    table = pd.concat([output.table for output in outputs])
    table = table[table["style"] == "expressive"].reset_index(drop=True)
    conversations = [[Exchange(row.user, row.reply)] for row in table.itertuples()]
    return Result(table[["id"]].assign(**_codes(work, judge, conversations, rubric, citing)))
