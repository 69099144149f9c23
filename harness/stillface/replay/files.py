"""A run's files against the hashes in its report."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from stillface.replay.findings import Finding, note, problem
from stillface.reports.archive import REPORT
from stillface.reports.runs import inside
from stillface.reports.spreadsheets import CSV
from stillface.store.results import file_hash

# What a file manager leaves in any folder that it opens.
LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


def listed_files(report: Mapping[str, Any]) -> list[tuple[str, str]]:
    tables = [(table["file"], table["sha256"]) for table in report["tables"].values()]
    return [*tables, *report.get("files", {}).items()]


def check_files(folder: Path, report: Mapping[str, Any]) -> Iterator[Finding]:
    listed = listed_files(report)
    left_out = {name for name in report.get("files", {}) if name.startswith(f"{CSV}/")}
    if left_out and not (folder / CSV).exists():
        yield note(f"{CSV}/ is absent, so its {len(left_out)} files were not checked; they repeat the tables")
        listed = [(name, sha256) for name, sha256 in listed if name not in left_out]
    for name, sha256 in listed:
        if not (file := inside(folder, name)):
            yield problem(f"{name} is not a file of the run's folder")
        elif not file.is_file():
            yield problem(f"{name} is missing")
        elif file_hash(file) != sha256:
            yield problem(f"{name} is altered: its SHA-256 is not the one in the report")
    present = (file for file in folder.rglob("*") if not file.is_dir() and file.name not in LITTER)
    known = {REPORT, *(name for name, _ in listed)}
    for name in sorted({file.relative_to(folder).as_posix() for file in present} - known):
        yield problem(f"{name} is in the folder, and the report does not list it")
