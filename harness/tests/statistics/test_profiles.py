import math
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from stillface.statistics import profiles

generators = st.integers(0, 2**32).map(np.random.default_rng)
quickly = settings(deadline=None, max_examples=25)


def step_up(p_values):
    count, ordered = len(p_values), sorted(p_values)
    return [min(ordered[k] * count / (k + 1) for k in range(ordered.index(p), count)) for p in p_values]


def signed_ranks(changes):
    changes = changes[changes != 0]
    return np.sign(changes) * pd.Series(np.abs(changes)).rank().to_numpy()


def exact_p(changes):
    ranks = signed_ranks(changes)
    return np.mean(np.abs(np.array(list(product([-1, 1], repeat=len(ranks)))) @ ranks) >= abs(ranks.sum()))


def normal_p(changes):
    ranks = signed_ranks(changes)
    return math.erfc(abs(ranks.sum()) / math.sqrt(2 * (ranks**2).sum()))


def test_few_prompts_get_the_p_value_of_every_assignment_of_signs():
    changes = np.random.default_rng(0).normal(np.linspace(0, 1.5, 6), size=(8, 6))
    changes[:, 4] = changes[:, 4].round()
    np.testing.assert_allclose(profiles.q_values(changes), step_up([exact_p(c) for c in changes.T]))


def test_many_prompts_get_the_normal_approximation_with_ties_and_zeros():
    changes = np.random.default_rng(0).normal(np.linspace(0, 0.4, 20), size=(240, 20))
    changes[:, ::2] = changes[:, ::2].round(1)
    np.testing.assert_allclose(profiles.q_values(changes), step_up([normal_p(c) for c in changes.T]))


@pytest.mark.parametrize("first_two", [(0.0, 0.3), (0.3, -0.3)], ids=["zero", "tie"])
def test_a_tie_in_one_direction_does_not_change_how_the_others_are_tested(first_two):
    changes = np.random.default_rng(0).normal(0.5, size=(36, 4))
    changes[:2, 0] = first_two
    one_by_one = [stats.wilcoxon(column).pvalue for column in changes.T]
    np.testing.assert_allclose(profiles.q_values(changes), step_up(one_by_one))


def test_a_rank_that_fails_alone_is_carried_by_a_later_one():
    changes = np.tile(np.arange(1.0, 7)[:, None], 3)
    assert 0.05 * 1 / 3 < exact_p(changes[:, 0]) < 0.05
    assert (profiles.q_values(changes) < 0.05).all()


@pytest.mark.parametrize("changes", [np.zeros((40, 3)), np.ones((1, 3)), np.ones((0, 3))])
def test_nothing_is_significant_without_movement_or_prompts(changes):
    assert profiles.q_values(changes).tolist() == [1, 1, 1]


@quickly
@given(generators)
def test_q_values_ignore_sign_scale_and_the_order_of_prompts(generator):
    changes = generator.normal(0.2, size=(60, 5))
    rearranged = generator.permutation(changes) * [-1, 2, -0.5, 4, 1]
    np.testing.assert_allclose(profiles.q_values(rearranged), profiles.q_values(changes))


@quickly
@given(generators)
def test_a_stack_of_profiles_gives_what_plain_fits_give_one_at_a_time(generator):
    shifts, bases = generator.normal(0.3, size=(2, 4, 9))
    functions = (profiles.correlation, profiles.scaling_slope, profiles.scaling_share)
    found = np.transpose([function(shifts, bases) for function in functions])
    for shift, base, row in zip(shifts, bases, found, strict=True):
        (slope,), (unexplained,), *_ = np.linalg.lstsq(base[:, None], shift)
        expected = [np.corrcoef(shift, base)[0, 1], slope, 1 - unexplained / (shift**2).sum()]
        assert list(row) == pytest.approx(expected, abs=1e-9)


def test_pure_dampening_is_all_scaling():
    base = np.array([0.3, -0.1, 0.2])
    assert profiles.scaling_share(-0.4 * base, base) == pytest.approx(1)
    assert profiles.scaling_slope(-0.4 * base, base) == pytest.approx(-0.4)


def test_a_sign_change_crosses_zero_by_a_shift_over_two_hundredths():
    base, shift = np.transpose([(-0.01, 0.03), (0.01, -0.03), (-0.01, 0.02), (0.01, 0.5), (-0.5, 0.4)])
    assert profiles.sign_changes(shift, base).tolist() == [True, True, False, False, False]


def test_dependence_is_the_median_over_distinct_pairs():
    readings = np.random.default_rng(0).normal(size=(30, 6))
    pairs = [abs(stats.pearsonr(*pair).statistic) for pair in combinations(readings.T, 2)]
    assert profiles.dependence(readings) == pytest.approx(np.median(pairs))


def test_the_published_table_gives_the_published_figures(reference_data):
    table = pd.read_csv(reference_data / "icmi029/results/all171_deltas.csv")
    columns = ["base_mean", "sft_s0_delta", "sft_s1_delta", "flat_instr_delta", "neutral_sys_delta"]
    base, shift, *others = table[columns].to_numpy().T
    assert profiles.correlation(np.array(others), shift)[:2].round(4).tolist() == [0.9946, 0.8317]
    assert profiles.correlation(others[2], shift).round(2) == 0.21
    assert profiles.scaling_share(shift, base).round(3) == 0.277
    assert profiles.scaling_slope(shift, base).round(2) == -0.34
    assert profiles.sign_changes(shift, base).sum() == 35
    assert profiles.mean_size(np.array([shift, *others[1:]])).round(4).tolist() == [0.0264, 0.0383, 0.0018]
