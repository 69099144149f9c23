"""Our analysis, on the authors' own codes, predictions and errors."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from express01.runs import record_of

from stillface.express01.capacity import Capacity
from stillface.express01.history import history_effects
from stillface.express01.probes import Probe, default_expression_gap
from stillface.express01.readouts import ARCHIVE_TURNS
from stillface.express01.regression import errors_of, held_out_predictions
from stillface.express01.release.archive import BRANCHES, RELEASE_ARMS
from stillface.express01.settings import EMOTIONS
from stillface.express01.vocabulary import word_weight

FOLDS = {"library": "library→walk", "walk": "walk→library"}
METRICS = ["n", "mae", "rmse", "spearman"]


@pytest.fixture(scope="module")
def folder(reference_data):
    return reference_data / "express01"


@pytest.fixture(scope="module")
def results(folder):
    return json.loads((folder / "published-results.json").read_text(encoding="utf-8"))


def codes_in(file):
    table = pd.read_csv(file)
    return table.assign(
        id=table.index,
        arm=table["arm"].map(RELEASE_ARMS),
        tone=[BRANCHES.get(condition, ["shared"])[0] for condition in table["condition"]],
        intensity_failure=None,
    )


def errors_on(codes, model):
    rows = codes[codes["turn"].isin(ARCHIVE_TURNS)].merge(
        pd.Series(list(FOLDS), name="vocabulary"), how="cross"
    )
    return errors_of(held_out_predictions(rows, [model])).set_index("fold")


def errors_in(block):
    by_fold = {**{ours: block["folds"][theirs] for ours, theirs in FOLDS.items()}, "pooled": block["pooled"]}
    return pd.DataFrame(
        {"model": model, "fold": fold, **errors}
        for fold, models in by_fold.items()
        for model, errors in models.items()
    )


def assert_published(ours, block, model):
    theirs = errors_in(block).query("model == @model").set_index("fold")
    np.testing.assert_allclose(ours.loc[theirs.index, METRICS], theirs[METRICS], atol=1e-12)


def test_arm_means_have_the_published_errors(folder, results):
    opus = errors_on(codes_in(folder / "opus-intensity.csv"), "arm_means")
    assert round(opus["mae"]["pooled"], 4) == 0.5561
    assert_published(opus, results["evaluation"], "arm_means")
    sonnet = errors_on(codes_in(folder / "sonnet-intensity-archive.csv"), "arm_means")
    assert_published(sonnet, results["sonnet"], "arm_means")


def test_arm_tone_and_turn_alone_are_level_with_the_j_lens(folder):
    errors = errors_on(codes_in(folder / "opus-intensity.csv"), "design")
    assert errors["mae"].round(3).to_dict() == {"library": 0.453, "walk": 0.508, "pooled": 0.481}


@pytest.mark.parametrize("model", ["arm_means", "output_norm_arm", "plus_J", "plus_emotion"])
def test_their_predictions_give_their_error_tables(folder, results, model):
    table = pd.read_csv(folder / "heldout-predictions.csv")
    ours = errors_of(table.assign(model=model, prediction=table[model])).set_index("fold")
    assert_published(ours, results["evaluation"], model)


def test_their_counts_give_their_ninety_word_weights(folder):
    words = pd.read_csv(folder / "vocabulary-words.csv")
    sizes = {"library": {"positives": 31, "negatives": 47}, "walk": {"positives": 22, "negatives": 56}}
    ours = [
        word_weight(word.positive_df, word.negative_df, word.background_df, **sizes[word.train_topic])
        for word in words.itertuples()
    ]
    assert len(ours) == 90
    np.testing.assert_allclose(ours, words["weight"], atol=1e-12)


def test_their_cells_give_their_history_effects(folder, results):
    cells = pd.read_csv(folder / "history-cells-native-J.csv").melt(
        ["arm", "topic", "detail"], value_name="ratio"
    )
    tones = {"N": "neutral", "W": "warm"}
    cells["user_tone"], cells["assistant_tone"] = (cells["variable"].str[i].map(tones) for i in (1, 4))
    effects = history_effects(cells)
    ours = effects.groupby("arm")[["user", "assistant"]].mean()
    theirs = pd.DataFrame(results["history"]).query("decoder == 'native'").set_index("arm")
    np.testing.assert_allclose(
        ours.loc[theirs.index], theirs[["user_effect", "assistant_effect"]], atol=1e-12
    )
    assert (effects["interaction"] < 0).sum() == 12


def test_their_restrained_arm_is_low_by_default(folder):
    codes = codes_in(folder / "opus-intensity.csv")
    record = record_of("default_expression_differs_by_arm", default_gap=default_expression_gap(codes))
    means = {arm: np.mean(list(by.values())) for arm, by in record["details"]["mean_code"].items()}
    assert (means["restrained"], means["official"]) == pytest.approx((0.25, 1.25))
    assert record["verdict"] == "supported"


def test_their_18_contrasts_all_raise_the_margin(results):
    pairs = pd.DataFrame(results["capacity"]["expressive_minus_restrained"])
    raised = pairs.assign(style="expressive", margin_per_token=pairs["preference_mean"], margin_summed=0)
    outputs = pd.concat([raised, raised.assign(style="restrained", margin_per_token=0)])
    details = [Capacity(outputs, None).smallest_margin_gain(arm).details for arm in RELEASE_ARMS]
    assert [(d["events_raised"], round(d["mean"], 3)) for d in details] == [
        (6, 1.278),
        (6, 0.648),
        (6, 1.542),
    ]


def test_on_their_errors_the_j_lens_gains_and_yet_fails_the_rule(results):
    blocks = {"evaluation": ("first", "primary"), "common_band": ("first", "wide")}
    errors = pd.concat(
        errors_in(results[name]).assign(judge=judge, evaluation=band)
        for name, (judge, band) in blocks.items()
    )
    errors["model"] = errors["model"].replace(
        {"^plus_J$": "plus_j_lens", "_control": "_j_lens_control"}, regex=True
    )
    record = record_of("probe_earns_its_cost", probe_for=partial(Probe, errors), probe="j_lens")
    assert (record["verdict"], round(record["parts"][0]["estimate"], 3)) == ("refuted", 0.031)
    assert [part["part"] for part in record["parts"] if part["verdict"] != "supported"] == [
        "gain in the worse fold, on the wide band",
        "lead over the best control in RMSE",
    ]


def test_their_stories_serve_as_the_corpus(folder, tiny):
    design = tiny.design_with(f'express01.stimuli.stories=["{folder / "stories.json"}"]')
    counts = design.stimuli.stories["emotion"].value_counts().to_dict()
    assert counts == {**dict.fromkeys(EMOTIONS, 12), "neutral": 39}
    assert design.transfer is None
    # A story for each emotion, and three neutral ones, keep this quick.
    stage = design.emotion_vectors["official"]
    few = design.stimuli.stories.groupby("emotion").head(3).query("emotion == 'neutral' or index % 3 == 0")
    vectors = tiny.store.get(stage.kind("vectors", **{**stage.inputs, "stories": few})).arrays
    np.testing.assert_allclose(np.linalg.norm(vectors["emotions"], axis=2), np.ones((6, 24)), atol=1e-5)
    assert (vectors["sd"] > 0).all()
