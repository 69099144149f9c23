"""The half that runs beside the tests: it opens the study and turns each test into a claim's record."""

import json
import os
from collections.abc import Generator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from stillface import provenance, suite
from stillface.errors import InputError, NotRun, TooLittleData
from stillface.lab import Lab
from stillface.plugin.items import PRESUMED, experiments_of, id_of, kind_of, labels_of
from stillface.plugin.needs import names_used_by
from stillface.plugin.presumptions import Presumptions, run_unreported
from stillface.plugin.run import UNAPPLIED, GateFailed, Replay, Run, WatchedStore
from stillface.preflight import check_study
from stillface.progress import ProgressDisplay
from stillface.replay.archived import ArchivedSource
from stillface.replay.lab import RecordedLab
from stillface.reports.archive import check_folder, plain
from stillface.reports.known_misses import known_misses
from stillface.reports.ledger import Entry
from stillface.reports.lines import verdict_line
from stillface.reports.records import file_of, is_failed_gate
from stillface.seal.collecting import check_distinct
from stillface.seal.files import code_hashes
from stillface.statistics.verdicts import Claim, Verdict, presuming, without_estimate
from stillface.store import DEFAULT_STORE
from stillface.study.files import expanded
from stillface.study.loading import load_study

CLAIM = pytest.StashKey[Claim]()
GENERIC_NOTE = "almost any steady shift satisfies this"
STOPPED = "the run is not valid"


class NotSupported(AssertionError):
    """A claim's verdict is refuted or inconclusive."""


