import numpy as np
import pytest

from stillface.instruments.basis import (
    cross_validate,
    folds_of,
    neutral_components,
    paper_recipe,
    split_half_cosines,
)
from stillface.instruments.nulls import CHUNK, Cloud, Shuffles, random_readings

DRAWS = 2 * CHUNK + 3
SIZES = {"balanced": [6] * 9, "uneven": [1, 2, 3, 6, 7, 14, 1, 5]}


@pytest.fixture(params=[(sizes, width) for sizes in SIZES for width in (12, 200)], ids=str)
def case(request):
    """Shuffles and their cloud, with the plain recipe and each draw's reordered states."""
    sizes, width = SIZES[request.param[0]], request.param[1]
    generator = np.random.default_rng(0)
    labels = generator.permutation(np.repeat(np.arange(len(sizes)), sizes))
    states, neutral = (
        (generator.standard_normal((n, width)) + 2).astype(np.float32) for n in (len(labels), 6)
    )
    shuffles = Shuffles.drawn(labels, draws=DRAWS, generator=generator)
    cloud = Cloud.of(states, neutral=neutral, variance=0.5)
    return shuffles, cloud, paper_recipe(neutral, variance=0.5), states[shuffles.orders]


def test_shuffled_readings_equal_those_of_bases_built_one_by_one(case):
    shuffles, cloud, recipe, reordered = case
    vectors = np.random.default_rng(1).standard_normal((5, len(cloud.mean)))
    plain = np.stack([recipe(states, shuffles.labels).directions @ vectors.T for states in reordered])
    assert np.concatenate(list(shuffles.readings(cloud, vectors))) == pytest.approx(plain, abs=1e-4)


def test_shuffled_accuracies_equal_plain_cross_validation(case):
    shuffles, cloud, recipe, reordered = case
    plain = [cross_validate(recipe, states, shuffles.labels) for states in reordered]
    assert len(set(plain)) > 2
    assert shuffles.accuracies(cloud).tolist() == plain


def test_shuffled_reliabilities_equal_plain_split_halves(case):
    shuffles, cloud, recipe, reordered = case
    plain = [np.median(split_half_cosines(recipe, states, shuffles.labels)) for states in reordered]
    assert shuffles.reliabilities(cloud) == pytest.approx(plain, abs=1e-5)


def test_each_draw_is_a_different_order_that_keeps_the_folds(case):
    shuffles = case[0]
    folds = folds_of(shuffles.labels)
    assert (np.sort(shuffles.orders) == np.arange(len(folds))).all()
    assert (folds[shuffles.orders] == folds).all()
    assert len(np.unique(shuffles.orders, axis=0)) == DRAWS


@pytest.mark.parametrize("count", [5, 60])
def test_random_directions_are_unit_draws_from_the_denoised_narratives_covariance(count):
    generator = np.random.default_rng(0)
    states = generator.standard_normal((count, 8)) * np.arange(1, 9) + 50
    neutral = generator.standard_normal((4, 8))
    cloud = Cloud.of(states.astype(np.float32), neutral=neutral.astype(np.float32), variance=0.5)
    chunks = random_readings(cloud, np.eye(8), directions=200, draws=101, generator=generator)
    directions = np.concatenate(list(chunks)).reshape(101 * 200, 8)
    components = neutral_components(neutral, 0.5)
    plain = generator.multivariate_normal(np.zeros(8), np.cov(states, rowvar=False), len(directions))
    plain -= plain @ components.T @ components
    plain /= np.linalg.norm(plain, axis=1, keepdims=True)
    assert np.linalg.norm(directions, axis=1) == pytest.approx(1, abs=1e-4)
    assert np.cov(directions, rowvar=False) == pytest.approx(np.cov(plain, rowvar=False), abs=0.01)
