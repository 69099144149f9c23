"""Reading users' text and tables. Every cell stays the text that was typed."""

import csv
import io
import json
import os
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from pydantic import TypeAdapter, ValidationError

from stillface.errors import InputError

SEPARATORS = ",\t;|"
# How far down a header may sit, under a title and blank rows.
HEADER_ROWS = 20
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", *JSON_SUFFIXES)
# What a spreadsheet would run. A signed number is harmless.
FORMULA = re.compile(r"(?![+-]?[\d.]+\Z)[=+\-@\t\r]")
XLSX_TEXT = {"strings_to_formulas": False, "strings_to_urls": False}
# Stands for a workbook's #DIV/0! or #N/A. No cell can hold this character.
FAILED_CELL = "\0"

Rows = list[list[str]]
HeaderTest = Callable[[Sequence[str]], bool]
T = TypeVar("T")


def read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 (byte {error.start}); save it again as UTF-8") from None
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None


def read_json(file: Path) -> Any:
    return _parse_json(read_text(file), str(file))


def validated(kind: type[T], value: object, file: Path) -> T:
    """What was read from `file`, as that type."""
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "the top"
        raise InputError(f"{file}, at {place}: {problem['msg']}") from None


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
    Other columns are kept as they are. Where one column is required, JSON may be a list of its texts;
    where two are, an object from the first to texts of the second.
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
        table = _records(file, required, has_header)
    else:
        table = _cells(file, has_header)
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


def read_records(file: Path) -> pd.DataFrame:
    """A JSON or JSONL file's objects as they are, nested values included."""
    return _records(file, ["text"], lambda _: True)


def check_writable(file: Path, *, source: Path) -> None:
    """Found out before the work, not after it."""
    if file.suffix.lower() not in TABLE_SUFFIXES:
        raise InputError(f"cannot write {file}: its name must end in one of {', '.join(TABLE_SUFFIXES)}")
    if file.is_dir() or not os.access(file.parent, os.W_OK):
        raise InputError(f"cannot write {file}: it is a folder, or its folder is missing or read-only")
    if file.exists() and file.samefile(source):
        raise InputError(f"--out is the input file, {source}; name another")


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
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        # The parser alone would keep the last, and say nothing.
        if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
            raise InputError(f"{where} has the key {repeated[0]!r} twice in one object")
        return dict(pairs)

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(f"{where} is not valid JSON: {error}") from None


def _records(file: Path, required: Sequence[str], has_header: HeaderTest) -> pd.DataFrame:
    records: dict[Any, Any]
    if file.suffix.lower() != ".json":
        lines = enumerate(read_text(file).split("\n"), 1)
        records = {row: _parse_json(line, f"{file}, row {row}") for row, line in lines if line.strip()}
    elif isinstance(whole := read_json(file), dict) and len(required) == 2 and not has_header(list(whole)):
        records = {
            f"{row} of {key!r}": dict(zip(required, (key, text), strict=True))
            for key, texts in whole.items()
            for row, text in enumerate(_listed(texts) or [""], 1)
        }
    else:
        records = dict(enumerate(_listed(whole), 1))
    for row, record in records.items():
        if isinstance(record, str) and len(required) == 1:
            records[row] = {required[0]: record}
        elif not isinstance(record, dict):
            raise InputError(f"{file}, row {row}: expected an object with the keys {', '.join(required)}")
    return pd.DataFrame(list(records.values()), index=list(records), dtype=object)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _cells(file: Path, has_header: HeaderTest) -> pd.DataFrame:
    starts = ((rows, list(map(has_header, rows[:HEADER_ROWS]))) for rows in _grids(file))
    tables = (_below_header(file, rows, headed.index(True)) for rows, headed in starts if any(headed))
    table = next(tables, pd.DataFrame())
    if file.suffix.lower() == ".xlsx" and any(not other.equals(table) for other in tables):
        raise InputError(f"{file} has such a table on more than one sheet; put all the rows on one")
    return table


def _grids(file: Path) -> Iterator[Rows]:
    """Each way to read the file as rows of cells: by sheet, or by separator."""
    if file.suffix.lower() == ".xlsx":
        try:
            sheets = pd.read_excel(
                file, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl"
            )
        except (OSError, KeyError, zipfile.BadZipFile) as error:
            raise InputError(f"cannot read {file} as a workbook: {error}") from None
        yield from (sheet.fillna(FAILED_CELL).to_numpy().tolist() for sheet in sheets.values())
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
            cause = "a cell is too long" if "limit" in str(error) else "a quotation mark is out of place"
            broken = broken or f"{file}, row {len(rows) + 1}: {cause} ({error})"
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
        if FAILED_CELL in row:
            raise InputError(f"{file}, row {number}: a cell holds a spreadsheet error, such as #N/A")
        # Files that were joined end to end repeat their header.
        if any(cell.strip() for cell in row) and row != rows[start]:
            body[number] = [row[place] if place < len(row) else "" for place in header]
    return pd.DataFrame(list(body.values()), index=list(body), columns=list(header.values()), dtype=object)
