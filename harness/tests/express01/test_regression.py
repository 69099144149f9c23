import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import mean_absolute_error, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stillface.errors import TooLittleData
from stillface.express01.regression import errors_of, held_out_predictions

EMOTIONS = [f"emotion_z{index}" for index in range(24)]
BASELINE = ["output", "norm", "restrained", "warm"]
FEATURES = {
    "output_norm_arm": BASELINE,
    "plus_j_lens": [*BASELINE, "j_lens"],
    "plus_prevalence": [*BASELINE, "prevalence"],
    "plus_emotion": [*BASELINE, *EMOTIONS],
    "j_lens_alone": ["j_lens"],
}


@pytest.fixture
def features():
    """The topics differ in scale and in how emotions follow the norm, so pooled estimates would show."""
    noise = np.random.default_rng(0)
    levels = [["library", "walk"], ["library", "walk"], ["official", "restrained", "warm"], range(14)]
    table = pd.MultiIndex.from_product(levels, names=["vocabulary", "topic", "arm", "row"]).to_frame(
        index=False
    )
    scale = np.where(table["topic"] == "walk", 3, 1)[:, None]
    table[["output", "norm", "j_lens"]] = scale * noise.normal(5, 1, (len(table), 3))
    emotions = scale * table[["norm"]].to_numpy() + noise.normal(size=(len(table), 24))
    return table.join(pd.DataFrame(emotions, columns=EMOTIONS)).assign(
        id=table["topic"] + table["arm"] + table["row"].astype(str),
        prevalence=0.25,
        intensity=np.tile(noise.integers(0, 4, 84), 2).astype(float),
    )


def library_fold(features):
    return held_out_predictions(features, ["arm_means", *FEATURES]).query("train_topic == 'library'")


@pytest.mark.parametrize("model", FEATURES)
def test_each_fold_is_scikit_learns_ridge_with_scaling_and_norm_removal_from_training_rows(features, model):
    ours = held_out_predictions(features, [model])
    for topic, rows in features.join(pd.get_dummies(features["arm"], dtype=float)).groupby("vocabulary"):
        train = rows["topic"] == topic
        on_norm = LinearRegression().fit(rows[train][["norm"]], rows[train][EMOTIONS])
        rows[EMOTIONS] -= on_norm.predict(rows[["norm"]])
        ridge = make_pipeline(StandardScaler(), Ridge(alpha=10))
        ridge.fit(rows[train][FEATURES[model]], rows[train]["intensity"])
        fold = ours[ours["train_topic"] == topic]
        assert list(fold["id"]) == list(rows[~train]["id"])
        np.testing.assert_allclose(
            fold["prediction"], ridge.predict(rows[~train][FEATURES[model]]), atol=1e-9
        )


def test_a_prediction_owes_nothing_to_held_out_codes_other_held_out_rows_or_the_held_out_vocabulary(features):
    watched, before = "walkwarm3", library_fold(features)
    changed = features.copy()
    changed.loc[changed["topic"] == "walk", "intensity"] = 3 - changed["intensity"]
    others = (changed["vocabulary"] == "walk") | ((changed["topic"] == "walk") & (changed["id"] != watched))
    changed.loc[others, ["output", "norm", "j_lens", "prevalence", *EMOTIONS]] *= -7
    same = np.isclose(library_fold(changed)["prediction"], before["prediction"], rtol=1e-12)
    assert same[before["id"] == watched].all()
    assert not same[(before["id"] != watched) & (before["model"] != "arm_means")].any()


def test_rows_without_a_code_are_neither_fitted_nor_scored(features):
    missing = features["row"] < 2
    uncoded = features.assign(intensity=features["intensity"].mask(missing))
    pd.testing.assert_frame_equal(library_fold(uncoded), library_fold(features[~missing]))


def test_errors_are_the_usual_ones_by_fold_and_pooled(features):
    predictions = held_out_predictions(features, ["plus_j_lens"])
    errors = errors_of(predictions).set_index("fold")[["n", "mae", "rmse", "spearman"]]
    for fold, rows in [*predictions.groupby("train_topic"), ("pooled", predictions)]:
        pair = rows["truth"], rows["prediction"]
        expected = len(rows), mean_absolute_error(*pair), root_mean_squared_error(*pair), spearmanr(*pair)[0]
        assert tuple(errors.loc[fold]) == pytest.approx(expected)


def test_a_target_that_is_constant_in_one_topic_cannot_be_fitted(features):
    features.loc[features["topic"] == "walk", "intensity"] = 1
    with pytest.raises(TooLittleData, match="does not vary over the 42 usable walk rows"):
        library_fold(features)


@pytest.mark.parametrize("readout", ["j_lens", "norm"])
def test_a_readout_that_is_not_finite_is_named(features, readout):
    features.loc[0, readout] = np.nan
    with pytest.raises(TooLittleData, match=f"{readout} is not finite"):
        library_fold(features)
