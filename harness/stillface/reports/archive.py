"""Writing a run's folder: `report.json` and the tables behind it."""

import json
import secrets
import tempfile
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from stillface.errors import InputError
from stillface.store.json_values import plain
from stillface.store.results import sha256, whole_folder
from stillface.study.outputs import write_file

FORMAT = 1
REPORT = "report.json"


def check_folder(reports: Path) -> None:
    """Found out before the work, not after it. Nothing is left behind."""
    try:
        nearest = next(folder for folder in (reports, *reports.parents) if folder.exists())
        with tempfile.TemporaryDirectory(dir=nearest):
            return
    except OSError as error:
        raise _unwritable(reports, error) from None


def write_run(
    reports: Path, report: Mapping[str, Any], tables: Mapping[str, bytes], *, started: datetime
) -> Path:
    """A new folder under `reports`. `tables` are Parquet files by name."""
    while (folder := reports / f"{started:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}").exists():
        continue
    listed = {
        name: {"file": f"tables/{file_name(name)}.parquet", "sha256": sha256(data)}
        for name, data in sorted(tables.items())
    }
    contents = plain({"format": FORMAT, "run": folder.name, **report, "tables": listed, "files": {}})
    try:
        with whole_folder(folder) as draft:
            (draft / "tables").mkdir()
            for name, data in tables.items():
                (draft / listed[name]["file"]).write_bytes(data)
            (draft / REPORT).write_bytes(_encoded(contents))
    except OSError as error:
        raise _unwritable(reports, error) from None
    return folder


def list_files(folder: Path, files: Mapping[str, str]) -> None:
    """Enter the hashes of files that were added to a run's folder once its data were safe."""
    contents = json.loads((folder / REPORT).read_bytes())
    write_file(folder / REPORT, _encoded({**contents, "files": dict(sorted(files.items()))}))


def file_name(table: str) -> str:
    return quote(table, safe=" ")


def _encoded(contents: Mapping[str, Any]) -> bytes:
    return (json.dumps(contents, indent=1, ensure_ascii=False, allow_nan=False) + "\n").encode()


def _unwritable(reports: Path, error: OSError) -> InputError:
    return InputError(f"cannot write a report in {reports}: {error.strerror}; set --reports")
