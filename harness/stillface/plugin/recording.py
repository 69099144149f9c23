"""The half that runs beside the tests: it opens the study and turns each test into a claim's record."""

import json
import os
from collections.abc import Generator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from stillface import provenance, suite
from stillface.errors import InputError, NotRun, TooLittleData
from stillface.lab import Lab
from stillface.planning.preflight import check_study
from stillface.plugin.items import (
    EXPERIMENTS,
    PRESUMED,
    collected,
    experiments_of,
    fixtures_of,
    id_of,
    kind_of,
    labels_of,
)
from stillface.plugin.presumptions import Presumptions
from stillface.plugin.pytest_internals import run_unreported
from stillface.plugin.run import UNAPPLIED, GateFailed, Replay, Run, WatchedStore
from stillface.plugin.whole_suite import WholeSuite
from stillface.progress import ProgressDisplay
from stillface.replay.archived import ArchivedSource
from stillface.replay.lab import RecordedLab
from stillface.replay.releases import open_release
from stillface.reports.archive import check_folder
from stillface.reports.known_misses import known_misses
from stillface.reports.ledger import Entry, is_of_a_test, verdict_entry
from stillface.reports.lines import verdict_line
from stillface.seal.collecting import check_distinct
from stillface.seal.files import code_hashes
from stillface.seal.status import preregistration
from stillface.statistics.records import ClaimRecord, Outcome, Verdict
from stillface.statistics.verdicts import Claim, presuming
from stillface.store import DEFAULT_STORE
from stillface.store.json_values import plain
from stillface.study.files import expanded
from stillface.study.loading import load_study
from stillface.study.schema import Study

CLAIM = pytest.StashKey[Claim]()
GENERIC_NOTE = "almost any steady shift satisfies this"
STOPPED = "the run is not valid"


class NotSupported(AssertionError):
    """A claim's verdict is refuted or inconclusive."""


