"""The answer says what the verdicts show, and no more."""

import pytest
from reports.pages import EXPERIMENTS, archived, claim_of, released

from stillface.reports.page import answer as answering
from stillface.statistics.records import Outcome, Verdict

NULLS = ("shift_exceeds_random_directions", "shift_exceeds_shuffled_labels")


def answer(report):
    return answering.answer(EXPERIMENTS, report, archived(report).claims)


def all_supported(**verdicts):
    """Each keyword is the start of some ids, and gives their verdict; None takes them out."""
    report = released()
    for claim in report["claims"]:
        given = [verdict for start, verdict in verdicts.items() if claim["id"].startswith(start)]
        claim["verdict"] = given[0] if given else "supported"
    return report | {"claims": [claim for claim in report["claims"] if claim["verdict"]]}


def lead(report, experiment="suppression"):
    return " ".join(answer(report).lead(experiment))


def test_the_released_runs_get_the_reading_that_the_docs_give():
    small, large = lead(released("full")), lead(released("full-360m"))
    assert "only afraid and sad reliably moved" in small
    unspecific = "did not reliably move more than random or shuffled-label ones, so that shift"
    assert all(unspecific in text for text in (small, large))
    assert "in 1 of 6 scenarios" in small
    assert "none of afraid, happy, sad and calm" in large
    assert "only happy and calm differed" in large
    assert all("no named emotion stood out" in text for text in (small, large))
    assert all("one checkpoint" not in text for text in (small, large))
    assert "negative for the J-lens and the emotion probe" in lead(released("quick"), "express01")


def test_a_run_that_supports_everything_is_not_hedged():
    text = lead(all_supported()) + lead(all_supported(), "express01")
    assert "afraid, happy, sad and calm moved as in the paper" in text
    assert "moved more than random and shuffled-label ones" in text
    assert "decision is positive" in text
    assert not {"not", "no", "only", "care:"} & set(text.split())


@pytest.mark.parametrize("verdict", ["refuted", "inconclusive"])
@pytest.mark.parametrize(
    ("claim", "said", "unsaid"),
    [
        ("emotionality_falls", "no result here is known", "made the replies"),
        ("afraid_rises", "only happy, sad and calm", "calm moved as"),
        (NULLS[0], "not shown to be about emotion", "moved more"),
        (NULLS[1], "not shown to be about emotion", "moved more"),
        ("emotion_exceeds", "no named emotion stood out", "calm stood out"),
        ("flattening_differs", "no named emotion reliably differed", "calm differed"),
        ("basis_beats_chance", "better than chance", "severity"),
        ("seeds_agree", "between training runs", "chance"),
    ],
)
def test_each_miss_changes_the_opening(claim, said, unsaid, verdict):
    text = lead(all_supported(**{claim: verdict}))
    assert said in text
    assert unsaid not in text


@pytest.mark.parametrize("absence", [None, "not_run"])
def test_a_check_that_did_not_run_is_not_taken_for_passed(absence):
    def without(*starts):
        return lead(all_supported(**dict.fromkeys(starts, absence)))

    assert "does not establish that the replies flattened" in without("emotionality_falls")
    assert "any fine-tune might do the same" in without("flattening_differs")
    assert "does not hold the overall shift against a null" in without(*NULLS)
    assert "does not show that any shift is about emotion" in without(*NULLS, "emotion_exceeds", "flattening")


def test_one_checkpoint_is_said_to_be_one():
    report = all_supported()
    claim_of(report, "afraid_rises")["notes"] = ["this checkpoint only"]
    assert "That is one checkpoint" in lead(report)


def test_a_positive_decision_is_qualified_by_the_design_baseline():
    text = lead(all_supported(**{"probe_beats_design_baseline[j_lens]": "refuted"}), "express01")
    assert "But the J-lens was not shown to beat a baseline that needs no readout" in text


def test_a_claim_with_a_bundled_name_and_the_opposite_rule_is_only_listed():
    report = all_supported()
    claim_of(report, "emotionality_falls")["rule"] = "> 0"
    assert "made the replies" not in lead(report)
    assert [claim.id for claim in answer(report).others] == ["emotionality_falls"]


def test_a_users_own_claim_is_listed_and_an_exploratory_one_is_not():
    report = released()
    own = report["claims"][0] | {"experiment": None, "primary": False}
    report["claims"] = [own, own | {"id": "hunch", "kind": "exploratory"}]
    assert (answer(report).findings, [claim.id for claim in answer(report).others]) == ({}, [own["id"]])


def test_claims_with_too_little_data_give_their_reason_and_no_number():
    report = released()
    for claim in report["claims"]:
        claim |= Outcome.without_estimate(Verdict.INCONCLUSIVE, "nothing to train on").model_dump(mode="json")
    findings = [finding for found in answer(report).findings.values() for finding in found]
    text = " ".join(sentence for finding in findings for sentence in finding.sentences)
    assert "could not be measured: nothing to train on" in text
    assert "None" not in text
    assert "decision is inconclusive" in lead(report, "express01")
