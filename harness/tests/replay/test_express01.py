"""Replaying Express01, on stand-ins for its release."""

import json
import shutil

import pandas as pd
import pytest
from plugin.sessions import Suite
from replay import express01_clone
from replay.commands import verify
from replay.express01_clone import CAPTURES

from stillface import suite
from stillface.errors import InputError, NotRun
from stillface.express01.probes import default_expression_gap
from stillface.replay.releases import open_release


def source_of(folder):
    return open_release(folder, root=suite.locate(), experiments=suite.experiments(suite.locate())).source


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    return Suite(tmp_path_factory.mktemp("suite"))


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return express01_clone.build(tmp_path_factory.mktemp("clone"))


@pytest.fixture(scope="module")
def replayed(own, planted):
    own.write("audit.csv", "id,intensity\nrestrained-meal-negative-expressive,2\n")
    return own.run("-m", "prereg", f"--release={planted}", "--set=express01.stimuli.audit=audit.csv")


@pytest.fixture
def few(planted, tmp_path):
    """The clone with one capture of each kind."""
    clone = shutil.copytree(planted, tmp_path / "clone", ignore=shutil.ignore_patterns("*-t?.*", "*-*-*-*.*"))
    for name in ("B-walk-WG-t4", "C-walk-S-uN-aW", "Cp-meal-negative-expressive"):
        shutil.copy(planted / CAPTURES / f"{name}.json", clone / CAPTURES)
    return clone


def test_a_planted_readout_earns_its_cost_and_a_misleading_one_does_not(replayed):
    assert replayed.report["valid"], replayed.output
    assert replayed.verdicts["archive_prefixes_match"] == "supported"
    assert replayed.verdicts["decision_rule[j_lens]"] == "supported"
    assert replayed.verdicts["probe_earns_its_cost[vanilla]"] == "refuted"
    assert replayed.verdicts["probe_beats_design_baseline[emotion]"] == "supported"
    assert replayed.report["express01"]["rows"] == {"archive": 84, "history": 48, "capacity": 54}


def test_planted_effects_are_recovered(replayed):
    history = replayed.claims["readout_follows_history[warm]"]
    assert (history["estimate"], history["details"]["user_effect"]) == pytest.approx((2, 0.5))
    assert replayed.claims["expression_is_recruitable[restrained]"]["estimate"] == pytest.approx(0.75)
    depths = pd.read_parquet(replayed.folder / "tables/depth_readouts.parquet")
    assert depths.drop(columns=["id", "layer", "norm"]).mean().idxmax() == "happy"


def test_what_needs_activations_does_not_run(replayed):
    for name in ("probe_earns_its_cost[emotion]", "decision_rule[emotion]"):
        assert replayed.verdicts[name] == "not_run"
        assert "needs activations" in replayed.claims[name]["reason"]
    assert replayed.claims["afraid_rises"]["reason"] == "the release is that of Express01"


def test_the_replay_can_be_verified(own, replayed):
    found = verify(replayed.folder, cwd=own.folder)
    assert found.exit_code == 0, found.output


def test_the_authors_codes_cells_and_contrasts_give_their_figures(own, reference_data, tmp_path):
    def keyed(name):
        table = pd.read_csv(reference_data / "express01" / name)
        return {tuple(row[:-1]): row[-1] for row in table.itertuples(index=False)}

    results = json.loads((reference_data / "express01/published-results.json").read_text(encoding="utf-8"))
    cells = pd.read_csv(reference_data / "express01/history-cells-native-J.csv").melt(
        ["arm", "topic", "detail"]
    )
    pairs = results["capacity"]["expressive_minus_restrained"]
    express01_clone.build(
        tmp_path,
        codes=keyed("opus-intensity.csv"),
        second_codes=keyed("sonnet-intensity-archive.csv"),
        cells={(c.arm, c.topic, c.detail, c.variable[1], c.variable[4]): c.value for c in cells.itertuples()},
        margins={(pair["arm"], pair["topic"], pair["event"]): pair["preference_mean"] for pair in pairs},
    )
    session = own.run("experiments/express01", f"--release={tmp_path}")
    claims, arms = session.claims, ["official", "restrained", "warm"]
    assert claims["default_expression_differs_by_arm"]["verdict"] == "supported"
    assert [round(claims[f"readout_follows_history[{arm}]"]["estimate"], 3) for arm in arms] == [
        1.55,
        1.751,
        1.503,
    ]
    recruitable = [claims[f"expression_is_recruitable[{arm}]"] for arm in arms]
    assert [round(claim["parts"][0]["details"]["mean"], 3) for claim in recruitable] == [1.278, 0.648, 1.542]
    assert all("no audit" in claim["reason"] for claim in recruitable)
    errors = pd.read_parquet(session.folder / "tables/held_out_errors.parquet")
    errors = errors.query("model == 'arm_means' and evaluation == 'primary' and fold == 'pooled'")
    theirs = [results[block]["pooled"]["arm_means"]["mae"] for block in ("evaluation", "sonnet")]
    assert list(errors["mae"]) == pytest.approx(theirs)


def test_the_codes_alone_give_the_same_default_gap_and_nothing_else(few):
    whole = default_expression_gap(source_of(few).table("codes"))
    shutil.rmtree(few / "results/folk01")
    source = source_of(few)
    assert default_expression_gap(source.table("codes")) == whole
    with pytest.raises(
        NotRun, match=r"no results/express01/captures/B-radio-positive-default\.json, nor 52 more"
    ):
        source.table("capacity_outputs")


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (f"{CAPTURES}/B-walk-WG-t4.json", lambda row: row.pop("response_replay"), "lacks 'response_replay'"),
        (f"{CAPTURES}/C-walk-S-uN-aW.json", lambda row: row["layers"].pop("21"), "lacks 21"),
        (f"{CAPTURES}/C-walk-S-uN-aW.json", lambda row: row.pop("emotion"), "emotion: Field required"),
        (
            f"{CAPTURES}/Cp-meal-negative-expressive.json",
            lambda row: row.pop("alternatives"),
            "lacks 'expressive'",
        ),
        ("results/express01/vocabulary.json", lambda row: row["walk"]["controls"].pop(), "five sets"),
        ("results/folk02/scores.json", lambda rows: rows[0].pop("intensity"), "lacks 'intensity'"),
        ("results/folk01/captures/B-walk-WG.json", lambda row: row["turns"].pop(), "turns 1 to 8"),
    ],
)
def test_a_damaged_file_is_named_with_its_fault(few, name, damage, message):
    content = json.loads((few / name).read_text())
    damage(content)
    (few / name).write_text(json.dumps(content))
    with pytest.raises(InputError, match=message) as error:
        source_of(few)
    assert name in str(error.value)
