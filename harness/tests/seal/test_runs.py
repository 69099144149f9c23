"""What a run says about its seal, in the terminal and in the report."""

import pytest
from seal.desks import CLAIMS, CLAIMS_TEXT

from stillface import provenance

ADDED = """

@pytest.mark.parametrize("n", range(2))
def test_late(n, claim):
    claim(1).is_above(0)
"""


def test_a_whole_sealed_run_says_so_in_one_line(sealed):
    session, [seal] = sealed.run(), sealed.seals()
    assert session.report["prereg"] == {
        "status": "sealed",
        "digest": seal["digest"],
        "sealed_at": seal["at"],
        "commit": None,
        "after_data": False,
        "differences": [],
        "amendments": [],
        "claims": {},
        "missing": [],
    }
    assert session.lines[-3] == f"preregistration: sealed (digest {seal['digest'][:12]})"
    assert not any(claim["notes"] for claim in session.claims.values())


@pytest.mark.parametrize(
    "selection", [["-k", "rises or left"], [f"{CLAIMS}::test_rises", f"{CLAIMS}::test_steady[left]"]]
)
def test_a_partial_run_cannot_pass_for_a_whole_one(sealed, unsealed, selection):
    session = sealed.run(*selection)
    assert session.report["prereg"]["missing"] == ["steady[right]"]
    assert session.saying("partial run")[0].endswith("sealed claims that did not run: 1 (steady[right])")
    session = unsealed.run(*selection)
    assert session.report["prereg"] == {"status": "unsealed"}
    assert session.report["deselected"] + session.report["unreached"] == ["steady[right]"]
    assert session.saying("partial run")[0].endswith(": 1 (steady[right])")


def test_added_and_changed_claims_are_marked_on_their_lines_under_xdist(sealed):
    sealed.write(CLAIMS, CLAIMS_TEXT.replace("(0.5)", "(0.4)") + ADDED)
    session = sealed.spawn("-p", "xdist.plugin", "-n", "1", "-k", "not right")
    prereg = session.report["prereg"]
    assert (session.exit_code, prereg["status"], len(prereg["differences"])) == (0, "deviated", 3)
    assert prereg["claims"] == {"rises": "changed", "late[0]": "added", "late[1]": "added"}
    assert prereg["missing"] == ["steady[right]"]
    assert session.claims["late[1]"]["notes"] == ["added after the seal"]
    assert session.saying("rises SUPPORTED")[0].endswith("(changed after the seal)")
    assert session.saying("preregistration: deviated")


def test_an_amended_claim_stays_marked(sealed):
    sealed.run()
    sealed.edit(CLAIMS, "(0.5)", "(0.4)")
    sealed.freeze("--amend=Too strict")
    session = sealed.run()
    assert session.claims["rises"]["notes"] == ["changed by amendment 1, after data"]
    assert session.saying("preregistration: amended")[0].endswith("amendments: 1, of which after data: 1)")


def test_an_edited_copy_of_a_sealed_test_does_not_pass_for_it(sealed):
    sealed.write("elsewhere/test_copy.py", CLAIMS_TEXT.replace("(0.5)", "(0.4)"))
    prereg = sealed.run("elsewhere", "-k", "rises").report["prereg"]
    assert (prereg["status"], prereg["claims"]) == ("deviated", {"rises": "changed"})
    assert "(elsewhere/test_copy.py) ran" in prereg["differences"][0]


def test_exploring_outside_the_experiments_leaves_the_seal_whole(sealed):
    sealed.write("ideas/test_idea.py", f"import pytest\npytestmark = pytest.mark.exploratory{ADDED}")
    session = sealed.run("experiments", "ideas")
    assert session.report["prereg"]["status"] == "sealed"
    assert session.claims["late[0]"]["notes"] == ["added after the seal"]


def test_tests_that_are_made_by_code_or_kept_in_classes_are_sealed(unsealed):
    unsealed.write(
        CLAIMS,
        """
        def made(floor):
            return lambda claim: claim(1).is_above(floor) and None

        test_made = made(0)

        class TestKept:
            def test_kept(self, claim):
                claim(1).is_above(0.5)
        """,
    )
    unsealed.freeze()
    assert unsealed.run().report["prereg"]["status"] == "sealed"
    unsealed.edit(CLAIMS, "made(0)", "made(-1)")
    assert unsealed.prereg()["claims"] == {"made": "changed"}


def test_a_damaged_lock_stops_a_run_before_any_work(sealed):
    sealed.lock.write_text("<<<<<<< HEAD")
    session = sealed.run()
    assert (session.exit_code, session.folder) == (4, None)
    assert session.saying("prereg.lock cannot be read")


def test_express01_on_its_own_checkpoints_is_described_without_the_base_model(unsealed):
    arms = [f"express01.arms.{arm}.id=toy-model" for arm in ("official", "restrained", "warm")]
    lab = unsealed.lab("model.id=fixtures", *arms)
    assert provenance.describe(lab, unsealed.folder, ["express01"])["model"]["id"] == "toy-model"


def test_claims_in_a_file_that_is_ignored_or_broken_are_not_lost_from_sight(unsealed):
    unsealed.write("experiments/test_more.py", "def test_more(claim):\n    claim(1).is_above(0)\n")
    unsealed.write("experiments/test_broken.py", "import absent\n")
    session = unsealed.run(
        "experiments", *(f"--ignore=experiments/test_{name}.py" for name in ("more", "broken"))
    )
    assert (session.exit_code, session.report["unreached"]) == (0, ["more", "experiments/test_broken.py"])
