"""A claim is only as good as those that it presumes, whatever was selected."""

import pytest
from plugin.toys import HOLDS, LACKS_DATA, LACKS_INPUT, MISSES, STRADDLES


def presuming(name, *, called="inside", value=1):
    return f'@pytest.mark.presumes("{name}")\ndef test_{called}(claim): claim({value}).is_above(0)'


@pytest.mark.parametrize("value", [1, -1])
@pytest.mark.parametrize("presumed", ["misses", "straddles", "lacks_data"])
def test_a_claim_whose_presumption_misses_is_inconclusive_and_keeps_its_estimate(toy, presumed, value):
    session = toy.having(presuming(presumed, value=value), MISSES, STRADDLES, LACKS_DATA).run()
    claim = session.claims["inside"]
    assert (claim["verdict"], claim["estimate"]) == ("inconclusive", value)
    assert claim["own_verdict"] == ("supported" if value > 0 else "refuted")
    assert presumed in session.saying("inside INCONCLUSIVE")[0]


def test_a_presumption_that_holds_changes_nothing(toy):
    claim = toy.having(presuming("holds"), HOLDS).run().claims["inside"]
    assert (claim["verdict"], claim["notes"], claim["reason"]) == ("supported", [], None)


def test_one_that_the_study_cannot_run_leaves_the_verdict_with_a_remark(toy):
    session = toy.having(presuming("lacks_input"), LACKS_INPUT).run()
    assert session.verdicts["inside"] == "supported"
    assert "lacks_input" in session.claims["inside"]["notes"][0]


def test_a_miss_passes_down_a_chain(toy):
    session = toy.having(presuming("inside", called="outer"), presuming("misses"), MISSES).run("-k", "outer")
    assert session.verdicts == {"misses": "refuted", "inside": "inconclusive", "outer": "inconclusive"}


@pytest.mark.parametrize(
    "selection",
    [["-k", "inside"], ["-m", "presumes"], ["experiments/test_toy.py::test_inside"]],
    ids=["keyword", "marker", "node id"],
)
def test_a_presumption_is_measured_whatever_is_selected(toy, selection):
    session = toy.having(HOLDS, MISSES, presuming("misses")).run(*selection)
    assert session.verdicts == {"misses": "refuted", "inside": "inconclusive"}
    assert "misses" not in session.report["deselected"]
    assert session.report["complete"]


def test_a_presumption_is_found_in_a_file_that_was_not_named(toy):
    toy.write(
        "experiments/test_other.py",
        "import pytest\npytestmark = [pytest.mark.prereg]\n" + presuming("misses"),
    )
    session = toy.having(MISSES).run("experiments/test_other.py")
    assert session.verdicts == {"misses": "refuted", "inside": "inconclusive"}


@pytest.mark.parametrize(
    ("tests", "cause"),
    [
        ([HOLDS, presuming("hold")], "did you mean holds?"),
        ([presuming("outer"), presuming("inside", called="outer")], "presume each other"),
    ],
)
def test_an_unknown_id_or_a_cycle_is_an_error_at_collection(toy, tests, cause):
    session = toy.having(*tests).run("--collect-only")
    assert session.exit_code == 4
    assert session.saying(cause)


def test_every_worker_knows_a_presumptions_verdict_and_it_is_reported_once(toy):
    claims = [presuming("misses", called=f"inside_{n}") for n in range(6)]
    session = toy.having(MISSES, *claims).spawn("-p", "xdist.plugin", "-n", "2")
    assert [claim["verdict"] for claim in session.report["claims"]] == ["refuted", *["inconclusive"] * 6]