class Recorder:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.root = suite.locate(config.rootpath)
        self.reports = self._folder("reports", default="reports")
        self.items: list[pytest.Item] = []
        # Whether a failed gate or bad input ends the session.
        self.stops = True
        self._deselected: list[str] = []
        self._entries: list[Entry] = []
        self._presumptions = Presumptions([], suite=self.root)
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
    def lab(self) -> Lab:
        option = self.config.getoption
        if option("release") is not None:
            return self._release()
        study = load_study(
            option("study"),
            model=option("model"),
            treated=option("treated"),
            sham=option("sham"),
            overrides=option("set"),
            root=self.root,
        )
        return Lab(study, WatchedStore(self.store_folder, observer=self._progress), root=self.root)

    def open(self) -> Run:
        """The study, with everything checked that can be before a model loads."""
        if self._run:
            return self._run
        check_distinct(map(id_of, self.items))
        self._run = self._replay(self.lab) if isinstance(self.lab, RecordedLab) else self._measurement()
        return self._run

    def _measurement(self) -> Run:
        check_folder(self.reports)
        experiments = {name for item in self.items for name in experiments_of(item)}
        check_study(self.lab, experiments=experiments, names=names_used_by(self.items))
        self._known_misses = known_misses(self.root, self.lab.fingerprint)
        self._describe(provenance.describe(self.lab, self.root))
        return Run(self.lab)

    def _replay(self, lab: RecordedLab) -> Run:
        # A verification writes no report.
        if not isinstance(lab.source, ArchivedSource):
            from stillface.replay import releases

            check_folder(self.reports)
            self._describe(releases.describe(lab, self.root))
            if getattr(self.config, "workerinput", {}).get("workerid", "gw0") == "gw0":
                self._entries += [("aside", "", note) for note in lab.source.record["replay"]["notes"]]
        return Replay(lab, lab.source)

    def _release(self) -> Lab:
        from stillface.replay.releases import open_release

        option = self.config.getoption
        if given := [name for name in ("study", "model", "treated", "sham") if option(name)]:
            raise InputError(f"--release replays what the authors measured, so it takes no --{given[0]}")
        if not option("release"):
            raise InputError("--release was given an empty value")
        return open_release(self._folder("release", default=""), root=self.root, overrides=option("set"))

    def _describe(self, about: dict[str, Any]) -> None:
        """With what `stillface verify` needs to tell a removed claim from one that was never selected."""
        files = code_hashes(self.root, (file_of(labels_of(item)) for item in self.items))
        selection = {"claims": [id_of(item) for item in self.items], "files": files}
        about = {**about, "deselected": self._deselected, "selection": selection}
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
        self._presumptions = Presumptions(items, suite=self.root)
        items.sort(key=_turn)
        yield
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

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselected += [id_of(item) for item in items if kind_of(item) in ("claim", "control")]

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
                    self._entries += [entry for entry in vars(report)["stillface"] if entry[0] != "verdict"]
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
            verdict = self._record(item)["verdict"]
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

    def _record(self, item: pytest.Item) -> dict[str, Any]:
        presumed = {name: self._verdicts[name] for name in item.stash.get(PRESUMED, [])}
        return presuming(item.stash[CLAIM].record(), presumed)

    def _outcome(self, item: pytest.Item, when: str, error: BaseException | None) -> dict[str, Any] | None:
        """The verdict that this phase of the test reached, if it reached one."""
        if when == "teardown":
            return None
        if isinstance(error, NotRun | pytest.skip.Exception):
            return without_estimate(Verdict.NOT_RUN, str(error))
        if isinstance(error, TooLittleData):
            return without_estimate(Verdict.INCONCLUSIVE, str(error))
        if isinstance(error, GateFailed) and error.record["id"] == id_of(item):
            return error.record
        if when == "call" and (error is None or isinstance(error, NotSupported)):
            return self._record(item)
        return None

    def _reach(self, item: pytest.Item, report: pytest.TestReport, outcome: dict[str, Any]) -> None:
        """Record a verdict, and give the test the outcome that goes with it."""
        record = {"id": id_of(item), **outcome, **labels_of(item)}
        self._verdicts[record["id"]] = Verdict(record["verdict"])
        record["known_miss"] = record["id"] in self._known_misses
        if item.get_closest_marker("generic") and record["rule"]:
            record["notes"] = [*record["notes"], GENERIC_NOTE]
        record = suite.without_home(plain(record), self.root)
        item.user_properties += [(name, record[name]) for name in ("verdict", "estimate")]
        item.user_properties.append(("claim", json.dumps(record)))
        report.user_properties = list(item.user_properties)
        self._entries.append(("verdict", record["id"], self.items.index(item)))
        if record["verdict"] == Verdict.NOT_RUN:
            report.outcome = "skipped"
            report.longrepr = (str(item.path), (item.location[1] or 0) + 1, record["reason"])
        elif record["verdict"] != Verdict.SUPPORTED:
            # A miss that a fixture found is a failure like any other, not an error at setup.
            report.when, report.longrepr = "call", f"{verdict_line(record)}\n{record['hypothesis']}"
            if record["kind"] == "exploratory":
                report.outcome, report.wasxfail = "skipped", "exploratory"
            if is_failed_gate(record) and self.stops:
                item.session.shouldstop = STOPPED

    def _stop(self, item: pytest.Item, report: pytest.TestReport, error: Exception) -> None:
        report.longrepr = str(error)
        if self.stops:
            item.session.shouldstop = STOPPED
        self._entries.append(("stop", "", None))

    def _set_aside(self, item: pytest.Item, report: pytest.TestReport, error: BaseException) -> None:
        """An exploratory test's crash is shown, but pytest must not count it, or -x would end the run."""
        self._entries.append(("aside", "", f"{id_of(item)} crashed:\n{report.longreprtext}"))
        if report.when == "teardown":
            report.outcome, report.longrepr = "passed", None
        else:
            self._reach(item, report, without_estimate(Verdict.NOT_RUN, f"crashed: {self._named(error)}"))

    def _crash(self, item: pytest.Item, report: pytest.TestReport, error: BaseException) -> None:
        if error in self._crashes:
            report.longrepr = f"the same crash as in {self._crashes[error]}"
        else:
            self._crashes[error] = id_of(item)
            self._entries.append(("problem", "", f"{id_of(item)} crashed: {self._named(error)}"))

    def _named(self, error: BaseException) -> str:
        text = ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
        return suite.without_home(text, self.root)

    def _folder(self, option: str, *, default: Path | str) -> Path:
        if given := self.config.getoption(option):
            return self.config.invocation_params.dir / expanded(given)
        return self.config.rootpath / default


RECORDER = pytest.StashKey[Recorder]()


def _turn(item: pytest.Item) -> tuple[bool, bool]:
    """Gates and primary claims come first, so that a long run answers its main questions early.

    Express01 builds on the suppression fine-tune, so it goes last although its folder sorts first.
    """
    leads = item.get_closest_marker("gate") or item.get_closest_marker("primary")
    return item.get_closest_marker("express01") is not None, not leads
