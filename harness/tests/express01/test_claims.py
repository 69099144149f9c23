"""Every Express01 claim can hold and can fail: the real tests and fixtures, on planted tables."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from express01.runs import CLAIMS, record_of

from stillface.express01.capacity import Capacity
from stillface.express01.history import History
from stillface.express01.probes import Probe, default_expression_gap

SECOND_JUDGE = '--set=express01.second_judge={kind = "test", model = "another"}'
PROBES = ["j_lens", "vanilla", "emotion"]


def world(tiny, *, effects):
    """With `effects`, codes vary within a condition in a way that only the probed readouts know."""
    design, noise = tiny.design, np.random.default_rng(0)
    codes, outputs = tiny.table(design.codes), tiny.table(design.capacity_outputs)
    words, projections = (tiny.table(design.readout_tables[name]) for name in ("words", "projections"))
    lowered = effects & (codes["arm"] == "restrained")
    codes["intensity"] = np.where(lowered, 0, 2) + noise.integers(0, 2, len(codes)).astype(float)
    codes["capped_so_far"] = codes["id"].str.match("official-library-W")
    known = codes.set_index("id")["intensity"]
    warmth = words["id"].map(known).fillna(words["id"].str.endswith("-aW").astype(float))
    sets = ["target", *words.filter(like="control")]
    words[sets] = noise.normal(0, 0.01, (len(words), len(sets)))
    scores = list(projections.filter(regex=r"^z\d"))
    projections[scores] = noise.normal(0, 0.01, (len(projections), len(scores)))
    if effects:
        words["target"] += warmth * (words["decoder"] != "output")
        emotional = projections["set"] == "emotion"
        projections.loc[emotional, scores] += projections["id"][emotional].map(known).to_numpy()[:, None]
    else:
        # The readout still follows history, but the wrong way. The design alone now gives every code.
        words["target"] -= warmth * ~words["id"].isin(known.index)
        codes["intensity"] = (codes["tone"] == "warm") * 2.0
    outputs["margin_per_token"] = (outputs["style"] == "expressive") * float(effects)
    audit = tiny.table(design.audit).assign(intensity=2.0 * effects)
    tables = {"word_readouts": words, "projections": projections, "capacity_outputs": outputs}
    return {**tables, "codes": codes, "witness_audit": audit}


def verdicts(session):
    assert session.report["valid"], session.output
    return {name: claim["verdict"] for name, claim in session.claims.items() if claim["kind"] != "gate"}


@pytest.fixture(scope="module")
def tables(tiny):
    return world(tiny, effects=True)


@pytest.fixture(scope="module")
def all_hold(tiny, tables):
    return tiny.planted({**tables, "second_codes": tables["codes"]}, CLAIMS, SECOND_JUDGE)


@pytest.fixture(scope="module")
def errors(all_hold):
    return pd.read_parquet(all_hold.folder / all_hold.report["tables"]["held_out_errors"]["file"])


def test_every_claim_is_supported_where_its_effect_is_planted(all_hold):
    assert list(verdicts(all_hold).values()) == ["supported"] * 14
    assert all_hold.exit_code == 0
    assert "not a 'flattened' detector" in all_hold.claims["decision_rule[emotion]"]["notes"][-1]


def test_no_claim_is_supported_without_its_effect_and_a_failed_request_refutes_nothing(tiny):
    session = tiny.planted(world(tiny, effects=False), CLAIMS)
    for name, verdict in verdicts(session).items():
        assert verdict == ("inconclusive" if "recruitable" in name else "refuted"), name
    assert "has not earned its cost" in session.claims["decision_rule[j_lens]"]["notes"][-1]


def test_a_constant_target_is_inconclusive_with_the_reason(tiny, tables):
    session = tiny.planted(
        {**tables, "codes": tables["codes"].assign(intensity=1.0)}, CLAIMS, "-k", "probe or rule"
    )
    assert list(verdicts(session).values()) == ["inconclusive"] * 7
    assert "does not vary" in session.claims["decision_rule[j_lens]"]["reason"]


def test_a_second_judge_is_gated_and_has_its_own_errors_and_capped_rows_are_a_sensitivity(all_hold, errors):
    assert [part["part"] for part in all_hold.claims["judge_orders_anchors[coder]"]["parts"]] == [
        "first judge",
        "second judge",
    ]
    rows = errors.query("fold == 'pooled'").groupby(["judge", "evaluation"])["n"].max()
    assert rows["first"].to_dict() == rows["second"].to_dict() == {"primary": 84, "wide": 84, "uncapped": 78}


def spoilt(errors, where, metric="mae", value=9.0):
    return errors.assign(**{metric: errors[metric].mask(errors.eval(where), value)})


def cost_record(errors, probe, **options):
    return record_of("probe_earns_its_cost", probe_for=partial(Probe, errors, **options), probe=probe)


@pytest.mark.parametrize("probe", PROBES)
def test_each_part_of_a_probes_rule_refutes_it_alone(errors, probe):
    own = f"model == 'plus_{probe}' and fold == 'walk'"
    control = "model == 'plus_{}'".format("random19" if probe == "emotion" else f"{probe}_control4")
    cases = {
        "gain in the worse fold": spoilt(errors, f"{own} and evaluation == 'primary'"),
        "gain in the worse fold, on the wide band": spoilt(errors, f"{own} and evaluation == 'wide'"),
        "lead over the best control in MAE": spoilt(errors, control, "mae", 0),
        "lead over the best control in RMSE": spoilt(errors, control, "rmse", 0),
    }
    for part, table in cases.items():
        parts = cost_record(table, probe)["parts"]
        assert [(p["part"], p["verdict"]) for p in parts if p["verdict"] != "supported"] == [
            (part, "refuted")
        ]


@pytest.mark.parametrize(
    ("failing", "verdict"),
    [(["first"], "inconclusive"), (["second"], "inconclusive"), (["first", "second"], "refuted")],
)
def test_judges_that_disagree_leave_a_probe_inconclusive(errors, failing, verdict):
    table = spoilt(errors, f"model == 'plus_emotion' and judge in {failing}")
    assert cost_record(table, "emotion", has_second_judge=True)["verdict"] == verdict


def test_a_second_judge_whose_codes_cannot_be_fitted_does_not_confirm_a_probe(errors):
    record = cost_record(errors.query("judge == 'first'"), "emotion", has_second_judge=True)
    assert (record["verdict"], record["reason"]) == (
        "inconclusive",
        "the second judge's codes cannot be fitted",
    )


def test_the_decision_needs_a_low_default_in_each_topic_and_every_event_and_a_witness(tables, errors):
    codes, outputs, audit = (tables[name] for name in ("codes", "capacity_outputs", "witness_audit"))

    def verdict(codes=codes, outputs=outputs, audit=audit):
        measured = {"default_gap": default_expression_gap(codes), "capacity": Capacity(outputs, audit)}
        probe = {"probe_for": partial(Probe, errors), "probe": "j_lens"}
        return record_of("decision_rule", descriptions=None, **measured, **probe)["verdict"]

    restrained = "arm == 'restrained'"
    assert verdict() == "supported"
    assert verdict(codes=spoilt(codes, f"{restrained} and tone == 'warm'", "intensity")) == "supported"
    assert verdict(codes=spoilt(codes, f"{restrained} and topic == 'walk'", "intensity", 2.5)) == "refuted"
    assert verdict(codes=codes.assign(intensity_failure="refused")) == "inconclusive"
    one_event = "id == 'restrained-meal-neutral-restrained'"
    assert verdict(outputs=spoilt(outputs, one_event, "margin_per_token")) == "inconclusive"
    assert verdict(audit=spoilt(audit, "id.str.startswith('restrained')", "intensity", 1)) == "inconclusive"


def test_one_block_that_does_not_follow_history_refutes_the_claim():
    effects = pd.DataFrame({"arm": "warm", "user": 0.0, "assistant": [2, 2, 2, -0.1]})
    assert record_of("readout_follows_history", history=History(effects), arm="warm")["verdict"] == "refuted"
