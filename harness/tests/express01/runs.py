"""One cold run of the tiny study, which every Express01 test shares, and the suite's real claim functions."""

import runpy
from functools import cache

import pytest
from plugin.sessions import Suite

from stillface import suite
from stillface.express01.design import Express01
from stillface.lab import Lab
from stillface.statistics.verdicts import Claim
from stillface.store import Store
from stillface.study.loading import load_study

FOLDER = "experiments/express01"
GATES, CLAIMS = f"{FOLDER}/test_0_gates.py", f"{FOLDER}/test_1_screen.py"


class TinyRun:
    def __init__(self, folder):
        self.suite = Suite(folder, "--study=tiny", "--tb=short")
        self.session = self.suite.run(FOLDER)
        assert self.session.report["valid"], self.session.output
        self.store = Store(folder / ".stillface")
        self.design = self.design_with()

    def design_with(self, *overrides):
        return Express01(Lab(load_study("tiny", overrides=overrides, root=self.suite.folder), self.store))

    def table(self, stage):
        return self.store.get(stage).table.copy()

    def planted(self, tables, *arguments):
        """A session in which these tables, by stage name, take the place of the measured ones."""
        measured = Lab.table

        def table(lab, stage):
            return tables[stage.name] if stage.name in tables else measured(lab, stage)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Lab, "table", table)
            return self.suite.run(*arguments)


@cache
def _run_in(folder):
    return TinyRun(folder)


def tiny_run(tmp_path_factory):
    return _run_in(tmp_path_factory.getbasetemp() / "express01-tiny")


@cache
def _claim_tests():
    # This session has no plugin, so it would refuse the suite's markers.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pytest.mark, "_config", None)
        return runpy.run_path(str(suite.locate() / CLAIMS))


def record_of(claim_name, **fixtures):
    """What the suite's own test of that claim records, given these values for its fixtures."""
    claim = Claim()
    _claim_tests()[f"test_{claim_name}"](claim=claim, **fixtures)
    return claim.record().model_dump(mode="json")
