"""The `run` fixture: the way that fixtures get measurements, so that all they use is archived."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pandas as pd

from stillface.lab import Lab
from stillface.reports.archive import plain
from stillface.reports.ledger import Entry
from stillface.reports.lines import verdict_line
from stillface.statistics.verdicts import Claim, Verdict
from stillface.store import Stage


class GateFailed(Exception):
    """The instrument cannot be trusted, so nothing that it measures is."""

    def __init__(self, record: dict[str, Any]) -> None:
        super().__init__(f"gate failed: {verdict_line(record, aligned=False)}")
        self.record = record


class Run:
    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self._entries: list[Entry] = []
        self._asked: list[Stage] = []
        self._listed: set[str] = set()

    def table(self, stage: Stage) -> pd.DataFrame:
        """A stage's table, which is archived under the stage's name."""
        self._asked.append(stage)
        return self.archive(stage.name, self.lab.table(stage))

    def facts(self, stage: Stage) -> dict[str, Any]:
        self.prepare(stage)
        return self.lab.store.facts(stage)

    def prepare(self, *stages: Stage) -> None:
        """Compute independent stages. Under xdist, each worker takes those that no other has."""
        self._asked += stages
        self.lab.store.ensure(stages)

    def archive(self, name: str, table: pd.DataFrame) -> pd.DataFrame:
        self._entries.append(("table", name, table.to_parquet(index=False, compression="zstd")))
        return table

    def figures(self, name: str, value: Any) -> None:
        """Put descriptive numbers in the report, at a dotted path such as `suppression.corpus`."""
        self._entries.append(("figures", name, plain(value)))

    @contextmanager
    def gate(self, name: str, *, experiment: str) -> Iterator[Claim]:
        """Apply a gate's rule. It is recorded whether or not its test runs, and a failure stops the run."""
        claim = Claim()
        yield claim
        record = plain({"id": name, "experiment": experiment, "kind": "gate", **claim.record()})
        self._entries.append(("gate", name, record))
        if record["verdict"] != Verdict.SUPPORTED:
            raise GateFailed(record)

    def take_entries(self) -> list[Entry]:
        """What has been gathered since the last call."""
        store = self.lab.store
        seen: set[str] = set()
        for stage in (earlier for asked in self._asked for earlier in asked.lineage(seen)):
            if stage.key not in self._listed and store.has(stage):
                self._listed.add(stage.key)
                self._entries.append(
                    ("stage", stage.key, _stage_record(stage, store.seconds, store.facts(stage)))
                )
        entries, self._entries, self._asked = self._entries, [], []
        return entries


def _stage_record(stage: Stage, seconds: Mapping[str, float], facts: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "name": stage.name,
        "seconds": round(seconds.get(stage.key, 0.0), 2),
        "cached": stage.key not in seconds,
        "key": stage.key,
        "facts": facts,
    }
