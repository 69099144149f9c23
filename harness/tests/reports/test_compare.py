"""`stillface compare`, on reports that are changed one field at a time."""

import copy
import json
import math
import subprocess
import sys

import pytest

from stillface import suite
from stillface.__main__ import main
from stillface.statistics.estimates import Estimate
from stillface.statistics.records import Outcome, Verdict
from stillface.statistics.verdicts import Claim


def record(name, *parts, kind="claim"):
    claim = Claim()
    for part, estimate in parts:
        claim(estimate, part=part).is_above(0)
    return {"id": name, "kind": kind, **claim.record().model_dump(mode="json")}


def mean(value, *, half_width=0.002, n=60, **fields):
    return Estimate(value, interval=(value - half_width, value + half_width), n=n, **fields)


def report_of(*claims):
    return {
        "format": 1,
        "valid": True,
        "complete": True,
        "study": {"name": "tiny", "training": {"epochs": 1}},
        "model": {"id": "random:llama", "revision": "ab" * 20},
        "versions": {"torch": "2.13.0"},
        "hardware": {"device": "cpu"},
        "suppression": {"basis": {"layer": 2}},
        "claims": json.loads(json.dumps(claims)),
    }


@pytest.fixture
def report():
    return report_of(
        record("rises", (None, mean(0.0113, replications=(mean(0.0171),)))),
        record("flips", ("shift", mean(0.0451)), ("reading", mean(0.0293, replications=(mean(0.0311),)))),
        record("matches", (None, Estimate(2.4e-7)), kind="gate"),
        {
            "id": "repeats",
            **Outcome.without_estimate(Verdict.NOT_RUN, "no second scoring").model_dump(mode="json"),
        },
    )


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["stillface", "compare", *map(str, arguments)])
        with pytest.raises(SystemExit) as exited:
            main()
        return exited.value.code, "".join(capsys.readouterr())

    return run


@pytest.fixture
def compare(command, tmp_path):
    def run(before, after, *options):
        for name, report in (("old", before), ("new", after)):
            (tmp_path / name).mkdir(exist_ok=True)
            (tmp_path / name / "report.json").write_text(json.dumps(report))
        return command("old", "new", *options)

    return run


def changed(report, path, value):
    report = inner = copy.deepcopy(report)
    *steps, last = (int(key) if key.isdigit() else key for key in path.split("."))
    for key in steps:
        inner = inner[key]
    inner[last] = value
    return report


def test_a_run_equals_itself(compare, report):
    same = "SAME: all 4 gates and claims are within tolerance (rtol 0.001, atol 1e-05)"
    assert compare(report, report) == (0, f"old -> new\n\n{same}\n")


@pytest.mark.parametrize(
    ("path", "value", "line"),
    [
        ("0.verdict", "refuted", "Verdicts that changed:\n  rises: verdict supported -> refuted"),
        ("0.estimate", 0.01134, "same verdict:\n  rises: estimate 0.0113 -> 0.01134"),
        ("0.interval.1", 0.014, "rises: interval [0.0093, 0.0133] -> [0.0093, 0.014]"),
        ("0.interval", None, "rises: interval [0.0093, 0.0133] -> null"),
        ("0.interval.0", None, "rises: interval [0.0093, 0.0133] -> [null, 0.0133]"),
        ("0.n", 59, "rises: n 60 -> 59"),
        ("0.rule", "> -1", "rises: rule > 0 -> > -1"),
        ("0.kind", "exploratory", "rises: kind claim -> exploratory"),
        ("0.seeds.0.estimate", 0.5, "rises, seed 0: estimate 0.0113 -> 0.5"),
        ("0.seeds.1.verdict", "refuted", "rises, seed 1: verdict supported -> refuted"),
        ("0.seeds", [], "rises, seed 1: verdict supported -> absent"),
        ("1.parts.0.estimate", 0.5, "flips, 'shift': estimate 0.0451 -> 0.5"),
        ("1.parts.1.seeds.1.n", 3, "flips, 'reading', seed 1: n 60 -> 3"),
        ("1.parts.1.part", "other", "flips, 'other': verdict absent -> supported"),
        ("2.estimate", 5e-5, "matches: estimate 2.4e-07 -> 5e-05"),
        ("2.estimate", None, "matches: estimate 2.4e-07 -> null"),
        ("2.estimate", math.nan, "matches: estimate 2.4e-07 -> null"),
        ("2.estimate", math.inf, "matches: estimate 2.4e-07 -> null"),
        ("3.estimate", 0, "repeats: estimate null -> 0"),
    ],
)
def test_any_one_change_is_named_and_fails_either_way(compare, report, path, value, line):
    other = changed(report, f"claims.{path}", value)
    code, output = compare(report, other)
    assert line in output
    assert "DIFFERENT: 1 of 4 gates and claims moved" in output
    assert code == compare(other, report)[0] == 1


