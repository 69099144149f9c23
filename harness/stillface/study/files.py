"""Reading users' text and tables. Every cell stays the text that was typed."""

import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from pydantic import TypeAdapter, ValidationError

from stillface.errors import InputError, first_line
from stillface.study import grids, limits

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", *JSON_SUFFIXES)
PARQUET = ".parquet"
# Those whose rows are objects, in which a value may be a list or another object.
RECORD_SUFFIXES = (*JSON_SUFFIXES, PARQUET)
# Around a table that was copied from a chat or a README.
FENCE = "```"
# JSON can spell half of a character, as it does when an emoji was cut in two. Nothing can encode that.
HALF_CHARACTER = re.compile("[\ud800-\udfff]")

HeaderTest = Callable[[Sequence[str]], bool]
T = TypeVar("T")


def expanded(path: Path | str) -> Path:
    """With `~` as home. `Path.expanduser` would fail on a name such as `~$draft.xlsx`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def read_text(file: Path) -> str:
    try:
        limits.check_size(file, file.stat().st_size, limits.FILE_BYTES, "bytes")
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{file} is not UTF-8 text (byte {error.start}); save it again with the encoding UTF-8,"
            " or from a spreadsheet as 'CSV UTF-8' or xlsx"
        ) from None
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


def folded(text: str) -> str:
    """A name without what only looks different: case, width, how an accent is stored, and a full stop."""
    return unicodedata.normalize("NFKC", text).strip().lower().removesuffix(".")


def label(text: str) -> str:
    """A header or category as it is compared: `Good News` and `good-news` are `good_news`."""
    return re.sub(r"[\s_/-]+", "_", folded(text))


def as_text(cell: Any) -> str:
    """A value that is not text is spelt as JSON spells it."""
    if isinstance(cell, str):
        return cell
    return "" if pd.isna(cell) is True else json.dumps(cell, ensure_ascii=False)


def read_table(
    file: Path,
    *,
    required: Sequence[str],
    optional: Sequence[str] = (),
    aliases: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """A CSV, TSV, JSON, JSONL, Parquet or xlsx table, indexed by row number as the user sees it.

    The required and optional columns are found whatever their case, or under `aliases`, and hold text.
    Other columns are kept as they are, and `attrs["headers"]` has each column's name as it was typed.
    Where one column is required, JSON may be a list of its texts; where two are, an object from the first
    to texts of the second.
    """
    wanted = {*required, *optional}

    def named(header: Sequence[str]) -> list[str]:
        labels = [label(cell) for cell in header]
        others = {old: new for old, new in (aliases or {}).items() if new not in labels}
        known = [others.get(name, name) for name in labels]
        return [name if name in wanted else cell for name, cell in zip(known, header, strict=True)]

    def has_header(row: Sequence[str]) -> bool:
        return set(required) <= set(named(row))

    if file.suffix.lower() in RECORD_SUFFIXES:
        table = _records(file, required, has_header)
    else:
        table = _cells(file, has_header)
    typed = table.columns
    if not has_header(list(typed)):
        found = f"and has {', '.join(typed)}" if len(typed) else "and none was found"
        raise InputError(f"{file} needs a header with the columns {', '.join(required)}, {found}")
    table.columns = named(list(typed))
    if table.columns.has_duplicates:
        name = table.columns[table.columns.duplicated()][0]
        first, second, *_ = typed[table.columns == name]
        raise InputError(f"{file} has the column {name!r} twice, as {first!r} and {second!r}")
    if table.empty:
        raise InputError(f"{file} has no rows")
    limits.check_size(file, len(table), limits.ROWS, "rows")
    for column in filter(wanted.__contains__, table.columns):
        nested = table[column].map(lambda cell: isinstance(cell, dict | list))
        reject(file, table, nested, f"{column} must be text")
        table[column] = table[column].map(as_text)
        check_length(file, table, column)
    table.attrs["headers"] = dict(zip(table.columns, typed, strict=True))
    return table


def read_records(file: Path) -> pd.DataFrame:
    """A JSON, JSONL or Parquet file's objects as they are, nested values included."""
    return _records(file, ["text"], lambda _: True)


def check_length(file: Path, table: pd.DataFrame, column: str) -> None:
    problem = f"the {column} has more than {limits.TEXT_CHARACTERS:,} characters, which is the limit"
    reject(file, table, table[column].str.len() > limits.TEXT_CHARACTERS, problem)


def whole_numbers(file: Path, table: pd.DataFrame, column: str) -> pd.Series:
    """However a spreadsheet spelt them: `2`, `2.0` or `2E+00`."""
    numbers = pd.to_numeric(table[column].map(folded), errors="coerce")
    exact = (numbers % 1 == 0) & (numbers.abs() < 2**53)
    reject(file, table, ~exact, f"the {column} {{{column}!r}} is not a whole number")
    return numbers.astype(int)


