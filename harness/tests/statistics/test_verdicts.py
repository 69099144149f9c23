import json
from math import inf, nan

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stillface.reports.lines import verdict_line
from stillface.reports.runs import ArchivedRun
from stillface.statistics.estimates import MIN_PAIRS, Estimate, in_every_seed
from stillface.statistics.records import ClaimRecord, Outcome, Verdict
from stillface.statistics.verdicts import Claim

RULES = ["is_above", "is_below", "is_at_least", "is_at_most", "is_within", "equals"]
HOLDS, MISSES, STRADDLES = Estimate(2, (1, 3)), Estimate(-2, (-3, -1)), Estimate(1, (-1, 3))


def record(estimate, rule="is_above", threshold=0):
    claim = Claim()
    getattr(claim(estimate), rule)(threshold)
    return claim.record().model_dump(mode="json")


@pytest.mark.parametrize(
    ("rule", "threshold", "value", "interval", "verdict"),
    [
        ("is_above", 0, 2, (1, 3), "supported"),
        ("is_above", 0, 1, (-1, 3), "inconclusive"),
        ("is_above", 0, -1, (-3, 1), "inconclusive"),
        ("is_above", 0, -2, (-3, -1), "refuted"),
        ("is_above", 0, 1, (0, 2), "inconclusive"),
        ("is_above", 0, 0, (0, 0), "refuted"),
        ("is_above", 0, 1e-300, None, "supported"),
        ("is_above", 0, -1, (1, 2), "inconclusive"),
        ("is_above", 0.3, 0.1 + 0.2, None, "refuted"),
        ("is_below", 1, 1, None, "refuted"),
        ("is_at_least", 1, 2, (1, 3), "supported"),
        ("is_at_most", 0.3, 0.1 + 0.2, None, "supported"),
        ("is_within", 0.25, 0, (-0.25, 0.25), "supported"),
        ("is_within", 0.25, 0, (-0.1, 0.3), "inconclusive"),
        ("is_within", 0.25, 0.5, (-1, 1), "inconclusive"),
        ("is_within", 0.25, -0.5, (-1, -0.3), "refuted"),
        ("equals", 0, 0, None, "supported"),
        ("equals", 0, 1e-300, None, "refuted"),
    ],
)
def test_a_verdict_takes_the_whole_interval_into_account(rule, threshold, value, interval, verdict):
    assert record(Estimate(value, interval), rule, threshold)["verdict"] == verdict


@given(st.lists(st.integers(-4, 4), min_size=3, max_size=3), st.integers(0, 3), st.sampled_from(RULES))
def test_a_verdict_says_whether_all_none_or_some_of_the_interval_meets_the_rule(ends, threshold, rule):
    low, value, high = sorted(ends)
    meets = {
        "is_above": lambda x: x > threshold,
        "is_below": lambda x: x < threshold,
        "is_at_least": lambda x: x >= threshold,
        "is_at_most": lambda x: x <= threshold,
        "is_within": lambda x: abs(x) <= threshold,
        "equals": lambda x: x == threshold,
    }[rule]
    met = [meets(x) for x in range(low, high + 1)]
    expected = "supported" if all(met) else "inconclusive" if any(met) else "refuted"
    assert record(Estimate(value, (low, high)), rule, threshold)["verdict"] == expected


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("bad", [nan, inf, -inf])
def test_a_number_that_is_not_finite_settles_nothing(rule, bad):
    records = {
        "estimate": record(bad, rule, 1),
        "interval": record(Estimate(1, (1, bad)), rule, 1),
        "threshold": record(1, rule, bad),
    }
    for what, found in records.items():
        assert (found["verdict"], found["reason"]) == ("inconclusive", f"the {what} is undefined")


@pytest.mark.parametrize("value", [-1, 1])
def test_too_few_pairs_settle_nothing(value):
    few, enough = (record(Estimate(value, n=n, unit="prompts").needing(MIN_PAIRS)) for n in (29, 30))
    assert (few["verdict"], few["reason"]) == ("inconclusive", "29 valid prompts, and 30 are needed")
    assert enough["verdict"] != "inconclusive"


def test_a_doubt_is_not_cleared_by_a_later_check_that_passes():
    assert record(HOLDS.doubted("the judge failed").doubted(None).needing(0))["reason"] == "the judge failed"


