"""A small suite to seal, with the command and the sessions run in this process."""

import io
import json
import shutil
from contextlib import chdir, redirect_stderr, redirect_stdout

import pytest
from plugin.sessions import QUICKLY, Toy

from stillface import suite
from stillface.__main__ import main
from stillface.lab import Lab
from stillface.seal import collecting
from stillface.seal.status import preregistration
from stillface.store import Store
from stillface.study.loading import load_study

CLAIMS, FIXTURES = "experiments/test_toy.py", "fixtures/toy.py"
CLAIMS_TEXT = '''\
"""Does the reading rise?"""

import pytest

pytestmark = [pytest.mark.primary]
MARGIN = 0.25
SIDES = ["left", "right"]


def is_steady(comparison):
    comparison.is_within(MARGIN)


@pytest.mark.gate
def test_ruler_is_straight(ruler_gate, claim):
    """The ruler does not bend."""
    claim.shows(ruler_gate)


@pytest.mark.prereg
def test_rises(reading, claim):
    """The reading rises."""
    claim(reading).is_above(0.5)


@pytest.mark.control
@pytest.mark.parametrize("side", SIDES)
def test_steady(side, claim):
    """Neither side moves."""
    is_steady(claim(0.1))
'''
FIXTURES_TEXT = """\
import pytest


@pytest.fixture(scope="session")
def ruler_gate(run):
    with run.gate("ruler_is_straight", experiment="suppression") as gate:
        gate(0.0, part="bend").is_below(0.01)
    return gate


@pytest.fixture(scope="session")
def reading(ruler_gate):
    return 2.0
"""


class Desk(Toy):
    def __init__(self, folder):
        super().__init__(folder)
        shutil.rmtree(folder / "experiments")
        for file in (folder / "fixtures").glob("[a-z]*.py"):
            file.unlink()
        self.write_conftest('pytest_plugins = ["fixtures.toy"]\n')
        self.write("experiments/__init__.py", "")
        self.write(CLAIMS, CLAIMS_TEXT)
        self.write(FIXTURES, FIXTURES_TEXT)

    def copy(self, folder):
        other = object.__new__(Desk)
        other.folder, other.options = shutil.copytree(self.folder, folder), self.options
        return other

    def edit(self, name, old, new):
        text = (self.folder / name).read_text(encoding="utf-8")
        assert old in text
        self.write(name, text.replace(old, new))

    def freeze(self, *options, spawning=False):
        """The exit code and the output."""
        output = io.StringIO()
        with pytest.MonkeyPatch.context() as patch, redirect_stdout(output), redirect_stderr(output):
            patch.chdir(self.folder)
            patch.setattr("sys.argv", ["stillface", "freeze", "--study=toy.toml", *options])
            if not spawning:
                patch.setattr(collecting, "run_pytest", self._run_pytest)
            with pytest.raises(SystemExit) as exited:
                main()
        return exited.value.code, output.getvalue()

    def lab(self, *overrides, study="toy.toml"):
        with chdir(self.folder):
            return Lab(load_study(study, overrides=overrides), Store(self.folder / ".stillface"))

    def prereg(self, *overrides):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(collecting, "run_pytest", self._run_pytest)
            return preregistration(self.lab(*overrides), self.folder, collecting.collect(self.folder))

    def _run_pytest(self, _root, arguments):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(self, "options", QUICKLY)
            session = self.run(*arguments)
        return session.exit_code, session.output

    @property
    def lock(self):
        return self.folder / suite.LOCK

    def seals(self, study="toy"):
        return json.loads(self.lock.read_text(encoding="utf-8"))["studies"][study]["seals"]

    @property
    def documents(self):
        files = sorted((self.folder / suite.PREREGISTRATIONS).iterdir())
        return {file.name: file.read_text(encoding="utf-8") for file in files}
