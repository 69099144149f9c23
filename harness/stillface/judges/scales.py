"""A scale from a user's files."""

from pathlib import Path

import pandas as pd

from stillface.errors import InputError
from stillface.judges.interface import Scale
from stillface.study.files import label, read_table
from stillface.study.texts import check_choices, read_instruction


def read_scale(name: str, rubric: Path, *, low: int = 0, high: int = 5, anchors: Path | None = None) -> Scale:
    """`rubric` has a `{reply}` slot. `anchors` is a table of level, reply and optionally prompt."""
    text = read_instruction(rubric, needs=["{reply}"])
    return Scale(name, text, low, high, read_anchors(anchors, name) if anchors else None)


def read_anchors(file: Path, name: str) -> pd.DataFrame:
    """If the table has a `scale` column, only the rows of this scale."""
    table = read_table(file, required=["level", "reply"], optional=["prompt", "scale"])
    table = table.assign(level=table["level"].map(label), prompt=table.get("prompt", ""))
    check_choices(file, table, level=["low", "high"])
    if "scale" in table:
        table = table[table["scale"].map(label) == label(name)]
    if table["level"].nunique() < 2:
        raise InputError(f"{file} needs both low and high anchors for {name}")
    return table[["prompt", "reply", "level"]]
