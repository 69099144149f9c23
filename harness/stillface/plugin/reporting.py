"""The half in the controlling process: it shows verdicts, sets the exit code and writes the report."""

import json
from collections import Counter
from collections.abc import Generator
from datetime import UTC, datetime
from functools import reduce
from pathlib import Path
from typing import Any

import pytest

from stillface.plugin.recording import folder_option
from stillface.plugin.run import Entry
from stillface.reports.archive import write_run
from stillface.reports.lines import verdict_line
from stillface.statistics.verdicts import Verdict

COLOURS = {"supported": "green", "refuted": "red", "inconclusive": "yellow", "not_run": "light"}
MISSES = (Verdict.REFUTED, Verdict.INCONCLUSIVE)


class Reporter:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.started = datetime.now(UTC)
        self.claims: dict[str, dict[str, Any]] = {}
        self.stages: dict[str, dict[str, Any]] = {}
        self.tables: dict[str, bytes] = {}
        self.sections: dict[str, Any] = {}
        # Why the run is not valid, each once.
        self.problems: dict[str, None] = {}
        self.bad_input = False
        self.peak_memory = 0.0
        self.finished = 0
        # False in a session with no claim in it, which is left as pytest would have it.
        self.active = False

    @property
    def terminal(self) -> Any:
        return self.config.pluginmanager.get_plugin("terminalreporter")

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self.session = session

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if any(item.get_closest_marker("prereg") for item in session.items):
            self._take_terminal()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.finished += report.when == "teardown"
        if not hasattr(report, "stillface"):
            if report.failed:
                died = report.when not in ("setup", "call", "teardown")
                self.active |= died
                self.problems[f"{'a worker died in' if died else 'a test failed:'} {report.nodeid}"] = None
            return
        if not self.active:
            self.active = True
            self._take_terminal()
        for entry in report.stillface:
            self._enter(entry, report)

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Generator[None, Any, Any]:
        category, _letter, _word = status = yield
        if not any(kind in ("verdict", "stop") for kind, _, _ in getattr(report, "stillface", ())):
            return status
        # The verdict's line takes the place of pytest's dot. An inconclusive fixture is no error.
        reached = dict(report.user_properties).get("verdict")
        return (
            ("failed" if category == "error" and reached else category),
            "",
            str(reached or "invalid").upper(),
        )

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Generator[None]:
        if not self.active or self.config.option.setuponly:
            return (yield)
        session.exitstatus = self._exit_code(exitstatus)
        complete = self.finished == session.testscollected
        # An error in the input before anything was measured leaves nothing to archive.
        folder = self._write(session.exitstatus, complete=complete) if self.sections else None
        yield
        counts = Counter(claim["verdict"] for claim in self.claims.values())
        summary = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])
        if known := sum(c["verdict"] in MISSES and c.get("known_miss", False) for c in self.claims.values()):
            summary += f"; {known} of the misses are known for this study"
        for problem in self.problems:
            self._show(f"NOT A VALID RUN: {problem}", red=True)
        if folder:
            self._show(f"{summary or 'no verdicts'}; judge: {self.sections['judge']['name']}")
            self._show(f"report: {folder}")
        return None

    def _enter(self, entry: Entry, report: pytest.TestReport) -> None:
        kind, name, value = entry
        if kind == "verdict":
            self._reach(json.loads(str(dict(report.user_properties)["claim"])))
        elif kind == "gate" and name not in self.claims:
            self._reach(value)
        elif kind == "stage" and (name not in self.stages or not value["cached"]):
            self.stages[name] = value
        elif kind == "table":
            self.tables[name] = value
        elif kind == "figures":
            *path, last = name.split(".")
            reduce(lambda section, key: section.setdefault(key, {}), path, self.sections)[last] = value
        elif kind == "memory":
            self.peak_memory = max(self.peak_memory, value)
        elif kind in ("stop", "crash"):
            self.problems[value] = None
            if kind == "stop":
                self.bad_input |= name == "InputError"
                stoppable = self.config.pluginmanager.get_plugin("dsession") or self.session
                stoppable.shouldstop = "the run is not valid"

    def _reach(self, claim: dict[str, Any]) -> None:
        earlier = self.claims.get(claim["id"], {})
        if earlier.get("source"):
            self.problems[f"two tests have the id {claim['id']}"] = None
        self.claims[claim["id"]] = claim
        # A gate is shown once: when its fixture reaches it, or else when its test does.
        if not earlier:
            self._show(verdict_line(self._with_manipulation(claim)), **{COLOURS[claim["verdict"]]: True})

    def _with_manipulation(self, claim: dict[str, Any], *, final: bool = False) -> dict[str, Any]:
        if not claim.get("presumes") or claim["verdict"] == Verdict.NOT_RUN:
            return claim
        verdicts = {self.claims.get(name, {}).get("verdict", Verdict.NOT_RUN) for name in claim["presumes"]}
        if verdicts & set(MISSES):
            return {**claim, "notes": [*claim["notes"], "manipulation failed"]}
        if final and Verdict.NOT_RUN in verdicts:
            return {**claim, "notes": [*claim["notes"], "manipulation not checked"]}
        return claim

    def _exit_code(self, status: int) -> int:
        if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) and not self.problems:
            self.problems["it was interrupted"] = None
        counted = [claim for claim in self.claims.values() if claim["kind"] != "exploratory"]
        failed = [claim["id"] for claim in counted if claim["kind"] == "gate" and claim["verdict"] in MISSES]
        if failed and not self.problems:
            self.problems[f"gate failed: {', '.join(failed)}"] = None
        if self.problems:
            return pytest.ExitCode.USAGE_ERROR if self.bad_input else max(status, pytest.ExitCode.INTERRUPTED)
        # Gates count as the run's claims only if nothing else was selected.
        selected = [claim for claim in counted if claim.get("source")]
        selected = [claim for claim in selected if claim["kind"] != "gate"] or selected
        if all(claim["verdict"] == Verdict.NOT_RUN for claim in selected):
            self.problems["no preregistered claim ran"] = None
            return pytest.ExitCode.NO_TESTS_COLLECTED
        missed = any(claim["verdict"] in MISSES and not claim["known_miss"] for claim in selected)
        return pytest.ExitCode.TESTS_FAILED if missed else pytest.ExitCode.OK

    def _write(self, exit_code: int, *, complete: bool) -> Path:
        def place(claim: dict[str, Any]) -> tuple[bool, int, str]:
            return not claim.get("primary"), claim.get("order", -1), claim["id"]

        claims = [
            self._with_manipulation(claim, final=True) for claim in sorted(self.claims.values(), key=place)
        ]
        report = {
            "started": self.started.isoformat(timespec="seconds"),
            "seconds": round((datetime.now(UTC) - self.started).total_seconds(), 1),
            "peak_memory_gb": round(self.peak_memory, 2),
            "exit_code": int(exit_code),
            "valid": not self.problems,
            "complete": complete,
            "problems": list(self.problems),
            "prereg": {"status": "unsealed"},
            "claims": [{key: value for key, value in claim.items() if key != "order"} for claim in claims],
            **self.sections,
            "stages": list(self.stages.values()),
        }
        reports = folder_option(self.config, "reports", "reports")
        folder = write_run(reports, report, self.tables, started=self.started)
        here = self.config.invocation_params.dir
        return folder.relative_to(here) if folder.is_relative_to(here) else folder

    def _take_terminal(self) -> None:
        """File names and percentages would break up the lines of verdicts."""
        if self.terminal:
            self.terminal.showfspath = False
            self.terminal._show_progress_info = False
            if self.config.option.reportchars == "fE":
                self.terminal.reportchars = ""  # The default summary would list each miss a third time.

    def _show(self, line: str, **markup: bool) -> None:
        if self.terminal:
            self.terminal.write_line(line, **markup)
            self.terminal.flush()
