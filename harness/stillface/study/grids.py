"""Delimited text and workbooks as rows of cells, each cell the text that the user sees."""

import csv
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import datetime, time
from pathlib import Path
from typing import Any

from stillface.errors import InputError, first_line
from stillface.study import limits

SEPARATORS = ",\t;|"
# How many filled rows down a header may sit, under a title and notes.
HEADER_ROWS = 20
# Stands for a workbook's #DIV/0! or #N/A. No cell can hold this character.
FAILED_CELL = "\0"
# What openpyxl lets through from a damaged file. A fault in its XML is a SyntaxError.
DAMAGED = (OSError, LookupError, ValueError, SyntaxError, zipfile.BadZipFile, zlib.error)

# The rows that hold anything, by their number in a spreadsheet.
Grid = dict[int, list[str]]


def by_separator(file: Path, text: str) -> Iterator[Grid]:
    """Each way to split the text, likeliest first. A one-column header fits any separator."""
    top = text.lstrip().partition("\n")[0]
    named = "\t" if file.suffix.lower() == ".tsv" else ","
    broken = None
    for separator in sorted(SEPARATORS, key=lambda each: (top.count(each), each == named), reverse=True):
        # A StringIO would copy the text, at four bytes a character.
        lines = (line[0] for line in re.finditer(r".*\n|.+", text))
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        grid: Grid = {}
        number = 0
        try:
            for number, row in enumerate(reader, 1):
                _add(file, grid, number, row)
        except csv.Error as error:
            cause = "a cell is too long" if "limit" in str(error) else "a quotation mark is out of place"
            broken = broken or f"{file}, row {number + 1}: {cause} ({error})"
        else:
            yield grid
    if broken:
        raise InputError(broken)


def by_sheet(file: Path) -> Iterator[Grid]:
    import openpyxl  # A tenth of a second to import.

    try:
        with zipfile.ZipFile(file) as archive:
            unpacked = sum(part.file_size for part in archive.infolist())
        limits.check_size(file, unpacked, limits.FILE_BYTES, "bytes when unpacked")
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some programs state too few rows, and the rest would be cut.
                grid: Grid = {}
                for number, cells in enumerate(sheet.iter_rows(), 1):
                    _add(file, grid, number, list(_shown(cells)))
                yield grid
    except DAMAGED as error:
        raise InputError(f"cannot read {file} as a workbook: {first_line(error)}") from None


def _add(file: Path, grid: Grid, number: int, row: list[str]) -> None:
    if any(map(str.strip, row)):
        grid[number] = row
        limits.check_size(file, len(grid) - HEADER_ROWS, limits.ROWS, "rows")


def _shown(cells: Iterable[Any]) -> Iterator[str]:
    """A spreadsheet stores `TRUE`, `007` and a date as values, and keeps no more of what was typed."""
    from openpyxl.utils.escape import unescape

    for cell in cells:
        match cell.value:
            case None:
                yield ""
            case str(text):
                yield FAILED_CELL if cell.data_type == "e" else unescape(text).replace("\r\n", "\n")
            case bool(truth):
                yield str(truth).upper()
            case int(number) | float(number) if number % 1 == 0:
                padded = set(cell.number_format) == {"0"}
                yield str(int(number)).zfill(len(cell.number_format) if padded else 0)
            case datetime() as moment if moment.time() == time():
                yield str(moment.date())
            case other:
                yield str(other)
