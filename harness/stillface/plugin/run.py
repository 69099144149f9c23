"""The `run` fixture: the way that fixtures get measurements, so that all they use is archived."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import numpy as np
import pandas as pd

from stillface.errors import NotRun, TooLittleData, Unrecorded
from stillface.lab import Lab
from stillface.replay.sources import Source
from stillface.replay.versions import is_of_this_version
from stillface.reports.ledger import Entry, verdict_entry
from stillface.reports.lines import verdict_line
from stillface.statistics.records import ClaimRecord, Labels, Outcome, Verdict
from stillface.statistics.verdicts import Claim
from stillface.store import Result, Stage, Store, digest
from stillface.store.json_values import plain

UNAPPLIED = "the release holds no measurement for this gate"


class GateFailed(Exception):
    """The instrument cannot be trusted, so nothing that it measures is."""

    def __init__(self, record: ClaimRecord) -> None:
        super().__init__(f"gate failed: {verdict_line(record, aligned=False)}")
        self.record = record


class WatchedStore(Store):
    """Notes what is fetched past the fixtures, as preflight and the judge do, so that the report lists it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fetched: list[Stage] = []

    def get(self, stage: Stage) -> Result:
        self.fetched.append(stage)
        return super().get(stage)


class Run:
    """How a fixture gets a measurement. What passes through here is archived, so `verify` can replay it.

    readings = run.table(design.base_readings)
    """

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        self._entries: list[Entry] = []
        self._asked: list[Stage] = []
        self._asked_for_facts: list[Stage] = []
        # The name under which each key was listed.
        self._listed: dict[str, str] = {}
        # The gates that a release holds no measurement for.
        self.unapplied: set[str] = set()

    def table(self, stage: Stage) -> pd.DataFrame:
        """A stage's table, which is archived under the stage's name."""
        self._asked.append(stage)
        table = self.archive(stage.name, self.lab.table(stage))
        # A rank or a minimum would hide an infinity, where it does not hide a NaN.
        numbers = table.select_dtypes("floating")
        if not np.isinf(numbers.to_numpy(float, na_value=np.nan)).any():
            return table
        return table.replace({name: [np.inf, -np.inf] for name in numbers}, np.nan)

    def facts(self, stage: Stage) -> dict[str, Any]:
        self.prepare(stage)
        self._asked_for_facts.append(stage)
        return self.lab.store.facts(stage)

    def prepare(self, *stages: Stage) -> None:
        """Compute independent stages. Under xdist, each worker takes those that no other has."""
        self._asked += stages
        self.lab.store.ensure(stages)

    def archive(self, name: str, table: pd.DataFrame) -> pd.DataFrame:
        self._entries.append(("table", name, table.to_parquet(index=False, compression="zstd")))
        return table

    def figures(self, name: str, value: Any) -> None:
        """Put descriptive statistics in the report, at a dotted path such as `EXPERIMENT.corpus`."""
        self._entries.append(("statistics", name, plain(value)))

    def if_recorded(self) -> AbstractContextManager[None]:
        """Wrap descriptive statistics in this. A replay skips the block if it lacks the measurement."""
        return suppress(Unrecorded)

    @contextmanager
    def gate(self, name: str, *, experiment: str) -> Iterator[Claim]:
        """Apply a gate's rule. It is recorded whether or not its test runs, and a failure stops the run."""
        claim = Claim()
        yield claim
        record = ClaimRecord.of(Labels(id=name, experiment=experiment, kind="gate"), claim.record())
        self._entries.append(verdict_entry(record))
        if record.verdict != Verdict.SUPPORTED:
            raise GateFailed(record)

    def take_entries(self) -> list[Entry]:
        """What has been gathered since the last call."""
        entries = [*self._entries, *self._stage_entries()]
        self._entries, self._asked, self._asked_for_facts = [], [], []
        return entries

    def _stage_entries(self) -> Iterator[Entry]:
        store = self.lab.store
        fetched: list[Stage] = []
        if isinstance(store, WatchedStore):
            fetched, store.fetched = store.fetched, []
        seen: set[str] = set()
        for stage in (earlier for asked in (*self._asked, *fetched) for earlier in asked.lineage(seen)):
            if stage.key not in self._listed and store.has(stage):
                self._listed[stage.key] = stage.name
                yield "stage", stage.key, _stage_record(stage, store.seconds, store.facts(stage))
        # A replay finds facts by name, so the same work is listed again under its other name.
        for stage in self._asked_for_facts:
            if self._listed.get(stage.key, stage.name) != stage.name:
                yield "stage", f"{stage.key} {stage.name}", _stage_record(stage, {}, store.facts(stage))


class Replay(Run):
    """A run whose lab has its measurements from a source."""

    def __init__(self, lab: Lab, source: Source) -> None:
        super().__init__(lab)
        self.source = source

    def check_covers(self, experiments: Collection[str]) -> None:
        if experiments and self.source.experiment not in (None, *experiments):
            raise NotRun(f"the release is that of {self.source.record['replay']['release']}")

    def archive(self, name: str, table: pd.DataFrame) -> pd.DataFrame:
        return self.source.settled(name, super().archive(name, table))

    @contextmanager
    def gate(self, name: str, *, experiment: str) -> Iterator[Claim]:
        """The authors did not apply our gates. Their claims run all the same, and the gate says `not_run`."""
        try:
            with super().gate(name, experiment=experiment) as claim:
                yield claim
        except Unrecorded:
            if not self.source.experiment and not self._predates(name):
                raise
            self.unapplied.add(name)
            labels = Labels(id=name, experiment=experiment, kind="gate")
            outcome = Outcome.without_estimate(Verdict.NOT_RUN, UNAPPLIED)
            self._entries.append(verdict_entry(ClaimRecord.of(labels, outcome)))

    def _predates(self, gate: str) -> bool:
        """Whether the run is of another version, which did not have this gate."""
        record = self.source.record
        return not is_of_this_version(record) and all(claim["id"] != gate for claim in record["claims"])

    def _stage_entries(self) -> Iterator[Entry]:
        """Only those whose facts were read. Their inputs are stand-ins, so a key is just the name's hash."""
        for name in (stage.name for stage in self._asked_for_facts):
            with suppress(Unrecorded, TooLittleData):
                record = {"name": name, "seconds": 0.0, "cached": True, "key": digest(name)}
                yield "stage", digest(name), {**record, "facts": self.source.facts(name)}


def _stage_record(stage: Stage, seconds: Mapping[str, float], facts: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "name": stage.name,
        "seconds": round(seconds.get(stage.key, 0.0), 2),
        "cached": stage.key not in seconds,
        "key": stage.key,
        "facts": facts,
    }
