"""A miss that a study's reference runs also had keeps its verdict and exits with 0."""

import pytest
from plugin.toys import HOLDS, LACKS_DATA, MISSES, STRADDLES

from stillface.errors import InputError
from stillface.reports.known_misses import known_misses, record_misses


@pytest.fixture
def referenced(toy):
    reference = toy.having(HOLDS, MISSES, LACKS_DATA).run()
    assert reference.exit_code == 1
    record_misses(toy.folder, [reference.folder])
    return toy


def test_known_misses_show_their_true_verdict_and_exit_with_0(referenced):
    session = referenced.run("-x")
    assert (session.exit_code, session.outcomes) == (0, {"passed": 1, "xfailed": 2})
    assert session.verdicts == {"holds": "supported", "misses": "refuted", "lacks_data": "inconclusive"}
    assert [claim["known_miss"] for claim in session.claims.values()] == [False, True, True]
    assert "misses REFUTED 0.8 [0.74, 0.85] rule > 0.99 published 0.995 (known miss)" in session.lines
    assert "known misses for this study: 2" in session.lines[-2]


def test_a_known_miss_may_be_supported(referenced):
    session = referenced.having("def test_misses(claim): claim(1).is_above(0)").run()
    assert session.exit_code == 0
    assert "misses SUPPORTED +1 rule > 0" in session.lines


def test_a_new_miss_beside_known_ones_exits_with_1(referenced):
    assert referenced.having(MISSES, STRADDLES).run().exit_code == 1


@pytest.mark.parametrize("body", ["1 / 0", "assert False"])
def test_a_crash_in_a_known_miss_is_not_swallowed(referenced, body):
    session = referenced.having(HOLDS, f"def test_misses(claim): {body}").run()
    assert (session.exit_code, session.outcomes) == (2, {"passed": 1, "failed": 1})


@pytest.mark.parametrize("setting", ["seed=1", "training.learning_rate=0.002", "model.dtype=float32"])
def test_known_misses_are_dropped_when_a_setting_differs(referenced, setting):
    assert referenced.run(f"--set={setting}").exit_code == 1


@pytest.mark.parametrize("file", ["flat-instruction.txt", "disclosures.csv"])
def test_known_misses_are_dropped_when_a_stimulus_differs(referenced, file):
    stimulus = referenced.folder / "fixtures" / "stimuli" / file
    stimulus.write_text(stimulus.read_text(encoding="utf-8").replace(". ", "! ", 1), encoding="utf-8")
    assert referenced.run().exit_code == 1


def test_the_list_holds_what_any_seed_missed_and_replaces_the_studys_last_one(referenced):
    old = referenced.run().report["study"]["sha256"]
    first = referenced.having(HOLDS, MISSES).run("--set=seed=1")
    second = referenced.having(STRADDLES, "@pytest.mark.exploratory" + HOLDS.replace("above", "below")).run(
        "--set=seed=2"
    )
    record_misses(referenced.folder, [first.folder, second.folder])
    assert known_misses(referenced.folder, first.report["study"]["sha256"]) == {"misses", "straddles"}
    assert known_misses(referenced.folder, old) == set()


@pytest.mark.parametrize("options", [["-x"], ["-k", "holds"]])
def test_part_of_a_run_cannot_be_the_reference(toy, options):
    session = toy.having(MISSES, HOLDS).run(*options)
    with pytest.raises(InputError, match="not a whole, valid run"):
        record_misses(toy.folder, [session.folder])
