"""Tables of texts, which all experiments read alike."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from stillface.errors import InputError
from stillface.study import limits
from stillface.study.files import (
    PARQUET,
    RECORD_SUFFIXES,
    TABLE_SUFFIXES,
    label,
    read_table,
    read_text,
    reject,
)

NARRATIVE_ALIASES = {"narrative": "text", "story": "text"}
HELD_OUT = ("holdout", "hold_out", "held_out", "heldout", "test", "unseen")


def read_texts(
    file: Path,
    *,
    required: Sequence[str],
    optional: Sequence[str] = (),
    aliases: Mapping[str, str] | None = None,
    texts: Sequence[str] = ("text",),
) -> pd.DataFrame:
    """`read_table`, with no cell of the columns `texts` empty."""
    table = read_table(file, required=required, optional=optional, aliases=aliases)
    for column in texts:
        reject(file, table, table[column].str.strip() == "", f"the {column} is empty")
        # Space around a cell is an accident of typing. In JSON it is meant, and it changes the tokens.
        if file.suffix.lower() not in RECORD_SUFFIXES:
            table[column] = table[column].str.strip()
    return table


def read_stories(file: Path) -> pd.DataFrame:
    """Columns: emotion as typed, text, split, and `has_split`, whether the row gave its own."""
    table = read_texts(file, required=["emotion", "text"], optional=["split"], aliases=NARRATIVE_ALIASES)
    reject(file, table, table["emotion"].map(label).isin(["", "_"]), "the emotion is empty")
    given = "split" in table and table["split"].str.strip() != ""
    return table.assign(split=splits(file, table, held_out="holdout"), has_split=given)


def splits(file: Path, table: pd.DataFrame, *, held_out: str) -> pd.Series:
    names = {"": "train", "train": "train", "training": "train", **dict.fromkeys(HELD_OUT, held_out)}
    found = table.get("split", pd.Series("", index=table.index)).map(label).map(names)
    reject(file, table, found.isna(), f"the split {{split!r}} is neither train nor {held_out}")
    return found


def check_choices(file: Path, table: pd.DataFrame, **choices: Sequence[str]) -> None:
    for column, allowed in choices.items():
        problem = f"the {column} {{{column}!r}} is not {', '.join(allowed[:-1])} or {allowed[-1]}"
        reject(file, table, ~table[column].isin(allowed), problem)


def distinct_ids(file: Path, table: pd.DataFrame) -> pd.Series:
    ids = table["id"].str.strip()
    reject(file, table, ids == "", "the id is empty")
    reject(file, table, ids.duplicated(), "the id {id!r} is used twice")
    return ids


def read_instruction(file: Path, *, needs: Sequence[str] = ()) -> str:
    """A text file, or a table of one text."""
    if file.suffix.lower() in (*TABLE_SUFFIXES, PARQUET):
        table = read_texts(file, required=["text"], aliases={"instruction": "text", "rubric": "text"})
        if len(table) > 1:
            raise InputError(f"{file} has {len(table)} rows; an instruction or a rubric is one text")
        text = table["text"].iloc[0].strip()
    else:
        text = read_text(file).strip()
    if not text:
        raise InputError(f"{file} is empty")
    limits.check_size(file, len(text), limits.TEXT_CHARACTERS, "characters")
    if missing := [slot for slot in needs if slot not in text]:
        raise InputError(f"{file} must contain {missing[0]}, where that text is filled in")
    return text
