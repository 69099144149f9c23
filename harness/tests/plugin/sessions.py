"""Real pytest sessions in a copy of the suite.

`pytester` is for one test only, and it unloads every module that a session imported, which torch does not
survive. These sessions can be shared, and unload only the suite's own modules.
"""

import io
import json
import os
import subprocess
import sys
import textwrap
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest

from stillface import suite

SUITE_MODULES = ("conftest", "experiments", "fixtures")
# Other plugins are not loaded, and nor is the one that collects garbage at exit: both cost seconds.
QUICKLY = ["--disable-plugin-autoload", "-p", "no:unraisableexception", "-p", "no:cacheprovider"]
# The plugin may be imported already, and pytest would warn that it cannot rewrite its assertions.
IN_PROCESS = ["--capture=sys", "--assert=plain"]
# A folder that passes for a model as long as nothing loads it.
TOY_STUDY = """
judge = {kind = "test"}
model = {id = "toy-model", device = "cpu"}
stimuli = {narratives = "narratives.csv"}
"""
TOY_IMPORTS = """
import os, signal, time
from pathlib import Path

import pandas as pd
import pytest

from stillface.errors import InputError, NotRun, TooLittleData
from stillface.statistics.estimates import Estimate
from stillface.store import Result, staged

pytestmark = [pytest.mark.prereg]

@staged(version=1)
def numbers(work, *, value):
    with open("computed", "a") as log:
        print(work.stage.name, file=log)
    return Result(pd.DataFrame({"value": [value]}))
"""


@dataclass
class Session:
    exit_code: int
    output: str
    # The report's folder, as the last line names it.
    folder: Path | None

    @property
    def lines(self):
        return [" ".join(line.split()) for line in self.output.splitlines() if line.strip()]

    @property
    def outcomes(self):
        counts = pytest.RunResult.parse_summary_nouns(self.output.splitlines())
        return {name: count for name, count in counts.items() if name != "warnings"}

    @property
    def report(self):
        assert self.folder, self.output
        return json.loads((self.folder / "report.json").read_text(encoding="utf-8"))

    @property
    def claims(self):
        return {claim["id"]: claim for claim in self.report["claims"]}

    @property
    def verdicts(self):
        return {name: claim["verdict"] for name, claim in self.claims.items()}

    @property
    def computed(self):
        return {stage["name"] for stage in self.report["stages"] if not stage["cached"]}

    def saying(self, text):
        return [line for line in self.lines if text in line]


class Suite:
    def __init__(self, folder, *options):
        self.folder, self.options = folder, [*QUICKLY, *options]
        suite.copy_to(folder)

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(text), encoding="utf-8")

    def run(self, *arguments):
        """In this process."""
        output = io.StringIO()
        with pytest.MonkeyPatch.context() as patch, redirect_stdout(output), redirect_stderr(output):
            patch.chdir(self.folder)
            patch.setattr(sys, "path", list(sys.path))
            patch.setattr(sys, "dont_write_bytecode", True)
            outer = _unload_suite()
            try:
                exit_code = pytest.main([*self.options, *IN_PROCESS, *arguments])
            finally:
                _unload_suite()
                sys.modules.update(outer)
        return self.session(exit_code, output.getvalue())

    def start(self, *arguments, python=()):
        """In a process group of its own, as a shell would."""
        return subprocess.Popen(
            [sys.executable, *python, "-m", "pytest", *self.options, *arguments],
            cwd=self.folder,
            env={**os.environ, "OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def finish(self, process):
        output, _ = process.communicate(timeout=600)
        return self.session(process.returncode, output)

    def spawn(self, *arguments, python=()):
        return self.finish(self.start(*arguments, python=python))

    def session(self, exit_code, output):
        last = output.rstrip().rpartition("\n")[2]
        folder = self.folder / last.removeprefix("report: ") if last.startswith("report: ") else None
        return Session(int(exit_code), output, folder)


class Toy(Suite):
    """The plugin alone, on tests written for the occasion. It needs no torch."""

    FILE = "experiments/test_toy.py"

    def __init__(self, folder):
        super().__init__(folder, "--study=toy.toml")
        self.write(
            "pytest.ini", (folder / "pytest.ini").read_text().replace("= experiments", f"= {self.FILE}")
        )
        self.write_conftest()
        self.write("toy.toml", TOY_STUDY)
        self.write("narratives.csv", "emotion,text\nglad,The sun came out.\nsad,The rain set in.\n")
        self.write("toy-model/config.json", '{"num_hidden_layers": 4, "hidden_size": 8}')
        self.write("toy-model/model.safetensors", "")

    def write_conftest(self, text=""):
        """The bundled experiments, whose tables the studies have, with none of their fixtures."""
        listing = (suite.locate() / "conftest.py").read_text().partition("pytest_plugins")[0]
        self.write("conftest.py", listing + textwrap.dedent(text))

    def having(self, *tests):
        self.write(self.FILE, "\n".join([TOY_IMPORTS, *map(textwrap.dedent, tests)]))
        return self


def _unload_suite():
    names = [name for name in sys.modules if name.partition(".")[0] in SUITE_MODULES]
    return {name: sys.modules.pop(name) for name in names}
