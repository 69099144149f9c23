"""Tables and claims as CSV, in which a spreadsheet takes no text for a formula."""

import csv
import io
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from stillface.reports.archive import file_name
from stillface.study.outputs import FORMULA_START

# In a run's folder. Committed runs leave it out, since it repeats the tables.
CSV = "csv"
CLAIMS_FILE = f"{CSV}/claims.csv"
FORMULA = f"^({FORMULA_START})"
# It marks a cell as text.
APOSTROPHE = "'"
CLAIM_COLUMNS = (
    *("id", "experiment", "kind", "primary", "verdict", "estimate", "low", "high", "n", "unit", "rule"),
    *("published", "reason", "notes", "known_miss", "hypothesis", "source"),
)


def table_file(name: str) -> str:
    # No table's own file name has brackets in it.
    return f"{CSV}/{file_name(name)}{' (table)' if name.lower() == 'claims' else ''}.csv"


def table_csv(parquet: bytes) -> bytes:
    """By Arrow, which takes a fraction of the time that pandas does."""
    table = pyarrow.parquet.ParquetFile(pa.BufferReader(parquet)).read(use_threads=False)
    cells = pa.table([_cells(column) for column in table.columns], list(map(_inert, table.column_names)))
    output = io.BytesIO()
    pyarrow.csv.write_csv(cells, output)
    return output.getvalue()


def claims_csv(claims: Sequence[Mapping[str, Any]]) -> bytes:
    output = io.StringIO()
    # With the default line end, so that a carriage return inside a cell is quoted.
    writer = csv.writer(output)
    writer.writerow(CLAIM_COLUMNS)
    for claim in claims:
        low, high = claim["interval"] or (None, None)
        row = {**claim, "low": low, "high": high, "notes": "; ".join(claim["notes"])}
        cells = (row.get(column) for column in CLAIM_COLUMNS)
        writer.writerow(_inert(cell) if isinstance(cell, str) else cell for cell in cells)
    return output.getvalue().encode()


def _inert(text: str) -> str:
    return APOSTROPHE + text if re.match(FORMULA, text, re.ASCII) else text


def _cells(column: pa.ChunkedArray) -> Any:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_list(column.type) and _is_number(column.type.value_type):
        numbers = column.cast(pa.list_(pa.string()))
        joined = pc.binary_join_element_wise("[", pc.binary_join(numbers, ", "), "]", "")
        # A list with a gap in it would be lost whole.
        if joined.null_count == column.null_count:
            return joined
    if _is_number(column.type) or pa.types.is_boolean(column.type) or pa.types.is_null(column.type):
        return column
    if column.type not in (pa.string(), pa.large_string()):
        column = pa.array([_text(cell) for cell in column.to_pylist()], pa.string())
    return pc.replace_substring_regex(column, FORMULA, APOSTROPHE + r"\1", max_replacements=1)


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def _text(cell: object) -> str | None:
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return None if cell is None else str(cell)
