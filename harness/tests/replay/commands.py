"""`stillface verify` as a user meets it, in this process."""

import hashlib
import json
import sys
from contextlib import chdir, contextmanager
from dataclasses import dataclass

import pandas as pd
from plugin.sessions import _unload_suite
from typer.testing import CliRunner

from stillface.__main__ import app


@dataclass
class Verification:
    exit_code: int
    output: str

    def lines(self, start):
        return [line.removeprefix(start) for line in self.output.splitlines() if line.startswith(start)]

    @property
    def problems(self):
        return self.lines("PROBLEM: ")

    @property
    def notes(self):
        return self.lines("note: ")

    def names(self, *texts):
        """Whether one problem holds all these texts."""
        return any(all(text in problem for text in texts) for problem in self.problems)


def verify(run, *arguments, cwd):
    outer = _unload_suite()
    try:
        with chdir(cwd):
            result = CliRunner().invoke(app, ["verify", str(run), *arguments], catch_exceptions=False)
    finally:
        _unload_suite()
        sys.modules.update(outer)
    return Verification(result.exit_code, result.output)


@contextmanager
def editing(run):
    """The report, and its claims by id."""
    report = json.loads((run / "report.json").read_text(encoding="utf-8"))
    yield report, {claim["id"]: claim for claim in report["claims"]}
    (run / "report.json").write_text(json.dumps(report), encoding="utf-8")


@contextmanager
def forging(run, name):
    """A table, whose hash is then brought up to date."""
    with editing(run) as (report, _):
        file = run / report["tables"][name]["file"]
        yield (table := pd.read_parquet(file))
        table.to_parquet(file, index=False)
        report["tables"][name]["sha256"] = hashlib.sha256(file.read_bytes()).hexdigest()