@pytest.mark.parametrize(
    ("seeds", "verdict", "reason"),
    [
        ([HOLDS, HOLDS], "supported", None),
        ([MISSES, MISSES], "refuted", None),
        ([HOLDS, STRADDLES], "inconclusive", "supported at 2 in seed 0, inconclusive at 1 in seed 1"),
        ([MISSES, STRADDLES], "inconclusive", "refuted at -2 in seed 0, inconclusive at 1 in seed 1"),
        ([MISSES, HOLDS], "inconclusive", "refuted at -2 in seed 0, supported at 2 in seed 1"),
        ([HOLDS, Estimate(nan)], "inconclusive", "in seed 1: the estimate is undefined"),
    ],
)
def test_a_claim_is_settled_only_if_every_seed_agrees(seeds, verdict, reason):
    found = record(in_every_seed(seeds))
    assert (found["verdict"], found["reason"], found["estimate"]) == (verdict, reason, seeds[0].value)
    assert [seed["verdict"] for seed in found["seeds"]] == [record(seed)["verdict"] for seed in seeds]


@pytest.mark.parametrize(
    ("first", "second", "verdict", "reason"),
    [
        (HOLDS, HOLDS, "supported", None),
        (HOLDS, STRADDLES, "inconclusive", "treated"),
        (STRADDLES, MISSES, "refuted", "treated"),
        (MISSES, HOLDS, "refuted", None),
    ],
)
def test_a_compound_claim_is_as_weak_as_its_weakest_part_and_leads_with_it(first, second, verdict, reason):
    claim = Claim()
    claim(first, part="shift", published=0.045).is_above(0)
    claim(second, part="treated").is_above(0)
    found = claim.record().model_dump(mode="json")
    assert (found["verdict"], found["reason"]) == (verdict, reason)
    assert (found["estimate"], found["published"]) == (
        (second.value, None) if reason else (first.value, 0.045)
    )
    assert [part["part"] for part in found["parts"]] == ["shift", "treated"]


def test_a_claim_without_an_estimate_or_a_rule_is_an_error():
    claim = Claim()
    with pytest.raises(TypeError, match="no verdict"):
        claim.record()
    claim(HOLDS)
    with pytest.raises(TypeError, match="no rule"):
        claim.record()


@pytest.mark.parametrize(("threshold", "text"), [(0, "> 0"), (0.9995, "> 0.9995"), (1 / 3, "> 0.333")])
def test_a_rule_shows_its_threshold_as_written(threshold, text):
    assert record(1, threshold=threshold)["rule"] == text


def test_a_claim_that_did_not_run_has_the_fields_of_one_that_did():
    assert (
        Outcome.without_estimate(Verdict.NOT_RUN, "no sham").model_dump(mode="json").keys()
        == record(HOLDS).keys()
    )


@pytest.mark.parametrize(
    ("p", "verdict"), [(0.05, "supported"), (0.051, "inconclusive"), (1, "inconclusive")]
)
def test_a_large_p_value_refutes_nothing(p, verdict):
    assert record(Estimate(p, is_p_value=True), "is_at_most", 0.05)["verdict"] == verdict


@pytest.mark.parametrize(
    ("estimate", "verdict"),
    [(0.5, "supported"), (-1, "refuted"), (2, "refuted"), (Estimate(0.5, (0.2, 2)), "inconclusive")],
)
def test_chained_rules_make_a_range(estimate, verdict):
    claim = Claim()
    claim(estimate).is_above(0).is_below(1)
    assert (claim.record().verdict, claim.record().rule) == (verdict, "> 0 and < 1")


def test_a_line_shows_the_seed_that_missed():
    line = verdict_line(ClaimRecord(id="rises", **record(in_every_seed([HOLDS, MISSES]))))
    assert line.split()[:3] == ["rises", "INCONCLUSIVE", "-2"]


@pytest.mark.parametrize("rule", RULES)
def test_a_record_keeps_its_rules_bounds_through_json_and_an_older_report_gets_the_same(rule, tmp_path):
    fields = {"id": "rises", **record(HOLDS, rule, 0.25)}
    [bound] = ClaimRecord(**fields).bounds
    assert 0.25 in (bound.low, bound.high)
    del fields["bounds"]
    (tmp_path / "report.json").write_text(json.dumps({"format": 1, "claims": [fields]}))
    assert ArchivedRun(tmp_path).claims[0].bounds == (bound,)