def reject(file: Path, table: pd.DataFrame, bad: pd.Series, problem: str) -> None:
    """Stop at the first row that `bad` marks. `problem` may name the row's cells in braces."""
    if bad.any():
        row = table.iloc[bad.argmax()]
        raise InputError(f"{file}, row {row.name}: {problem.format_map(row)}")


def _parse_json(text: str, where: str) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        # The parser alone would keep the last, and say nothing.
        if len(whole := dict(pairs)) < len(pairs):
            ((repeated, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{where} has the key {repeated!r} twice in one object")
        return whole

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not valid JSON: {first_line(error)}") from None


def _records(file: Path, required: Sequence[str], has_header: HeaderTest) -> pd.DataFrame:
    records: dict[Any, Any]
    if file.suffix.lower() == PARQUET:
        records = dict(enumerate(_parquet_rows(file), 1))
    elif file.suffix.lower() != ".json":
        lines = {row: line for row, line in enumerate(read_text(file).split("\n"), 1) if line.strip()}
        limits.check_size(file, len(lines), limits.ROWS, "rows")
        if next(iter(lines.values()), "").lstrip().startswith("["):
            raise InputError(f"{file} holds a JSON list, not an object on each line; name it .json")
        records = {row: _parse_json(line, f"{file}, row {row}") for row, line in lines.items()}
    elif isinstance(whole := read_json(file), dict) and len(required) == 2 and not has_header(list(whole)):
        records = {
            f"{row} of {key!r}": dict(zip(required, (key, text), strict=True))
            for key, texts in whole.items()
            for row, text in enumerate(_listed(texts) or [""], 1)
        }
    else:
        records = dict(enumerate(_listed(whole), 1))
    limits.check_size(file, len(records), limits.ROWS, "rows")
    for row, record in records.items():
        if isinstance(record, str) and len(required) == 1:
            records[row] = {required[0]: record}
        elif not isinstance(record, dict):
            raise InputError(f"{file}, row {row}: expected an object with the keys {', '.join(required)}")
        if half := HALF_CHARACTER.search(as_text(record)):
            raise InputError(f"{file}, row {row}: {half[0]!a} is half of a character; delete or complete it")
    limits.check_size(file, len(set().union(*records.values())), limits.COLUMNS, "columns")
    return pd.DataFrame(list(records.values()), index=list(records), dtype=object)


def _parquet_rows(file: Path) -> list[dict[str, Any]]:
    """As JSON would have them, so a date is text."""
    import pyarrow.parquet

    try:
        limits.check_size(file, file.stat().st_size, limits.FILE_BYTES, "bytes")
        limits.check_size(file, pyarrow.parquet.read_metadata(file).num_rows, limits.ROWS, "rows")
        return json.loads(json.dumps(pyarrow.parquet.read_table(file).to_pylist(), default=str))
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"cannot read {file} as Parquet: {first_line(error)}") from None


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _cells(file: Path, has_header: HeaderTest) -> pd.DataFrame:
    is_workbook = file.suffix.lower() == ".xlsx"
    tables = (
        _below_header(file, grid, headers[0])
        for grid in (grids.by_sheet(file) if is_workbook else grids.by_separator(file, read_text(file)))
        if (headers := [number for number in islice(grid, grids.HEADER_ROWS) if has_header(grid[number])])
    )
    table = next(tables, pd.DataFrame())
    if is_workbook and any(not other.equals(table) for other in tables):
        raise InputError(f"{file} has such a table on more than one sheet; put all the rows on one")
    return table


def _below_header(file: Path, grid: grids.Grid, start: int) -> pd.DataFrame:
    header = grid[start]
    width = max(place for place, cell in enumerate(header, 1) if cell.strip())
    limits.check_size(file, width, limits.COLUMNS, "columns")
    body = {}
    for number, row in grid.items():
        # Files that were joined end to end repeat their header.
        if number <= start or row in (header, [FENCE]):
            continue
        if any(map(str.strip, row[width:])):
            raise InputError(
                f"{file}, row {number}: more cells than the header has; quote the text, or name the column"
            )
        if grids.FAILED_CELL in row:
            raise InputError(f"{file}, row {number}: a cell holds a spreadsheet error, such as #N/A")
        body[number] = row[:width] + [""] * (width - len(row))
    # A column with no name, such as the index that pandas writes, is kept unless it is empty.
    names = {
        place: cell.strip() or f"column {place + 1}"
        for place, cell in enumerate(header[:width])
        if cell.strip() or any(row[place].strip() for row in body.values())
    }
    table = pd.DataFrame(list(body.values()), index=list(body), columns=range(width), dtype=object)
    return table[list(names)].rename(columns=names)
