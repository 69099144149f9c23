"""Reading an archived run."""

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from pydantic import BaseModel

from stillface import suite
from stillface.errors import InputError
from stillface.reports.archive import FORMAT, REPORT
from stillface.statistics.records import Bound, ClaimRecord, Comparison
from stillface.store.results import file_hash
from stillface.study.files import read_json, validated
from stillface.study.loading import recorded_study
from stillface.study.schema import Study

C = TypeVar("C", bound=Comparison)


def inside(folder: Path, name: str) -> Path | None:
    """A report is someone else's text, so it may name only files of its own folder."""
    if "\0" in name or Path(name).anchor or ".." in Path(name).parts:
        return None
    return folder / name


def frozen_inputs(report: Mapping[str, Any]) -> list[str]:
    """The stages that the run took from the suite's files."""
    return sorted({stage["name"] for stage in report.get("stages", ()) if "frozen" in stage["facts"]})


class Claims(BaseModel):
    claims: list[ClaimRecord]


class ArchivedRun:
    """A run's folder, or its report.json."""

    def __init__(self, folder: Path) -> None:
        self.file = folder if folder.suffix == ".json" and not folder.is_dir() else folder / REPORT
        self.folder = self.file.parent
        self.report: dict[str, Any] = read_json(self.file)
        if not isinstance(self.report, dict) or self.report.get("format") != FORMAT:
            raise InputError(
                f"{folder} is not a report of format {FORMAT}; a later one needs a later stillface"
            )

    @cached_property
    def claims(self) -> list[ClaimRecord]:
        claims = validated(Claims, self.report, self.file).claims
        return [_with_bounds(claim).changed(parts=tuple(map(_with_bounds, claim.parts))) for claim in claims]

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


def _with_bounds(record: C) -> C:
    """The migration of a report from before 0.3, which gave each rule only as text."""
    rule = re.fullmatch(r"(>=?|<=?|=|within) ±?(-?[\d.]+(?:e[-+]\d+)?)", record.rule or "")
    if record.bounds or not rule:
        return record
    sign, value = rule[1], float(rule[2])
    low, high = {">": (value, None), "<": (None, value), "=": (value, value), "w": (-value, value)}[sign[0]]
    return record.changed(bounds=(Bound(low=low, high=high, inclusive=sign not in (">", "<")),))
