"""`stillface verify`: a pytest session of the suite's own claims, over an archived run's tables."""

import io
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import pytest

from stillface.errors import InputError
from stillface.plugin.items import id_of, kind_of, labels_of
from stillface.plugin.recording import RECORDER
from stillface.replay.archived import ArchivedSource
from stillface.replay.audit import Audit, Recomputed
from stillface.replay.copies import check_copies
from stillface.replay.files import check_files
from stillface.replay.findings import Finding
from stillface.replay.identity import check_identity
from stillface.replay.lab import RecordedLab
from stillface.replay.stated import StatedReport, check_known_misses, check_outcome
from stillface.reports.ledger import Ledger
from stillface.reports.runs import ArchivedRun
from stillface.study.files import validated

# The suite's own options could select tests, start workers or write files, and so could other plugins.
OPTIONS = ("--override-ini=addopts=", "--disable-plugin-autoload", "-p", "no:cacheprovider")
# It runs inside another program, whose streams and modules it must leave alone.
EMBEDDED = ("--capture=sys", "--assert=plain", "-p", "no:unraisableexception", "-p", "no:faulthandler")


def verify_run(run: ArchivedRun, root: Path) -> list[Finding]:
    """It runs the code of the suite at `root`, and none from the run's folder."""
    validated(StatedReport, run.report, run.file)
    source = ArchivedSource(run)
    # The suite's own code is imported from here on, and must leave no bytecode in its folder.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", True)
        lab = RecordedLab(run.study(root=root), source)
        recomputed = _recompute(lab, source, root)
    findings = [*check_files(run.folder, run.report), *check_copies(run.folder, run.report)]
    findings += [
        *check_outcome(run),
        *check_identity(run.report, type(lab.study)),
        *check_known_misses(run, root),
    ]
    return [*findings, *Audit(source, recomputed, root).findings()]


def _recompute(lab: RecordedLab, source: ArchivedSource, root: Path) -> Recomputed:
    verifier, output = Verifier(lab, source), io.StringIO()
    with pytest.MonkeyPatch.context() as patch, chdir(root), redirect_stdout(output), redirect_stderr(output):
        patch.setattr(sys, "path", list(sys.path))
        for variable in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS"):
            patch.delenv(variable, raising=False)
        status = pytest.main(
            [*OPTIONS, *EMBEDDED, "-p", "stillface.plugin", "--tb=short", "-q", f"--rootdir={root}"],
            plugins=[verifier],
        )
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED):
        last = "\n".join(output.getvalue().strip().splitlines()[-12:])
        raise InputError(f"the suite in {root} did not run to its end, so nothing is verified:\n{last}")
    return verifier.recomputed


class Verifier:
    """Takes the reporter's place."""

    def __init__(self, lab: RecordedLab, source: ArchivedSource) -> None:
        self.lab, self.source = lab, source
        # A gate that only its fixture reached has no source, and its test did not run.
        self.stated = {claim.id: claim for claim in source.run.claims if claim.source}
        # The seal's remarks on a claim are the report's own.
        about = {"prereg": source.record.get("prereg", {})}
        self.recomputed = Recomputed(
            [one.name for one in lab.study.experiments],
            reported=Ledger(about=about),
            whole=Ledger(about=about),
        )

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        recorder = config.stash[RECORDER]
        # Under xdist, other workers may have reached verdicts after a gate failed.
        recorder.lab, recorder.is_verifying = self.lab, True
        config.pluginmanager.unregister(name="stillface-reporter")

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = sorted(filter(kind_of, items), key=lambda item: id_of(item) not in self.stated)
        self.recomputed.tests = {id_of(item): labels_of(item) for item in items}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> None:
        self.source.claim = self.stated.get(id_of(item))

    def pytest_runtest_logreport(self, report: Any) -> None:
        ledgers = [self.recomputed.whole, *([self.recomputed.reported] if self.source.claim else [])]
        for kind, name, value in getattr(report, "stillface", ()):
            for ledger in ledgers:
                if kind in ("verdict", "table", "statistics"):
                    ledger.enter(kind, name, value)
        if report.failed and self.source.claim:
            crash = getattr(report.longrepr, "reprcrash", None)
            cause = crash.message if crash else report.longreprtext
            self.recomputed.failures.setdefault(self.source.claim.id, cause.strip().partition("\n")[0])
