"""A run's CSV files against the tables and claims that they repeat."""

import io
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from stillface.replay.differences import table_differences
from stillface.replay.findings import Finding, problem
from stillface.reports import spreadsheets
from stillface.reports.runs import inside


def check_copies(folder: Path, report: Mapping[str, Any]) -> Iterator[Finding]:
    """Cells are compared, and not bytes, since another version of Arrow may spell a number otherwise."""
    makers: dict[str, Callable[[], bytes]] = {
        spreadsheets.table_file(name): partial(_table_csv, file)
        for name, table in report["tables"].items()
        if (file := inside(folder, table["file"])) and file.is_file()
    }
    makers[spreadsheets.CLAIMS_FILE] = partial(spreadsheets.claims_csv, report["claims"])
    for name, make in makers.items():
        if not (folder / name).is_file():
            continue
        try:
            both = (folder / name).read_bytes(), make()
            if both[0] != both[1] and (first := next(table_differences(*map(_cells, both)), None)):
                yield problem(f"{name} is not a copy of what it repeats: {first}")
        except (OSError, ValueError):
            yield problem(f"{name} cannot be compared with what it repeats")


def _table_csv(file: Path) -> bytes:
    return spreadsheets.table_csv(file.read_bytes())


def _cells(data: bytes) -> pd.DataFrame:
    return pd.read_csv(io.BytesIO(data), low_memory=False)
