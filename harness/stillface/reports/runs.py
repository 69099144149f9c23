"""Reading an archived run."""

from pathlib import Path
from typing import Any

import pandas as pd

from stillface import suite
from stillface.errors import InputError
from stillface.reports.archive import FORMAT, REPORT
from stillface.store.results import file_hash
from stillface.study.files import read_json
from stillface.study.loading import recorded_study
from stillface.study.schema import Study


def inside(folder: Path, name: str) -> Path | None:
    """A report is someone else's text, so it may name only files of its own folder."""
    if "\0" in name or Path(name).anchor or ".." in Path(name).parts:
        return None
    return folder / name


class ArchivedRun:
    def __init__(self, folder: Path) -> None:
        self.file = folder if folder.suffix == ".json" and not folder.is_dir() else folder / REPORT
        self.folder = self.file.parent
        self.report: dict[str, Any] = read_json(self.file)
        if not isinstance(self.report, dict) or self.report.get("format") != FORMAT:
            raise InputError(
                f"{folder} is not a report of format {FORMAT}; a later one needs a later stillface"
            )

    def table(self, name: str) -> pd.DataFrame:
        if not (listed := self.report["tables"].get(name)):
            raise InputError(f"{self.folder} has no table {name}")
        file = self.folder / listed["file"]
        if not file.is_file() or file_hash(file) != listed["sha256"]:
            raise InputError(f"{file} is missing, or is not the table that the report lists")
        return pd.read_parquet(file)

    def study(self, *, root: Path | None = None) -> Study:
        """Its paths are taken from `root`, or else from the suite at hand."""
        fields = {name: value for name, value in self.report["study"].items() if name != "sha256"}
        return recorded_study(fields, root=root or suite.locate(Path.cwd()))
