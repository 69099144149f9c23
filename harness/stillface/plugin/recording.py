"""The half that runs beside the tests: it opens the study and turns each test into a claim's record."""

import inspect
import json
import os
from collections.abc import Generator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from stillface import suite
from stillface.errors import InputError, NotRun, TooLittleData
from stillface.lab import Lab
from stillface.plugin.run import Entry, GateFailed, Run
from stillface.preflight import check_study
from stillface.progress import ProgressDisplay
from stillface.reports import provenance
from stillface.reports.archive import plain
from stillface.reports.known_misses import known_misses
from stillface.reports.lines import verdict_line
from stillface.statistics.verdicts import Claim, Verdict, without_estimate
from stillface.store import Store
from stillface.study.loading import load_study

CLAIM = pytest.StashKey[Claim]()
# The first of these markers that a test carries gives its kind.
KINDS = {"exploratory": "exploratory", "gate": "gate", "control": "control", "prereg": "claim"}
EXPERIMENTS = ("suppression", "express01")
GENERIC_NOTE = "almost any steady shift satisfies this"


class NotSupported(AssertionError):
    """A claim's verdict is refuted or inconclusive."""


def kind_of(item: pytest.Item) -> str | None:
    unmarked = "claim" if "claim" in getattr(item, "fixturenames", ()) else None
    return next((kind for marker, kind in KINDS.items() if item.get_closest_marker(marker)), unmarked)


def id_of(item: pytest.Item) -> str:
    return item.name.removeprefix("test_")


def folder_option(config: pytest.Config, name: str, default: str) -> Path:
    given = config.getoption(name)
    return config.invocation_params.dir / Path(given).expanduser() if given else config.rootpath / default


class Recorder:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.root = suite.locate(config.rootpath)
        self._entries: list[Entry] = []
        self._items: list[pytest.Item] = []
        self._deselected: list[str] = []
        # Taken now, while pytest is not capturing. Workers' bars would overwrite each other.
        in_worker = hasattr(config, "workerinput")
        stream = os.fdopen(os.dup(2 if in_worker else 1), "w", encoding="utf-8")
        config.add_cleanup(stream.close)
        self._progress = ProgressDisplay(stream, live=stream.isatty() and not in_worker)

    @cached_property
    def opened(self) -> Run:
        """The study, with everything checked that can be before a model loads."""
        option = self.config.getoption
        study = load_study(
            option("study"),
            model=option("model"),
            treated=option("treated"),
            sham=option("sham"),
            overrides=option("set"),
            root=self.root,
        )
        lab = Lab(study, Store(folder_option(self.config, "store", ".stillface"), observer=self._progress))
        marked = {name for name in EXPERIMENTS for item in self._items if item.get_closest_marker(name)}
        check_study(lab, experiments=marked)
        about = {**provenance.describe(lab, self.root), "deselected": self._deselected}
        self._entries += [("figures", name, plain(value)) for name, value in about.items()]
        return Run(lab)

    @cached_property
    def _known_misses(self) -> set[str]:
        return known_misses(self.root, self.opened.lab.fingerprint)

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselected += [id_of(item) for item in items if kind_of(item) in ("claim", "control")]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._items = [item for item in session.items if kind_of(item)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        # A worker cannot raise a usage error, so it meets the same problem in its first test.
        idle = self.config.option.collectonly or session.testsfailed or hasattr(self.config, "workerinput")
        if self._items and not idle:
            try:
                self.opened  # noqa: B018
            except InputError as error:
                raise pytest.UsageError(str(error)) from None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        if kind_of(item) and id_of(item) in self._known_misses:
            item.add_marker(
                pytest.mark.xfail(reason="known miss", raises=(NotSupported, TooLittleData), strict=False)
            )
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        yield
        if kind_of(item) and item.stash.get(CLAIM, Claim()).record()["verdict"] != Verdict.SUPPORTED:
            raise NotSupported

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if not (kind := kind_of(item)):
            return report
        error = call.excinfo.value if call.excinfo else None
        entries: list[Entry] = []
        if isinstance(error, GateFailed | InputError):
            report.longrepr = f"{'gate failed' if isinstance(error, GateFailed) else 'error'}: {error}"
            entries.append(("stop", type(error).__name__, report.longrepr))
        elif outcome := self._outcome(item, call.when, error):
            record = self._record(item, kind, outcome)
            item.user_properties += [("verdict", record["verdict"]), ("estimate", record["estimate"])]
            item.user_properties.append(("claim", json.dumps(record)))
            report.user_properties = list(item.user_properties)
            entries.append(("verdict", record["id"], None))
            if isinstance(error, NotRun):
                report.outcome, report.longrepr = (
                    "skipped",
                    (str(item.path), item.location[1] or 0, str(error)),
                )
            elif isinstance(error, NotSupported | TooLittleData):
                report.longrepr = f"{verdict_line(record)}\n{record['hypothesis']}"
        elif error and kind != "exploratory":
            entries.append(("crash", id_of(item), f"{id_of(item)} crashed: {error!r}"))
        if "opened" in vars(self):
            entries = [*self.opened.take_entries(), ("memory", "", provenance.peak_memory_gb()), *entries]
        report.stillface, self._entries = [*self._entries, *entries], []  # type: ignore[attr-defined]
        return report

    def _outcome(self, item: pytest.Item, when: str, error: BaseException | None) -> dict[str, Any] | None:
        if isinstance(error, NotRun | pytest.skip.Exception):
            return without_estimate(Verdict.NOT_RUN, str(error))
        if isinstance(error, TooLittleData):
            return without_estimate(Verdict.INCONCLUSIVE, str(error))
        if when == "call" and (error is None or isinstance(error, NotSupported)):
            return item.stash[CLAIM].record()
        return None

    def _record(self, item: pytest.Item, kind: str, outcome: dict[str, Any]) -> dict[str, Any]:
        presumed = item.get_closest_marker("presumes")
        if item.get_closest_marker("generic"):
            outcome["notes"].append(GENERIC_NOTE)
        record = {
            "id": id_of(item),
            "experiment": next((name for name in EXPERIMENTS if item.get_closest_marker(name)), None),
            "kind": kind,
            **outcome,
            "primary": item.get_closest_marker("primary") is not None,
            "known_miss": "opened" in vars(self) and id_of(item) in self._known_misses,
            "presumes": presumed.args if presumed else [],
            "hypothesis": " ".join((inspect.getdoc(getattr(item, "function", None)) or "").split()),
            "source": f"{Path(item.location[0]).as_posix()}:{(item.location[1] or 0) + 1}",
            "order": self._items.index(item),
        }
        return plain(record)
