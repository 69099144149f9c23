"""Every way in which a run is not valid exits with 2 or more, and says why."""

import pytest
from plugin.toys import HOLDS, LACKS_INPUT, MEASURES, MISSES, gated

BENT = "gate failed: ruler_is_straight REFUTED 0.5 rule < 0.1"
INTERRUPTING = """
@staged(version=1)
def interrupted(work, **inputs):
    raise KeyboardInterrupt
"""


def problem_of(session):
    (problem,) = session.report["problems"]
    assert session.exit_code == session.report["exit_code"] >= 2
    assert not session.report["valid"]
    assert session.saying("NOT A VALID RUN") == [f"NOT A VALID RUN: {problem}"]
    return problem


@pytest.mark.parametrize(
    "selection",
    [
        [],
        ["-k", "not straight"],
        ["-m", "not gate"],
        ["experiments/test_toy.py::test_protected", "experiments/test_toy.py::test_holds"],
    ],
    ids=["all", "keyword", "marker", "node id"],
)
def test_a_failed_gate_stops_the_run_and_is_reported_however_tests_are_selected(toy, selection):
    session = toy.having(gated(0.5), HOLDS).run(*selection)
    assert problem_of(session) == BENT
    assert session.verdicts == {"ruler_is_straight": "refuted"}
    assert list(session.report["tables"]) == ["ruler"]
    assert not session.report["complete"]
    assert not session.saying("GateFailed")


def test_a_failed_gates_own_test_shows_its_hypothesis(toy):
    session = toy.having(gated(0.5)).run()
    assert "The ruler does not bend." in session.lines
    assert session.outcomes == {"failed": 1}


def test_a_gate_that_measures_nan_fails(toy):
    assert problem_of(toy.having(gated("float('nan')")).run()).startswith("gate failed: ruler_is_straight")


def test_a_gate_written_as_a_plain_test_also_stops_the_run(toy):
    session = toy.having("@pytest.mark.gate" + MISSES, HOLDS).run()
    assert problem_of(session).startswith("gate failed: misses")
    assert list(session.verdicts) == ["misses"]


@pytest.mark.parametrize(
    ("test", "problem"),
    [
        ("@pytest.fixture\ndef f(): 1 / 0\ndef test_it(f, claim): pass", "it crashed: ZeroDivisionError"),
        ("def test_it(claim): 1 / 0", "it crashed: ZeroDivisionError"),
        (
            "@pytest.fixture\ndef f(): yield; 1 / 0\ndef test_it(f, claim): claim(1).is_above(0)",
            "it crashed: ZeroDivisionError",
        ),
        ("def test_it(claim): assert 1 > 2", "it crashed: AssertionError"),
        ("@pytest.mark.xfail\ndef test_it(claim): 1 / 0", "it crashed: ZeroDivisionError"),
        ("def test_it(absent, claim): pass", "it crashed: FixtureLookupError"),
        ("def test_it(claim): pass", "recorded no verdict"),
        ("def test_it(): pass", "recorded no verdict"),
        ("def test_it(claim): claim(1)", "was given no rule"),
        ("def test_it(claim): claim(1).is_above(0); claim(2)", "was given no rule"),
        ("def test_it(run, claim): run.figures('odd', {1, 2})", "a set cannot go in the report"),
        (
            "def test_it(run, claim):\n    for x in (1, 2): run.archive('t', pd.DataFrame({'x': [x]}))\n"
            "    claim(1).is_above(0)",
            "two different tables are archived as t",
        ),
    ],
    ids=[
        *("fixture", "test", "teardown", "assert", "under xfail", "unknown fixture"),
        *("no verdict", "no claim fixture", "no rule", "one part with no rule", "bad figure", "table twice"),
    ],
)
def test_a_crash_makes_the_run_invalid_and_other_claims_are_still_reported(toy, test, problem):
    session = toy.having(test, HOLDS).run()
    assert problem in problem_of(session)
    assert session.verdicts["holds"] == "supported"


def test_a_shared_fixtures_crash_is_shown_once(toy):
    session = toy.having(
        "@pytest.fixture(scope='session')\ndef f(): 1 / 0",
        "@pytest.mark.parametrize('n', range(3))\ndef test_it(n, f, claim): pass",
    ).run()
    assert problem_of(session).startswith("it[0] crashed")
    assert len(session.saying("E ZeroDivisionError")) == 1
    assert session.outcomes == {"errors": 3}


def test_a_file_that_cannot_be_collected_is_not_passed_over(toy):
    toy.having(HOLDS).write("experiments/test_broken.py", "def test_(")
    session = toy.run(toy.FILE, "experiments/test_broken.py", "--continue-on-collection-errors")
    assert problem_of(session) == "experiments/test_broken.py could not be collected"


def test_an_ordinary_test_that_fails_beside_claims_is_not_passed_over(toy):
    toy.having(HOLDS).write("experiments/test_plain.py", "def test_it(): assert False")
    assert problem_of(toy.run(toy.FILE, "experiments/test_plain.py")).endswith("test_it failed")


@pytest.mark.parametrize(
    "tests",
    [[LACKS_INPUT], ["@pytest.mark.exploratory" + HOLDS], ["@pytest.mark.gate" + HOLDS, LACKS_INPUT]],
    ids=["not run", "exploratory", "only the gate ran"],
)
def test_a_run_in_which_no_claim_ran_is_not_valid(toy, tests):
    assert problem_of(toy.having(*tests).run()) == "no preregistered claim ran"


def test_selecting_nothing_is_not_a_success(toy):
    assert toy.having(HOLDS).run("-k", "absent").exit_code == 5


def test_input_that_is_refused_midway_stops_the_run_with_one_line(toy):
    session = toy.having(HOLDS, "def test_it(claim): raise InputError('a text is too long')", MISSES).run()
    assert problem_of(session) == "a text is too long"
    assert len(session.saying("a text is too long")) == 1
    assert (session.exit_code, list(session.verdicts)) == (4, ["holds"])


def test_ctrl_c_in_the_very_first_stage_leaves_an_incomplete_report(toy):
    session = toy.having(INTERRUPTING, "def test_it(run, claim): run.table(interrupted('first'))").run()
    assert problem_of(session).startswith("it was interrupted")
    assert (session.report["complete"], session.report["claims"]) == (False, [])
    assert session.report["judge"]["name"] == "test"


def test_ctrl_c_while_the_model_is_being_found_leaves_an_incomplete_report(toy, monkeypatch):
    def interrupt(*_arguments, **_options):
        raise KeyboardInterrupt

    monkeypatch.setattr("stillface.models.handles.find_checkpoint", interrupt)
    session = toy.having(HOLDS).run()
    assert problem_of(session).startswith("it was interrupted")
    assert (session.report["complete"], session.report["study"]["name"]) == (False, "toy")


def test_ctrl_c_keeps_the_verdicts_and_stages_that_were_reached(toy):
    last = "def test_it(run, claim): run.table(interrupted('last', after=numbers('before', value=3)))"
    session = toy.having(MEASURES, INTERRUPTING, last).run()
    assert problem_of(session).startswith("it was interrupted")
    assert session.verdicts == {"measures": "supported"}
    assert session.computed == {"hash toy-model", "readings", "before"}


def test_a_test_cannot_end_the_run_early_with_success(toy):
    session = toy.having(HOLDS, "def test_it(claim): pytest.exit('enough', returncode=0)", MISSES).run()
    assert session.exit_code == 2
    assert session.saying("NOT A VALID RUN: it was interrupted")
