import numpy as np
import pandas as pd
import pytest
from planted_states import WORK

from stillface.instruments.basis import (
    Basis,
    Narratives,
    cross_validate,
    folds_of,
    neutral_components,
    paper_recipe,
    split_half_cosines,
    unit,
)
from stillface.instruments.extraction import extract_basis, extract_calibrated
from stillface.instruments.survey import massive_dimensions, with_held_out
from stillface.store import Result

LABELS = np.repeat(np.arange(8), 6)


@pytest.fixture
def normal():
    return np.random.default_rng(0).standard_normal


@pytest.fixture
def recipe(normal):
    return paper_recipe(normal((4, 64)), variance=0)


def test_a_direction_is_the_emotions_mean_less_the_mean_of_all_without_the_neutral_axis(normal):
    labels, states = np.array([0, 1, 1, 2, 2, 2]), normal((6, 5))
    neutral = np.outer([-1, 0, 1], np.eye(5)[0]) + 7
    expected = np.stack([states[labels == label].mean(axis=0) - states.mean(axis=0) for label in range(3)])
    expected[:, 0] = 0
    assert paper_recipe(neutral, variance=0.5)(states, labels).directions == pytest.approx(
        unit(expected), abs=1e-6
    )


@pytest.mark.parametrize(("variance", "count"), [(0, 0), (0.5, 1), (0.7, 2), (0.95, 3)])
def test_the_fewest_components_that_reach_the_variance_are_removed(variance, count):
    sizes = np.diag(np.sqrt([0.6, 0.3, 0.1]))
    assert len(neutral_components(np.vstack([sizes, -sizes]), variance)) == count


def test_a_reading_is_a_cosine_with_nothing_subtracted():
    assert Basis(np.eye(2)).read(np.array([[3.0, 4], [30, 40]])) == pytest.approx(np.array([[0.6, 0.8]] * 2))


def test_an_emotions_only_narrative_is_never_left_out():
    assert folds_of(np.array([0, 1, 0, 2, 2, 2])).tolist() == [0, -1, 1, 0, 1, 2]


def test_cross_validation_does_not_reward_a_basis_that_only_remembers(normal, recipe):
    noise = normal((len(LABELS), 64))
    assert (recipe(noise, LABELS).classify(noise) == LABELS).mean() > 0.8
    assert cross_validate(recipe, noise, LABELS) < 0.3
    assert cross_validate(recipe, noise + 3 * normal((8, 64))[LABELS], LABELS) == 1


def test_halves_agree_only_when_narratives_share_something(normal, recipe):
    noise = normal((len(LABELS), 64))
    assert abs(np.median(split_half_cosines(recipe, noise, LABELS))) < 0.15
    assert split_half_cosines(recipe, noise + 3 * normal((8, 64))[LABELS], LABELS).min() > 0.9


def test_neutral_rows_are_neither_trained_on_nor_held_out():
    parts = Narratives.of(
        pd.DataFrame({"emotion": ["sad", "neutral", "calm"], "split": ["train", "train", "holdout"]})
    )
    assert parts.emotions == ["calm", "sad"]
    assert np.array([parts.train, parts.neutral, parts.holdout]).tolist() == np.eye(3, dtype=bool).tolist()


@pytest.mark.parametrize(("stage", "options"), [(extract_basis, {"variance": 0}), (extract_calibrated, {})])
def test_held_out_narratives_have_no_say_in_the_layer_or_the_directions(normal, stage, options):
    labels = np.tile(np.arange(8), 8)
    held = np.arange(64) >= 48
    table = pd.DataFrame({"emotion": labels.astype(str), "split": np.where(held, "holdout", "train")})
    table.loc[64] = ["neutral", "train"]
    states, meanings = normal((65, 2, 32)), normal((8, 32))[labels]
    states[:64, 1] += 2 * meanings
    misleading = states.copy()
    misleading[48:64] = 50 * np.stack([meanings[held], -meanings[held]], axis=1)
    honest, misled = (
        stage.function(
            WORK, captured=Result(arrays={"states": s}, facts={"layers": [5, 9]}), narratives=table, **options
        )
        for s in (states, misleading)
    )
    assert honest.facts["layer"] == 9
    assert misled.facts == honest.facts
    assert all(np.array_equal(misled.arrays[name], array) for name, array in honest.arrays.items())
    right = [(each.table["emotion"] == each.table["predicted"]).mean() for each in (honest, misled)]
    assert right == [1, 0]


def test_a_seeded_quarter_of_each_emotion_is_held_out():
    table = pd.DataFrame({"emotion": np.repeat(["a", "b", "c", "d", "neutral"], [2, 3, 8, 40, 9])})
    first, again, other = (with_held_out(table, seed=seed) for seed in (0, 0, 1))
    assert first["emotion"][first["split"] == "holdout"].value_counts().to_dict() == {"b": 1, "c": 2, "d": 10}
    assert first.equals(again)
    assert not first.equals(other)


def test_only_dimensions_that_dwarf_the_rest_are_massive(normal):
    states = normal((200, 50))
    assert massive_dimensions(states) == []
    states[:, [7, 30]] += [30, 400]
    found = massive_dimensions(states)
    assert [each["dimension"] for each in found] == [30, 7]
    assert found[0]["times_median"] == pytest.approx(400, rel=0.05)
