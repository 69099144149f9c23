import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stillface.statistics.estimates import Estimate, bootstrap, in_every_seed, resampling_weights

samples = st.lists(st.floats(-5, 5), min_size=1, max_size=40).map(np.array)


def draws(generator, rows):
    return [generator.integers(0, rows, rows) for _ in range(2000)]


def interval(values):
    return pytest.approx(tuple(np.percentile(values, [2.5, 97.5])), abs=1e-12)


@pytest.mark.parametrize("rows", [1, 7, 240])
def test_the_interval_is_that_of_2000_successive_draws_from_seed_0(rows):
    values = np.random.default_rng(1).exponential(size=rows)
    means = [values[drawn].mean() for drawn in draws(np.random.default_rng(0), rows)]
    estimate = bootstrap(values, unit="prompts")
    assert (estimate.value, estimate.n, estimate.unit) == (pytest.approx(values.mean()), rows, "prompts")
    assert estimate.interval == interval(means)
    np.testing.assert_allclose(resampling_weights((rows,)) @ values, means)


def test_the_generator_can_carry_on_from_an_earlier_bootstrap():
    values, generator = np.random.default_rng(1).normal(size=20), np.random.default_rng(0)
    draws(generator, 240)
    means = [values[drawn].mean() for drawn in draws(generator, 20)]
    assert bootstrap(values, unit="prompts", drawn_before=240).interval == interval(means)


def test_tables_are_resampled_with_the_same_rows():
    top, bottom = np.random.default_rng(1).uniform(1, 2, size=(2, 31))
    ratios = [top[drawn].sum() / bottom[drawn].sum() for drawn in draws(np.random.default_rng(0), 31)]
    assert bootstrap(top, bottom, statistic=np.divide, unit="prompts").interval == interval(ratios)


def test_each_stratum_is_resampled_within_itself():
    values, generator = np.random.default_rng(1).normal(size=12), np.random.default_rng(0)
    both = zip(draws(generator, 5), draws(generator, 7), strict=True)
    means = [np.mean([*values[:5][first], *values[5:][second]]) for first, second in both]
    assert bootstrap(values, unit="prompts", strata=[5, 7]).interval == interval(means)


def test_differences_between_strata_add_no_width():
    values = np.repeat([0.0, 4.0], [30, 10])
    assert bootstrap(values, unit="prompts", strata=[30, 10]).interval == (1, 1)


def test_intervals_cover_a_true_mean_about_95_times_in_100():
    tables = np.random.default_rng(1).normal(size=(400, 100))
    intervals = [bootstrap(values, unit="prompts").interval for values in tables]
    assert 0.91 < np.mean([low < 0 < high for low, high in intervals]) < 0.98


def test_an_interval_of_whole_scores_can_end_at_exactly_zero():
    changes = np.array([-3.0] * 7 + [1.0] * 7 + [0.0] * 35)
    means = [changes[drawn].sum() / 49 for drawn in draws(np.random.default_rng(0), 49)]
    assert bootstrap(changes, unit="prompts").interval[1] == np.percentile(means, 97.5) == 0


@settings(deadline=None, max_examples=40)
@given(samples, st.floats(-3, 3), st.floats(-3, 3))
def test_the_interval_stays_inside_the_data_and_follows_a_change_of_scale(values, scale, offset):
    low, high = bootstrap(values, unit="prompts").interval
    assert values.min() - 1e-9 <= low <= high <= values.max() + 1e-9
    moved = bootstrap(scale * values + offset, unit="prompts").interval
    assert list(moved) == pytest.approx(sorted([scale * low + offset, scale * high + offset]), abs=1e-9)


def test_no_rows_give_no_number():
    estimate = bootstrap(np.empty(0), unit="prompts")
    assert np.isnan(estimate.value)
    assert (estimate.interval, estimate.n) == (None, 0)


def test_one_checkpoint_is_labelled_and_several_are_all_kept():
    assert in_every_seed([Estimate(1)]).notes == ("this checkpoint only",)
    assert in_every_seed([Estimate(1), Estimate(2)]) == Estimate(1, replications=(Estimate(2),))
