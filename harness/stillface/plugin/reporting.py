"""The half in the controlling process: it shows verdicts, sets the exit code and writes the report."""

from collections.abc import Generator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pytest
from pytest import ExitCode  # noqa: PT013

from stillface import provenance, suite
from stillface.errors import InputError
from stillface.plugin.pytest_internals import add_junit_properties, hide_progress
from stillface.plugin.recording import STOPPED, Recorder
from stillface.reports.archive import write_run
from stillface.reports.ledger import Entry, Ledger, is_of_a_test
from stillface.reports.lines import verdict_line
from stillface.reports.summary import summary_lines

COLOURS = {"supported": "green", "refuted": "red", "inconclusive": "yellow", "not_run": "light"}


class Reporter:
    def __init__(self, config: pytest.Config, recorder: Recorder) -> None:
        self.config, self.recorder = config, recorder
        self.started = datetime.now(UTC)
        self.ledger = Ledger()
        self.begun = self.finished = 0
        # False in a session with no claim in it, which is left as pytest would have it.
        self.active = False
        # What could not be made of the page, the figures and the CSV. It changes no exit code.
        self.unmade: list[str] = []

    @property
    def terminal(self) -> Any:
        return self.config.pluginmanager.get_plugin("terminalreporter")

    @property
    def workers(self) -> Any:
        """xdist's controller, if there is one."""
        return self.config.pluginmanager.get_plugin("dsession")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.ledger.invalidate(f"{report.nodeid} could not be collected")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self) -> None:
        self.begun += 1
        if self.recorder.items:
            self._activate()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.finished += report.when == "teardown"
        if hasattr(report, "stillface"):
            self._activate()
            for entry in report.stillface:
                self._enter(entry)
        elif report.when not in ("setup", "call", "teardown"):
            self._activate()
            self.ledger.invalidate(f"a worker died in {report.nodeid}")
            # Each test that needs the same stage would kill another.
            self._stop_workers()
        elif report.failed:
            self.ledger.invalidate(f"{report.nodeid} failed")

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Generator[None, Any, Any]:
        category, _letter, _word = status = yield
        entries = getattr(report, "stillface", ())
        if any(kind == "stop" for kind, _, _ in entries):
            # The cause is given once, at the end, however many tests met it.
            return "", "", ""
        if any(map(is_of_a_test, entries)):
            # The verdict's line takes the place of pytest's dot.
            return category, "", str(dict(report.user_properties)["verdict"]).upper()
        return status

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Generator[None]:
        if exitstatus == ExitCode.INTERRUPTED and not self.ledger.problems:
            self._salvage()
        if not self.active or self.config.option.setuponly:
            return (yield)
        complete = self.finished == session.testscollected
        session.exitstatus = self._exit_code(session, complete=complete)
        folder = None
        # Input that was refused before anything was measured leaves nothing to archive.
        if self.ledger.about:
            try:
                folder = self._write(session.exitstatus, complete=complete)
            except InputError as error:
                self.ledger.invalidate(str(error))
                session.exitstatus = ExitCode.USAGE_ERROR
        yield
        for problem in self.ledger.problems:
            self._show(f"NOT A VALID RUN: {problem}", red=True)
        for failure in self.unmade:
            self._show(f"warning: {failure}", yellow=True)
        if folder:
            for line in (
                *summary_lines(self.ledger, self.recorder.experiments, complete=complete),
                f"report: {folder}",
            ):
                self._show(line)
        return None

    def _enter(self, entry: Entry) -> None:
        kind, name, value = entry
        if kind == "verdict":
            # A gate is shown once: when its fixture reaches it, or else when its test does.
            shown = name in self.ledger.claims
            self.ledger.enter(kind, name, value)
            claim = self.ledger.noted(name)
            if not shown:
                self._show(verdict_line(claim), **{COLOURS[claim.verdict]: True})
            if claim.is_failed_gate:
                self._stop_workers()
        elif kind == "stop":
            self._stop_workers()
        elif kind == "aside":
            self._show(value)
        else:
            # Workers' own collection is not shown.
            if kind == "about" and self.workers and not self.ledger.about:
                for line in value.get("left_out", {}).values():
                    self._show(line)
            self.ledger.enter(kind, name, value)

    def _stop_workers(self) -> None:
        if self.workers:
            self.workers.shouldstop = STOPPED

    def _salvage(self) -> None:
        """After Ctrl-C: what the unfinished test had gathered, or at the least which study it was."""
        if self.config.option.collectonly or not (self.recorder.items or (self.workers and self.begun)):
            return
        self.active = True
        for entry in self.recorder.take_entries():
            self._enter(entry)
        if not self.ledger.about:
            with suppress(InputError):
                lab, root = self.recorder.lab, self.recorder.root
                self.ledger.about = {"study": provenance.of_study(lab, root)}
                # xdist's controller collects nothing, so it cannot hold the claims against their seal.
                if self.recorder.items and not self.config.getoption("release"):
                    self.ledger.about["prereg"] = self.recorder.preregistration()

    def _exit_code(self, session: pytest.Session, *, complete: bool) -> int:
        ledger, status = self.ledger, session.exitstatus
        # With -x, a miss ends the run on purpose. xdist calls that an interrupt.
        on_purpose = ledger.has_new_miss and 0 < (self.config.option.maxfail or 0) <= session.testsfailed
        if status > ExitCode.INTERRUPTED:
            ledger.invalidate(f"pytest itself ended with status {int(status)}")
        elif (status == ExitCode.INTERRUPTED or not complete) and not (on_purpose or ledger.problems):
            ledger.invalidate("it was interrupted; finished stages are kept, so running it again resumes")
        if ledger.problems:
            return ExitCode.USAGE_ERROR if ledger.bad_input else max(status, ExitCode.INTERRUPTED)
        if not ledger.ran_a_claim:
            ledger.invalidate("no preregistered claim ran")
            return ExitCode.NO_TESTS_COLLECTED
        return ExitCode.TESTS_FAILED if ledger.has_new_miss else ExitCode.OK

    def _write(self, exit_code: int, *, complete: bool) -> Path:
        report = {
            "started": self.started.isoformat(timespec="seconds"),
            "seconds": round((datetime.now(UTC) - self.started).total_seconds(), 1),
            "exit_code": int(exit_code),
            "complete": complete,
            **self.ledger.report(),
            "problems": suite.without_home(self.ledger.problems, self.recorder.root),
        }
        folder = write_run(self.recorder.reports, report, self.ledger.tables, started=self.started)
        self._complete(folder)
        self._tell_junit({**report, "run": folder.name})
        here = self.config.invocation_params.dir
        return folder.relative_to(here) if folder.is_relative_to(here) else folder

    def _complete(self, folder: Path) -> None:
        # Imported here, so that `--help` and collection do not pay for it.
        from stillface.reports.readable import complete_run

        store = self.recorder.store_folder
        # A run that needed no store does not start one.
        cache = store / "readable" if store.is_dir() else None
        # A claim's source is given from pytest's root.
        self.unmade = complete_run(
            folder, self.ledger.tables, self.recorder.experiments, root=self.config.rootpath, cache=cache
        )

    def _tell_junit(self, report: dict[str, Any]) -> None:
        """A CI server sees only tests, and passing tests do not show that a run is whole and valid."""
        properties = {
            **{name: report[name] for name in ("run", "valid", "complete", "exit_code")},
            "problems": "; ".join(report["problems"]),
            "deselected": len(report.get("deselected", ())),
            "prereg": report["prereg"]["status"],
        }
        add_junit_properties(self.config, properties)

    def _activate(self) -> None:
        if self.terminal and not self.active:
            hide_progress(self.terminal)
            if self.config.option.reportchars == "fE":
                self.terminal.reportchars = ""  # The default summary would list each miss a third time.
        self.active = True

    def _show(self, line: str, **markup: bool) -> None:
        if self.terminal:
            self.terminal.write_line(line, **markup)
            self.terminal.flush()
