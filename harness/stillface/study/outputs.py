"""Writing files and tables for the user. A spreadsheet shows each text as text, and runs none of it."""

import io
import json
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from stillface.errors import InputError
from stillface.study.files import JSON_SUFFIXES, TABLE_SUFFIXES, as_text, reject

# What a spreadsheet would run. Some skip blanks before they look, and some take the full-width signs.
FORMULA_START = r"[\t\r\n]|\s*[-=+@－＝＋＠]"
# A signed number is harmless, and a user's column of them must stay one.
FORMULA = re.compile(r"(?![+-]?[\d.,]+([eE][+-]?\d+)?%?\Z)" + f"({FORMULA_START})")
# Excel cuts a longer text, and rounds a whole number of more than 15 digits.
CELL_CHARACTERS = 32_767
EXACT_NUMBERS = 10**15


def check_writable(file: Path, table: pd.DataFrame, *, sources: Sequence[Path]) -> None:
    """Found out before the work, not after it. `table` is what was read from the first of the `sources`."""
    if file.suffix.lower() not in TABLE_SUFFIXES:
        raise InputError(f"cannot write {file}: its name must end in one of {', '.join(TABLE_SUFFIXES)}")
    if file.is_dir() or not os.access(file.parent, os.W_OK):
        raise InputError(f"cannot write {file}: it is a folder, or its folder is missing or read-only")
    for source in sources:
        if file.exists() and source.exists() and file.samefile(source):
            raise InputError(f"--out is the input file, {source}; name another")
    if file.suffix.lower() == ".xlsx":
        cut = table.map(lambda cell: len(as_text(cell)) > CELL_CHARACTERS).any(axis=1)
        reject(sources[0], table, cut, f"a workbook cuts a cell at {CELL_CHARACTERS:,} characters; write CSV")


def set_aside(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Make room for new columns. Those already there are often the labels to compare with."""
    for column in table.columns.intersection(list(names)):
        kept = f"{column}_before"
        while kept in table:
            kept += "_before"
        table = table.rename(columns={column: kept})
    return table


def write_file(file: Path, data: bytes) -> None:
    """Whole or not at all."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".draft") as folder:
        draft = Path(folder, file.name)
        draft.write_bytes(data)
        draft.replace(file)


def write_table(file: Path, table: pd.DataFrame) -> None:
    """In the format that the name implies. A failure leaves an earlier file of that name whole."""
    content = _encoded(table, file.suffix.lower())
    try:
        write_file(file.resolve(), content)
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}; the work is kept in the store") from None


def _encoded(table: pd.DataFrame, suffix: str) -> bytes:
    header = list(table.columns)
    rows = table.astype(object).where(table.notna(), None).to_numpy().tolist()
    if suffix in JSON_SUFFIXES:
        lines = [json.dumps(dict(zip(header, row, strict=True)), ensure_ascii=False) for row in rows]
        text = "[\n{}\n]".format(",\n".join(lines)) if suffix == ".json" else "\n".join(lines)
        return f"{text}\n".encode()
    if suffix == ".xlsx":
        return _workbook([header, *rows])
    cells = pd.DataFrame([list(map(_not_a_formula, row)) for row in [header, *rows]])
    separator = "\t" if suffix == ".tsv" else ","
    return cells.to_csv(index=False, header=False, sep=separator, lineterminator="\n").encode()


def _not_a_formula(cell: object) -> str:
    # A bare carriage return is not quoted, so it would end the row.
    text = re.sub(r"\r(?!\n)", "\n", as_text(cell))
    return f"'{text}" if isinstance(cell, str) and FORMULA.match(cell) else text


def _workbook(rows: list[list[object]]) -> bytes:
    """Cell by cell, since xlsxwriter's `write`, which pandas calls, always takes `{=...}` for a formula."""
    from xlsxwriter import Workbook

    content = io.BytesIO()
    with Workbook(content, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            for place, cell in enumerate(row):
                if isinstance(cell, int | float) and abs(cell) < EXACT_NUMBERS:
                    sheet.write(number, place, cell)
                elif text := as_text(cell):
                    sheet.write_string(number, place, text)
    return content.getvalue()
