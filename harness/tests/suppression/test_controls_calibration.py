"""A small version of `benchmarks/calibration.py`, through the preregistered test functions."""

from functools import cache

import numpy as np
import pytest
from null_boundaries import CLAIMS, CONTROLS, EVERY_CLAIM, REPLY_CONTROLS, support_rates
from planted_states import World, claim_tests, verdict
from scipy import stats

from stillface.comparison.null_stages import read_shuffled

RUNS = 20
# Each is a ratio of squared means, which noise biases.
SHARES = ["shift_is_shared_by_prompts", "shift_is_not_dampening"]
COUNTING = ["most_directions_shift", "directions_rise_as_well_as_fall", "shift_is_not_dampening"]


@cache
def simulated(simulate, effect):
    return simulate(np.random.default_rng(0), effect)


def test_every_control_is_simulated():
    marks = {name: test.__globals__["pytestmark"] for name, test in claim_tests().items()}
    controls = {name for name in marks if "control" in [mark.name for mark in marks[name]]}
    simulated = {claim.partition("[")[0] for claim in CONTROLS | REPLY_CONTROLS}
    assert controls - simulated == {"frozen_inputs_are_reproduced"}


@pytest.mark.parametrize("claim", EVERY_CLAIM)
def test_a_planted_effect_is_supported_and_its_absence_is_not(claim):
    simulate = EVERY_CLAIM[claim]
    assert verdict(claim, simulated(simulate, 1)) == "supported"
    assert verdict(claim, simulated(simulate, -1)) != "supported"


def test_at_their_null_boundaries_claims_are_seldom_supported():
    rates = support_rates({c: s for c, s in EVERY_CLAIM.items() if c not in SHARES}, runs=RUNS)
    assert rates.max() <= stats.binom.ppf(0.999, RUNS, 0.05) / RUNS
    # Above 0, or the simulations would not be on the boundary.
    assert 0.01 < rates.mean() < 0.05


@pytest.mark.parametrize("claim", SHARES)
def test_a_share_of_exactly_one_half_is_seldom_supported(claim):
    assert support_rates({claim: CLAIMS[claim]}, runs=200)[claim] <= 0.07


def test_an_emotion_specific_shift_passes_every_control_in_every_seed():
    world = World(0, "specific", seeds=2)
    assert {claim: verdict(claim, world) for claim in CONTROLS} == dict.fromkeys(CONTROLS, "supported")


@pytest.mark.parametrize("kind", ["generic", "topical"])
def test_a_shift_that_is_not_about_emotion_passes_the_counting_claims_and_fails_the_controls(kind):
    worlds = [World(seed, kind) for seed in range(5)]

    def rate(claim):
        return np.mean([verdict(claim, world) == "supported" for world in worlds])

    assert min(map(rate, COUNTING)) > 0.5
    specific = [
        c for c in CONTROLS if any(word in c for word in ("random", "shuffled", "sham", "style", "planted"))
    ]
    assert max(map(rate, specific)) < 0.5


def test_the_null_of_a_contrast_is_that_of_the_states_difference():
    world = World(0, "specific", width=64, draws=20)
    subtracted = world.flattening_null.draws
    world.base = world.sham.arrays["states"]
    direct = world.null(read_shuffled, world.treated).draws
    for column in ("afraid", "mean_absolute_shift"):
        assert subtracted[column].to_numpy() == pytest.approx(direct[column].to_numpy(), abs=1e-6)


def test_every_shuffled_basis_is_read_at_the_real_basiss_layer():
    world = World(0, "specific", signal=0, width=64, draws=20)
    assert world.shuffled.table["layer"].nunique() == 2
    assert set(world.shuffled_null.draws["layer"]) == {world.basis.facts["layer"]}
