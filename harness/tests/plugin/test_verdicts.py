"""What a valid run shows, and how it exits."""

import json
from xml.etree import ElementTree

import pytest
from plugin.toys import HOLDS, LACKS_DATA, LACKS_INPUT, MISSES, STRADDLES, gated

EVERY_VERDICT = (HOLDS, MISSES, STRADDLES, LACKS_INPUT, LACKS_DATA)
EXPLORATORY = "@pytest.mark.exploratory\n"


@pytest.mark.parametrize(
    ("test", "line", "outcome", "exit_code"),
    [
        (HOLDS, "holds SUPPORTED +0.011 [+0.009, +0.014] rule > 0 published +0.012", "passed", 0),
        (MISSES, "misses REFUTED 0.8 [0.74, 0.85] rule > 0.99 published 0.995", "failed", 1),
        (STRADDLES, "straddles INCONCLUSIVE +0.1 [-0.1, +0.3] rule > 0", "failed", 1),
        (LACKS_DATA, "lacks_data INCONCLUSIVE (nothing to train on)", "failed", 1),
        (LACKS_INPUT, "lacks_input NOT_RUN (the study has no sham)", "skipped", 0),
    ],
    ids=["supported", "refuted", "straddling", "too little data", "not run"],
)
def test_each_verdict_has_its_line_its_outcome_and_its_exit_code(toy, test, line, outcome, exit_code):
    session = toy.having(test, "def test_other(claim): claim(1).is_above(0)").run()
    name, verdict = line.split()[:2]
    assert line in session.lines
    assert session.outcomes == {"passed": 1, outcome: 2 if outcome == "passed" else 1}
    assert session.verdicts[name] == verdict.lower()
    assert session.exit_code == session.report["exit_code"] == exit_code
    assert session.report["valid"]
    assert session.report["complete"]


def test_a_miss_prints_its_line_and_hypothesis_and_no_traceback(toy):
    lines = toy.having(MISSES).run().lines
    assert not any(line.startswith(toy.FILE) for line in lines)
    start = next(place for place, line in enumerate(lines) if "_ test_misses _" in line)
    assert lines[start + 1 : start + 3] == [
        "misses REFUTED 0.8 [0.74, 0.85] rule > 0.99 published 0.995",
        "The seeds agree.",
    ]
    assert "1 failed" in lines[start + 3]


@pytest.mark.parametrize("option", ["-q", "-qq", "-v", "-ra", "-s", "--tb=line"])
def test_verdicts_and_the_reports_name_are_shown_in_every_style(toy, option):
    session = toy.having(*EVERY_VERDICT).run(option)
    for name, verdict in session.verdicts.items():
        assert any(line.startswith(f"{name} {verdict.upper()}") for line in session.lines)
    assert session.lines[-2:] == [
        "1 supported, 1 refuted, 2 inconclusive, 1 not_run; judge: test",
        f"report: reports/{session.report['run']}",
    ]


def test_stopping_at_the_first_miss_is_valid_but_incomplete(toy):
    session = toy.having(HOLDS, MISSES, STRADDLES).run("-x")
    assert session.verdicts == {"holds": "supported", "misses": "refuted"}
    assert (session.exit_code, session.report["valid"], session.report["complete"]) == (1, True, False)
    assert "incomplete" in session.lines[-2]


def test_junit_has_each_verdict_and_counts_no_miss_as_an_error(toy):
    session = toy.having(*EVERY_VERDICT).run("--junitxml=junit.xml")
    results = ElementTree.parse(toy.folder / "junit.xml").find("testsuite")
    assert [results.get(count) for count in ("tests", "failures", "errors", "skipped")] == list("5301")
    for case in results.iter("testcase"):
        properties = {entry.get("name"): entry.get("value") for entry in case.iter("property")}
        claim = session.claims[case.get("name").removeprefix("test_")]
        assert properties["verdict"] == claim["verdict"]
        assert json.loads(properties["claim"]) == claim


def test_markers_give_a_claims_kind_and_put_primary_claims_first(toy, monkeypatch):
    monkeypatch.setattr("stillface.plugin.recording.check_study", lambda _lab, **_options: None)
    session = toy.having(
        "@pytest.mark.control\n@pytest.mark.generic" + HOLDS,
        '@pytest.mark.primary\n@pytest.mark.suppression\n@pytest.mark.parametrize("x", ["a"])',
        "def test_leads(x, claim): claim(1).is_above(0)",
    ).run()
    assert [(c["id"], c["kind"], c["experiment"], c["notes"]) for c in session.report["claims"]] == [
        ("leads[a]", "claim", "suppression", []),
        ("holds", "control", None, ["almost any steady shift satisfies this"]),
    ]


@pytest.mark.parametrize("options", [[], ["-x"]])
def test_exploratory_misses_and_crashes_leave_the_exit_code_alone(toy, options):
    session = toy.having(
        EXPLORATORY + MISSES,
        EXPLORATORY + "def test_crashes(claim): 1 / 0",
        EXPLORATORY + "def test_is_refused(claim): raise InputError('no such file')",
        EXPLORATORY + "def test_says_nothing(claim): pass",
        "@pytest.fixture\ndef untidy():\n    yield\n    raise KeyError('left over')",
        EXPLORATORY + "def test_untidy(untidy, claim): claim(1).is_above(0)",
        HOLDS,
    ).run(*options)
    assert (session.exit_code, session.report["complete"]) == (0, True)
    assert session.verdicts["misses"] == "refuted"
    assert session.claims["crashes"]["reason"] == "crashed: ZeroDivisionError: division by zero"
    assert session.saying("> def test_crashes(claim): 1 / 0")
    assert session.saying("KeyError: 'left over'")


def test_a_gate_with_nothing_to_measure_is_a_miss_and_not_a_failed_gate(toy):
    session = toy.having(LACKS_DATA.replace("def test", "@pytest.mark.gate\ndef test"), HOLDS).run()
    assert session.verdicts == {"lacks_data": "inconclusive", "holds": "supported"}
    assert (session.exit_code, session.report["valid"]) == (1, True)


def test_a_passed_gate_is_shown_once_and_recorded_when_its_test_is_deselected(toy):
    selected, deselected = toy.having(gated(0.0)).run(), toy.run("-k", "protected")
    for session in (selected, deselected):
        assert session.verdicts == {"ruler_is_straight": "supported", "protected": "supported"}
        assert len(session.saying("ruler_is_straight")) == 1
        assert session.claims["ruler_is_straight"].keys() == session.claims["protected"].keys()


def test_gates_alone_make_a_valid_run(toy):
    session = toy.having(gated(0.0)).run("-m", "gate")
    assert session.exit_code == 0
    assert session.report["deselected"] == ["protected"]


def test_a_session_without_claims_is_left_as_pytest_has_it(toy):
    toy.write(toy.FILE, "def test_passes(): pass\ndef test_fails(): assert False")
    session = toy.run()
    assert (session.exit_code, session.outcomes) == (1, {"passed": 1, "failed": 1})
    assert not (toy.folder / "reports").exists()
    assert not (toy.folder / ".stillface").exists()
