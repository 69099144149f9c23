"""An archived run as the source of a replay."""

from typing import Any

import pandas as pd

from stillface.errors import TooLittleData, Unrecorded
from stillface.replay.differences import table_differences
from stillface.replay.sources import Source
from stillface.reports.runs import ArchivedRun, inside
from stillface.statistics.records import ClaimRecord, Verdict


class ArchivedSource(Source):
    """Tables are read whatever their hashes, so that the numbers which an altered one moves can be named."""

    def __init__(self, run: ArchivedRun) -> None:
        self.run, self.folder, self.record = run, run.folder, run.report
        self.stages = {stage["name"]: stage for stage in run.report["stages"]}
        # The report's record of the claim that is being recomputed, if it has one.
        self.claim: ClaimRecord | None = None
        self.read: set[str] = set()
        # Tables that the run computed and its claims need, and that its report does not list.
        self.withheld: set[str] = set()
        # The reasons, of claims with no estimate, that nothing in the folder can confirm.
        self.taken_as_stated: set[str] = set()

    def table(self, name: str) -> pd.DataFrame:
        if name not in self.record["tables"]:
            if self.claim and name in self.stages and not self.experiment:
                self.withheld.add(name)
            raise self._absent(f"the run has no table {name}")
        if (table := self.archived(name)) is None:
            raise Unrecorded(f"{self.record['tables'][name]['file']} cannot be read")
        self.read.add(name)
        return table

    def facts(self, name: str) -> dict[str, Any]:
        """Older reports list the same work under two names only once. Its two tables are then one file."""
        hashes = {other: listed["sha256"] for other, listed in self.record["tables"].items()}
        twins = [other for other in hashes if hashes[other] == hashes.get(name)]
        for candidate in (name, *twins):
            if candidate in self.stages:
                return self.stages[candidate]["facts"]
        raise self._absent(f"the run has no stage {name}")

    def settled(self, name: str, table: pd.DataFrame) -> pd.DataFrame:
        """The archived copy, if it differs only by rounding. A later rank or sign could magnify that."""
        if name in self.read or (archived := self.archived(name)) is None:
            return table
        if any(table_differences(archived, table)):
            return table
        return table.assign(
            **{column: archived[column].to_numpy() for column in table.select_dtypes("floating")}
        )

    def archived(self, name: str) -> pd.DataFrame | None:
        listed = self.record["tables"].get(name)
        if not listed or not (file := inside(self.folder, listed["file"])) or not file.is_file():
            return None
        try:
            return pd.read_parquet(file)
        except (OSError, ValueError):
            return None

    def _absent(self, reason: str) -> Exception:
        """A stage that failed left no table, so the claim fails here as the report says that it did."""
        if not self.claim or self.claim.rule is not None:
            return Unrecorded(reason)
        self.taken_as_stated.add(reason)
        lacks_data = self.claim.verdict == Verdict.INCONCLUSIVE and not self.experiment
        return (TooLittleData if lacks_data else Unrecorded)(reason)