def test_the_first_part_and_seed_do_not_repeat_the_headline(compare):
    def run(value):
        first = mean(value, replications=(mean(0.3),))
        return report_of(record("flips", ("shift", first), ("reading", mean(0.2))))

    assert compare(run(0.11), run(0.12))[1].count("flips") == 1


def test_parts_with_one_name_are_each_compared(compare):
    runs = [report_of(record("all", *(("x", mean(v)) for v in (0.1, middle, 0.3)))) for middle in (0.2, 0.9)]
    assert "all, part 2: estimate 0.2 -> 0.9" in compare(*runs)[1]


@pytest.mark.parametrize(("path", "value"), [("0.estimate", 0.011302), ("2.estimate", 9e-7)])
def test_rounding_passes_unless_the_tolerances_are_zero(compare, report, path, value):
    other = changed(report, f"claims.{path}", value)
    assert compare(report, other)[0] == 0
    assert compare(report, other, "--rtol=0", "--atol=0")[0] == 1


@pytest.mark.parametrize("option", ["--rtol=0.5", "--atol=0.01"])
def test_a_wider_tolerance_covers_an_estimate_but_never_a_verdict(compare, report, option):
    assert compare(report, changed(report, "claims.0.estimate", 0.013), option)[0] == 0
    assert compare(report, changed(report, "claims.0.verdict", "inconclusive"), option)[0] == 1


def test_an_end_near_zero_is_held_to_the_size_of_its_interval(compare):
    runs = [report_of(record("wide", (None, Estimate(1.01, interval=(low, 2.0))))) for low in (1e-4, 2e-4)]
    assert compare(*runs)[0] == 0


def p_value(value):
    return Estimate(value, n=1000, unit="null bases")


def share_of_directions(count):
    return Estimate(count / 171, n=60, details={"directions": 171})


@pytest.mark.parametrize(
    ("before", "after", "excuse"),
    [
        (mean(20 / 60), mean(21 / 60), "one count in 60"),
        (mean(20 / 60), mean(22 / 60), None),
        (mean(20.5 / 60), mean(21.5 / 60), None),
        (mean(20 / 60), mean(21 / 60, half_width=0.1), None),
        (mean(20 / 60), Estimate(21 / 60, n=60), None),
        (mean(2 / 6, n=6), mean(3 / 6, n=6), None),
        (share_of_directions(160), share_of_directions(161), "one count in 171"),
        (p_value(0.111), p_value(0.098), "Monte Carlo error"),
        (p_value(0.111), p_value(0.06), None),
        (p_value(0.001), p_value(0.02), None),
    ],
)
def test_a_count_may_move_one_step_and_a_p_value_by_its_sampling_error(compare, before, after, excuse):
    runs = [report_of(record("stepped", (None, estimate))) for estimate in (before, after)]
    code, output = compare(*runs)
    assert code == (0 if excuse else 1)
    assert (f"({excuse})" in output) == ("Moved within tolerance" in output) == bool(excuse)
    assert compare(*runs, "--strict-counts")[0] == 1


def test_a_later_seeds_p_value_has_the_same_allowance(compare):
    seeded = (Estimate(0.2, n=1000, unit="null bases", replications=(p_value(p),)) for p in (0.111, 0.098))
    assert compare(*(report_of(record("exceeds", (None, estimate))) for estimate in seeded))[0] == 0