class Recorder:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.root = suite.locate(config.rootpath)
        self.experiments = config.stash[EXPERIMENTS]
        self.reports = self._folder("reports", default="reports")
        self.items: list[pytest.Item] = []
        # A verification goes on past a failed gate or bad input, which end any other session.
        self.is_verifying = False
        self._deselected: list[str] = []
        self._entries: list[Entry] = []
        self._suite = WholeSuite([], self.root)
        self._presumptions = Presumptions([])
        # By experiment, the line that says how to turn it on.
        self._left_out: dict[str, str] = {}
        self._verdicts: dict[str, Verdict] = {}
        self._run: Run | None = None
        self._known_misses: set[str] = set()
        # A session fixture raises the same error in every test that needs it.
        self._crashes: dict[BaseException, str] = {}
        self._in_worker = hasattr(config, "workerinput")
        # Taken now, while pytest is not capturing. A bar would erase another worker's, or -v's test name.
        stream = os.fdopen(os.dup(2 if self._in_worker else 1), "w", encoding="utf-8")
        config.add_cleanup(stream.close)
        live = stream.isatty() and not self._in_worker and config.get_verbosity() <= 0
        self._progress = ProgressDisplay(stream, live=live)

    @property
    def store_folder(self) -> Path:
        return self._folder("store", default=DEFAULT_STORE)

    @cached_property
    def study(self) -> Study:
        option = self.config.getoption
        return load_study(
            option("study"),
            model=option("model"),
            treated=option("treated"),
            sham=option("sham"),
            system=option("system"),
            checkpoints=option("checkpoints"),
            overrides=option("set"),
            root=self.root,
            experiments=self.experiments,
        )

    @cached_property
    def lab(self) -> Lab:
        if self.config.getoption("release") is not None:
            return self._release()
        return Lab(self.study, WatchedStore(self.store_folder, observer=self._progress), root=self.root)

    @property
    def selected_experiments(self) -> set[str]:
        return {name for item in self.items for name in experiments_of(item)}

    @property
    def selected_fixtures(self) -> set[str]:
        return {name for item in self.items for name in fixtures_of(item)}

    def preregistration(self) -> dict[str, Any]:
        return preregistration(self.lab, self.root, list(map(collected, self._suite.claims)))

    def show(self, text: str) -> None:
        """In the terminal of the controlling process, with the current test's report."""
        self._entries.append(("aside", "", text))

    def open(self) -> Run:
        """The study, with everything checked that can be before a model loads."""
        if self._run:
            return self._run
        check_distinct(map(id_of, self.items))
        self._run = self._replay(self.lab) if isinstance(self.lab, RecordedLab) else self._measurement()
        return self._run

    def _measurement(self) -> Run:
        check_folder(self.reports)
        check_study(self.lab, experiments=self.selected_experiments, fixtures=self.selected_fixtures)
        self._known_misses = known_misses(self.root, self.lab.fingerprint)
        self._describe({"prereg": self.preregistration()})
        return Run(self.lab)

    def _replay(self, lab: RecordedLab) -> Run:
        # A verification writes no report.
        if not isinstance(lab.source, ArchivedSource):
            check_folder(self.reports)
            # The texts and the judge were the authors', and no seal came before their data.
            theirs, record = {"name": "the authors'"}, lab.source.record
            about = {"stimuli": record.get("stimuli", {}), "judge": theirs, "rewriter": theirs}
            self._describe({**about, "replay": record["replay"]})
            if getattr(self.config, "workerinput", {}).get("workerid", "gw0") == "gw0":
                for note in record["replay"]["notes"]:
                    self.show(note)
        return Replay(lab, lab.source)

    def _release(self) -> Lab:
        option = self.config.getoption
        if given := [
            name for name in ("study", "model", "treated", "sham", "system", "checkpoints") if option(name)
        ]:
            raise InputError(f"--release replays what the authors measured, so it takes no --{given[0]}")
        if not option("release"):
            raise InputError("--release was given an empty value")
        folder = self._folder("release", default="")
        return open_release(folder, root=self.root, experiments=self.experiments, overrides=option("set"))

    def _describe(self, about: dict[str, Any]) -> None:
        """With what `stillface verify` needs to tell a removed claim from one that was never selected."""
        files = code_hashes(self.root, (labels_of(item).file for item in self.items))
        selection = {"claims": [id_of(item) for item in self.items], "files": files}
        ours = (
            labels_of(item)
            for item in self._suite.claims
            if item.path.is_relative_to(self.root / "experiments")
        )
        promised = [one.id for one in ours if one.is_counted and one.experiment not in self._left_out]
        about = {
            **provenance.describe(self.lab, self.root, self.selected_experiments),
            **about,
            "promised": [*promised, *self._suite.broken],
            "deselected": self._deselected,
            **({"left_out": self._left_out} if self._left_out else {}),
            "selection": selection,
        }
        self._entries.append(("about", "", plain(about)))

    def take_entries(self) -> list[Entry]:
        """What has been gathered since the last call."""
        entries, self._entries = self._entries, []
        if self._run:
            entries += [*self._run.take_entries(), ("memory", "", provenance.peak_memory_gb())]
        # Here, since a worker on another host has another home. Bad input is shown with its whole path.
        return [
            (kind, name, value if kind == "bad input" else suite.without_home(value, self.root))
            for kind, name, value in entries
        ]

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None]:
        self._suite = WholeSuite(items, self.root)
        self._presumptions = Presumptions(self._suite.claims)
        items.sort(key=self._turn)
        yield
        self._leave_out(items)
        # A file that could not be collected may hold a presumed claim, and its own error says more.
        if not session.testsfailed:
            try:
                items[:] = self._presumptions.with_presumed(items)
            except InputError as error:
                raise pytest.UsageError(str(error)) from None
        running = set(map(id_of, items))
        self._deselected[:] = [name for name in self._deselected if name not in running]
        if terminal := self.config.pluginmanager.get_plugin("terminalreporter"):
            deselected = terminal.stats.get("deselected", [])
            deselected[:] = [item for item in deselected if id_of(item) not in running]

    def _turn(self, item: pytest.Item) -> tuple[int, bool]:
        """Experiment by experiment. Gates and primary claims lead, so that a long run answers those early."""
        order = [experiment.name for experiment in self.experiments]
        leads = item.get_closest_marker("gate") or item.get_closest_marker("primary")
        return max(map(order.index, experiments_of(item)), default=0), not leads

    def _leave_out(self, items: list[pytest.Item]) -> None:
        """Deselect the experiments that the study does not include. That does not make its run partial."""
        # A replay leaves nothing out. It gives a reason for each claim that its source cannot decide.
        if self.is_verifying or self.config.getoption("release") is not None or not self._suite.claims:
            return
        # Opening the run meets a faulty study again, and reports it.
        with suppress(InputError):
            self._left_out = self.study.left_out
        absent = [item for item in self._suite.claims if self._left_out.keys() & set(experiments_of(item))]
        self.config.hook.pytest_deselected(items=[item for item in items if item in absent])
        items[:] = [item for item in items if item not in absent]
        self._deselected[:] = [name for name in self._deselected if name not in map(id_of, absent)]

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselected += [id_of(item) for item in items if labels_of(item).is_counted and kind_of(item)]

    def pytest_report_collectionfinish(self) -> list[str]:
        return list(self._left_out.values())

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.items = [item for item in session.items if kind_of(item)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        # Older xdist workers cannot raise a usage error, so they meet the same problem in their first test.
        if self.items and not (self.config.option.collectonly or session.testsfailed or self._in_worker):
            try:
                self.open()
            except InputError as error:
                raise pytest.UsageError(str(error)) from None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        self._measure_presumed(item, before=item)
        return (yield)

    def _measure_presumed(self, item: pytest.Item, *, before: pytest.Item) -> None:
        """They come earlier in the session, but xdist may have given them to another worker."""
        for name in item.stash.get(PRESUMED, []):
            if name not in self._verdicts:
                test = self._presumptions.tests[name]
                self._measure_presumed(test, before=before)
                for report in run_unreported(test, before=before):
                    # A session's fixtures report their tables and gates only once, so those must be kept.
                    self._entries += [entry for entry in vars(report)["stillface"] if not is_of_a_test(entry)]
                self._verdicts.setdefault(name, Verdict.NOT_RUN)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        item.stash[CLAIM] = Claim()
        if kind_of(item) and isinstance(run := self.open(), Replay):
            run.check_covers(experiments_of(item))
        if id_of(item) in self._known_misses:
            item.add_marker(
                pytest.mark.xfail(reason="known miss", raises=(NotSupported, TooLittleData), strict=False)
            )
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        yield
        if not kind_of(item):
            return
        if id_of(item) in self.open().unapplied:
            raise NotRun(UNAPPLIED)
        try:
            verdict = self._record(item).verdict
        except TypeError as unfinished:
            raise pytest.fail.Exception(str(unfinished), pytrace=False) from None
        if verdict != Verdict.SUPPORTED:
            raise NotSupported

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if not kind_of(item):
            return report
        error = call.excinfo.value if call.excinfo else None
        if outcome := self._outcome(item, call.when, error):
            self._reach(item, report, outcome)
        elif isinstance(error, GateFailed):
            # The gate's own record says why.
            self._stop(item, report, error)
        elif error and kind_of(item) == "exploratory" and self._run:
            self._set_aside(item, report, error)
        elif isinstance(error, InputError):
            self._entries.append(("bad input", "", str(error)))
            self._stop(item, report, error)
        elif error:
            self._crash(item, report, error)
        report.stillface = self.take_entries()  # type: ignore[attr-defined]
        return report

    def _record(self, item: pytest.Item) -> Outcome:
        presumed = {name: self._verdicts[name] for name in item.stash.get(PRESUMED, [])}
        return presuming(item.stash[CLAIM].record(), presumed)

    def _outcome(self, item: pytest.Item, when: str, error: BaseException | None) -> Outcome | None:
        """The verdict that this phase of the test reached, if it reached one."""
        if when == "teardown":
            return None
        if isinstance(error, NotRun | pytest.skip.Exception):
            return Outcome.without_estimate(Verdict.NOT_RUN, str(error))
        if isinstance(error, TooLittleData):
            return Outcome.without_estimate(Verdict.INCONCLUSIVE, str(error))
        if isinstance(error, GateFailed) and error.record.id == id_of(item):
            return error.record
        if when == "call" and (error is None or isinstance(error, NotSupported)):
            return self._record(item)
        return None

    def _reach(self, item: pytest.Item, report: pytest.TestReport, outcome: Outcome) -> None:
        """Record a verdict, and give the test the outcome that goes with it."""
        record = ClaimRecord.of(labels_of(item), outcome, known_miss=id_of(item) in self._known_misses)
        self._verdicts[record.id] = record.verdict
        if item.get_closest_marker("generic") and record.rule:
            record = record.changed(notes=(*record.notes, GENERIC_NOTE))
        self._entries.append(verdict_entry(record, place=self.items.index(item)))
        # For --junitxml.
        fields = suite.without_home(record.model_dump(mode="json"), self.root)
        item.user_properties += [
            *((name, fields[name]) for name in ("verdict", "estimate")),
            ("claim", json.dumps(fields)),
        ]
        report.user_properties = list(item.user_properties)
        if record.verdict == Verdict.NOT_RUN:
            report.outcome = "skipped"
            report.longrepr = (str(item.path), (item.location[1] or 0) + 1, record.reason or "")
        elif record.verdict != Verdict.SUPPORTED:
            # A miss that a fixture found is a failure like any other, not an error at setup.
            report.when, report.longrepr = "call", f"{verdict_line(record)}\n{record.hypothesis}"
            if record.kind == "exploratory":
                report.outcome, report.wasxfail = "skipped", "exploratory"
            if record.is_failed_gate and not self.is_verifying:
                item.session.shouldstop = STOPPED

    def _stop(self, item: pytest.Item, report: pytest.TestReport, error: Exception) -> None:
        report.longrepr = str(error)
        if not self.is_verifying:
            item.session.shouldstop = STOPPED
        self._entries.append(("stop", "", None))

    def _set_aside(self, item: pytest.Item, report: pytest.TestReport, error: BaseException) -> None:
        """An exploratory test's crash is shown, but pytest must not count it, or -x would end the run."""
        self.show(f"{id_of(item)} crashed:\n{report.longreprtext}")
        if report.when == "teardown":
            report.outcome, report.longrepr = "passed", None
        else:
            self._reach(item, report, Outcome.without_estimate(Verdict.NOT_RUN, f"crashed: {_named(error)}"))

    def _crash(self, item: pytest.Item, report: pytest.TestReport, error: BaseException) -> None:
        if error in self._crashes:
            report.longrepr = f"the same crash as in {self._crashes[error]}"
        else:
            self._crashes[error] = id_of(item)
            self._entries.append(("problem", "", f"{id_of(item)} crashed: {_named(error)}"))

    def _folder(self, option: str, *, default: Path | str) -> Path:
        if given := self.config.getoption(option):
            return self.config.invocation_params.dir / expanded(given)
        return self.config.rootpath / default


RECORDER = pytest.StashKey[Recorder]()


def _named(error: BaseException) -> str:
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
