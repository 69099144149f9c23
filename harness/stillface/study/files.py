"""Reading users' text and tables. Every cell stays the text that was typed."""

import csv
import io
import json
import os
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from stillface.errors import InputError

SEPARATORS = ",\t;|"
# How far down a header may sit, under a title and blank rows.
HEADER_ROWS = 20
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", *JSON_SUFFIXES)
# What a spreadsheet would run. A signed number is harmless.
FORMULA = re.compile(r"(?![+-]?[\d.]+\Z)[=+\-@\t\r]")
XLSX_TEXT = {"strings_to_formulas": False, "strings_to_urls": False}

Rows = list[list[str]]


def read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 (byte {error.start}); save it again as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None


def read_json(file: Path) -> Any:
    return _parse_json(read_text(file), str(file))


def label(text: str) -> str:
    """A header or category as it is compared: `Good News` and `good-news` are `good_news`."""
    return re.sub(r"[\s_/-]+", "_", text.strip().lower())


def read_table(
    file: Path,
    *,
    required: Sequence[str],
    optional: Sequence[str] = (),
    aliases: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """A CSV, TSV, JSON, JSONL or xlsx table, indexed by row number as the user sees it.

    The required and optional columns are found whatever their case, or under `aliases`, and hold text.
    Other columns are kept as they are.
    """
    wanted = {*required, *optional}

    def named(header: Sequence[str]) -> list[str]:
        labels = [label(cell) for cell in header]
        others = {old: new for old, new in (aliases or {}).items() if new not in labels}
        known = [others.get(name, name) for name in labels]
        return [name if name in wanted else cell for name, cell in zip(known, header, strict=True)]

    def has_header(row: Sequence[str]) -> bool:
        return set(required) <= set(named(row))

    if file.suffix.lower() in JSON_SUFFIXES:
        table = _records(file)
    else:
        found = (
            _below_header(file, rows, start)
            for rows in _grids(file)
            for start, row in enumerate(rows[:HEADER_ROWS])
            if has_header(row)
        )
        table = next(found, pd.DataFrame())
    if not has_header(list(table.columns)):
        raise InputError(f"{file} needs a header with the columns {', '.join(required)}")
    table.columns = named(list(table.columns))
    if table.columns.has_duplicates:
        raise InputError(f"{file} has the column {table.columns[table.columns.duplicated()][0]!r} twice")
    if table.empty:
        raise InputError(f"{file} has no rows")
    for column in wanted & set(table.columns):
        nested = table[column].map(lambda cell: isinstance(cell, dict | list))
        reject(file, table, nested, f"{column} must be text")
        table[column] = table[column].map(lambda cell: "" if pd.isna(cell) else str(cell))
    return table


def check_writable(file: Path) -> None:
    """Found out before the work, not after it."""
    if file.suffix.lower() not in TABLE_SUFFIXES:
        raise InputError(f"cannot write {file}: its name must end in one of {', '.join(TABLE_SUFFIXES)}")
    if file.is_dir() or not os.access(file.parent, os.W_OK):
        raise InputError(f"cannot write {file}: it is a folder, or its folder is missing or read-only")


def write_table(file: Path, table: pd.DataFrame) -> None:
    """In the format that the name implies. A spreadsheet shows each text as text, and runs none of it."""
    suffix = file.suffix.lower()
    if suffix in JSON_SUFFIXES:
        records = table.astype(object).where(table.notna(), None).to_dict("records")
        lines = [json.dumps(record, ensure_ascii=False) for record in records]
        text = "[\n{}\n]".format(",\n".join(lines)) if suffix == ".json" else "\n".join(lines)
        file.write_text(text + "\n", encoding="utf-8")
    elif suffix == ".xlsx":
        table.to_excel(file, index=False, engine="xlsxwriter", engine_kwargs={"options": XLSX_TEXT})
    else:
        safe = table.map(_not_a_formula).rename(columns=_not_a_formula)
        safe.to_csv(file, index=False, sep="\t" if suffix == ".tsv" else ",", lineterminator="\n")


def _not_a_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def reject(file: Path, table: pd.DataFrame, bad: pd.Series, problem: str) -> None:
    """Stop at the first row that `bad` marks. `problem` may name the row's cells in braces."""
    if bad.any():
        row = bad.idxmax()
        raise InputError(f"{file}, row {row}: {problem.format_map(table.loc[row])}")


def _parse_json(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{where} is not valid JSON: {error}") from None


def _records(file: Path) -> pd.DataFrame:
    if file.suffix.lower() == ".json":
        listed = read_json(file)
        records = dict(enumerate(listed, 1)) if isinstance(listed, list) else {1: None}
    else:
        lines = enumerate(read_text(file).split("\n"), 1)
        records = {row: _parse_json(line, f"{file}, row {row}") for row, line in lines if line.strip()}
    if not all(isinstance(record, dict) for record in records.values()):
        raise InputError(f"{file} must hold a list of objects, one for each row")
    return pd.DataFrame(list(records.values()), index=list(records), dtype=object)


def _grids(file: Path) -> Iterator[Rows]:
    """Each way to read the file as rows of cells: by sheet, or by separator."""
    if file.suffix.lower() == ".xlsx":
        try:
            sheets = pd.read_excel(
                file, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl"
            )
        except (OSError, KeyError, zipfile.BadZipFile) as error:
            raise InputError(f"cannot read {file} as a workbook: {error}") from None
        yield from (sheet.to_numpy().tolist() for sheet in sheets.values())
        return
    text = read_text(file)
    # The separator that splits the top of the file most is tried first: a one-column header fits any.
    top = text.lstrip().partition("\n")[0]
    broken = None
    for separator in sorted(SEPARATORS, key=top.count, reverse=True):
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
        rows: Rows = []
        try:
            rows.extend(reader)
        except csv.Error as error:
            broken = broken or f"{file}, row {len(rows) + 1}: a quotation mark is out of place ({error})"
        else:
            yield rows
    if broken:
        raise InputError(broken)


def _below_header(file: Path, rows: Rows, start: int) -> pd.DataFrame:
    header = {place: cell.strip() for place, cell in enumerate(rows[start]) if cell.strip()}
    body = {}
    for number, row in enumerate(rows[start + 1 :], start + 2):
        if any(cell.strip() for cell in row[max(header) + 1 :]):
            raise InputError(f"{file}, row {number}: more cells than the header has; quote the text")
        if any(cell.strip() for cell in row):
            body[number] = [row[place] if place < len(row) else "" for place in header]
    return pd.DataFrame(list(body.values()), index=list(body), columns=list(header.values()), dtype=object)