def test_claims_in_one_run_only_fail_and_their_order_does_not(compare, report):
    code, output = compare(report, changed(report, "claims.1.id", "turns"))
    assert "Only in the first run:\n  flips: supported\n\nOnly in the second run:\n  turns:" in output
    fewer = changed(report, "claims", report["claims"][1:])
    assert code == compare(report, fewer)[0] == compare(fewer, report)[0] == 1
    assert compare(report, changed(report, "claims", report["claims"][::-1]))[0] == 0


def test_partial_runs_are_called_so(compare, report):
    partial = changed(report, "deselected", ["falls"])
    assert "Left out by -k or -m:\n  1 in old\n  1 in new" in compare(partial, partial)[1]


@pytest.mark.parametrize(
    ("path", "value", "line"),
    [
        ("study.training.epochs", 2, "study.training.epochs 1 -> 2"),
        ("model.revision", "cd" * 20, "model.revision abababababab -> cdcdcdcdcdcd"),
        ("suppression.basis.layer", 3, "suppression.basis.layer 2 -> 3"),
        ("suppression.treatments", [{"id": "mine"}], "suppression.treatments.0.id null -> mine"),
        ("versions.torch", "2.14.1", "versions.torch 2.13.0 -> 2.14.1"),
        ("hardware.device", "two\nlines", r"hardware.device cpu -> 'two\nlines'"),
    ],
)
def test_how_a_run_was_made_is_shown_and_fails_nothing(compare, report, path, value, line):
    code, output = compare(report, changed(report, path, value))
    assert (code, f"  {line}\n" in output) == (0, True)


@pytest.mark.parametrize(
    ("field", "value", "line"),
    [
        ("valid", False, "new is not a valid run"),
        ("complete", False, "new is incomplete"),
        ("claims", [], "new has no claim that ran"),
    ],
)
def test_a_flawed_run_equals_nothing_not_even_itself(compare, report, field, value, line):
    flawed = changed(report, field, value)
    code, output = compare(report, flawed)
    assert line in output
    assert code == compare(flawed, report)[0] == compare(flawed, flawed)[0] == 1


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        ("format", 2, "not a report of format 1"),
        ("claims", None, "at claims:"),
        ("valid", "no", "at valid:"),
        ("claims.0.estimate", "0.0113", "at claims.0.estimate:"),
        ("claims.0.verdict", "fine", "at claims.0.verdict:"),
        ("claims.0.interval", [1], "at claims.0.interval"),
        ("claims.1.id", "rises", "has the claim rises twice"),
    ],
)
def test_a_malformed_report_is_one_line(compare, report, path, value, cause):
    code, output = compare(report, changed(report, path, value))
    assert (code, cause in output, output.count("\n")) == (2, True, 1)


@pytest.mark.parametrize("option", ["--rtol=-1", "--atol=nan", "--atol=inf"])
def test_a_senseless_tolerance_is_refused(compare, report, option):
    assert compare(report, report, option)[0] == 2


def test_a_run_may_be_named_by_its_report(compare, command, report):
    by_folder = compare(report, changed(report, "claims.0.n", 1))
    assert command("old/report.json", "new/report.json") == by_folder


@pytest.mark.parametrize("text", [None, "", '{"format": 1, "cla', "[]"])
def test_a_missing_or_cut_report_is_named(compare, command, report, tmp_path, text):
    compare(report, report)
    file = tmp_path / "new" / "report.json"
    file.unlink() if text is None else file.write_text(text)
    code, output = command("old", "new")
    assert (code, output.startswith("error: "), "new" in output) == (2, True, True)


def test_the_reference_runs_are_compared_without_torch():
    script = "import sys; sys.modules['torch'] = None; from stillface.__main__ import main; main()"
    runs = [suite.locate() / "reports" / name for name in ("tiny", "quick")]
    done = subprocess.run([sys.executable, "-c", script, "compare", *runs], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "")
    assert "study.name tiny -> quick" in done.stdout
    assert "Not whole" not in done.stdout
