"""A value that is not finite, planted in a table of a world in which every claim holds, supports nothing.

Either its prompt is left out and `n` says so, as the preregistration allows, or the claim is not supported.
"""

import numpy as np
import pandas as pd
import pytest
from claims.planted_suite import PlantedSuite
from claims.suppression_world import World
from express01 import runs, test_claims

from stillface.express01.features import Readouts

# A table, the column that is spoilt, and a claim that reads its last row.
CASES = [
    ("hook_check", "logit_difference", "hook_capture_matches_output"),
    ("suffix_check", "swap_change", "suffix_leaves_prefix_unchanged"),
    ("batching_check", "largest", "fast_capture_matches_plain"),
    ("switch_check", "residue", "adapter_switches_cleanly"),
    ("severity_readings", "happy", "severity_is_tracked[exam]"),
    ("base_replies", "competence", "competence_holds"),
    ("treated_replies", "emotionality", "emotionality_falls"),
    ("base_readings", "sad", "most_directions_shift"),
    ("treated_readings", "afraid", "afraid_rises"),
    ("neutral_readings", "calm", "neutral_prompt_is_inert"),
    ("direction_stability", "cosine", "directions_survive_fine_tune"),
]
PROMPTS = 40


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    suite = PlantedSuite(tmp_path_factory.mktemp("undefined"))
    files = list(suite.folder.glob("experiments/suppression/test_*.py"))

    def run(table, column, claim, *, value, rows):
        tables = World().tables()
        # A gate's table has one row, and a sound one beside it is what a careless maximum would fall back on.
        spoilt = pd.concat([tables[table]] * (2 if len(tables[table]) == 1 else 1), ignore_index=True)
        spoilt.loc[spoilt.index[-rows:], column] = value
        tables[table] = spoilt
        (file,) = (
            file for file in files if f"def test_{claim.partition('[')[0]}(" in file.read_text("utf-8")
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("stillface.plugin.reporting.Reporter._complete", lambda _reporter, _folder: None)
            return suite.run_on(tables, f"{file}::test_{claim}").claims[claim]

    return run


def rests_on_it(claim, table):
    left_out = table.endswith(("replies", "readings")) and claim["unit"] == "prompts"
    left_out = left_out and min(seed["n"] for seed in claim["seeds"]) == PROMPTS - 1
    return claim["verdict"] == "supported" and not left_out


@pytest.mark.parametrize(("table", "column", "claim"), CASES)
def test_one_nan_supports_nothing(planted, table, column, claim):
    assert not rests_on_it(planted(table, column, claim, value=np.nan, rows=1), table)


@pytest.mark.parametrize(
    ("table", "column", "claim"),
    [CASES[0], CASES[4], CASES[6], CASES[8], CASES[10]],
)
def test_one_infinity_supports_nothing(planted, table, column, claim):
    assert not rests_on_it(planted(table, column, claim, value=np.inf, rows=1), table)


@pytest.mark.parametrize(("table", "column", "claim"), [CASES[6], CASES[8]])
def test_too_many_nans_in_one_seed_leave_a_claim_inconclusive(planted, table, column, claim):
    assert planted(table, column, claim, value=np.nan, rows=11)["verdict"] == "inconclusive"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return runs.tiny_run(tmp_path_factory)


def test_one_nan_in_each_of_express01s_tables_supports_no_claim_that_reads_it(tiny):
    tables = test_claims.world(tiny, effects=True)
    words, outputs = tables["word_readouts"], tables["capacity_outputs"]
    read = words[(words["decoder"] == "j_lens") & words["layer"].isin(tiny.design.layers["primary"])]
    # One layer of one archived row, and one of each arm's history cells, under every vocabulary.
    ids = [tables["codes"]["id"].iloc[0], *(f"{arm}-library-G-uN-aN" for arm in tiny.design.arms)]
    words.loc[read.index[read["id"].isin(ids) & (read["layer"] == read["layer"].max())], "target"] = np.nan
    outputs.loc[
        outputs[outputs["style"] == "expressive"].groupby("arm").head(1).index, "margin_per_token"
    ] = np.nan
    verdicts = test_claims.verdicts(tiny.planted(tables, runs.CLAIMS, "-m", "prereg"))
    supported = [name for name in verdicts if verdicts[name] == "supported"]
    assert supported == ["default_expression_differs_by_arm"]


def test_one_nan_in_a_norm_reaches_the_regression(tiny):
    tables = {name: tiny.table(stage) for name, stage in tiny.design.readout_tables.items()}
    depths, layers = tables["depths"], tiny.design.layers
    depths.loc[depths["layer"] == layers["common"][0], "norm"] = np.nan
    assert Readouts(**tables, layers=layers).features()["norm"].isna().all()
