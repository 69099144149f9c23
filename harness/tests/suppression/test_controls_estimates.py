from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from planted_states import EMOTIONS, LAYERS, WORK, World, captured, claim_tests, verdict

from stillface.comparison.null_stages import _shuffles
from stillface.comparison.nulls import Null, holm, p_value
from stillface.errors import NotRun
from stillface.instruments.basis import Narratives
from stillface.instruments.extraction import extract_basis
from stillface.statistics import profiles
from stillface.statistics.estimates import Estimate, in_every_seed
from stillface.statistics.verdicts import Claim
from stillface.suppression import specificity
from stillface.suppression.interior import significant
from stillface.suppression.shifts import FOUR


@pytest.fixture(scope="module")
def world():
    return World(0, "specific", seeds=2)


def estimate_of(claim_id, **fixtures):
    test, claim = claim_tests()[claim_id], Claim()
    test(claim=claim, **{name: fixtures[name] for name in test.__code__.co_varnames if name in fixtures})
    return claim.comparisons[0].estimate.value


def test_a_p_value_is_never_zero_and_ties_and_undefined_draws_count_against_it():
    assert p_value(5, np.zeros(999)) == 0.001
    assert p_value(5, np.array([1, 5, np.nan])) == 0.75
    assert np.isnan(p_value(np.nan, np.zeros(999)))


def test_holms_correction_steps_down():
    assert holm(np.array([0.04, 0.01, 0.03, 0.6])) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_the_fast_count_of_significant_directions_equals_scipys():
    generator = np.random.default_rng(0)
    changes = generator.standard_normal((20, 30, 80)) + 0.3 * generator.standard_normal((20, 30, 1))
    changes[:, 0] = 0
    changes[:, 1:10, :15] = 0
    plain = np.array([profiles.q_values(basis.T) < 0.05 for basis in changes])
    assert 0.2 < plain.mean() < 0.8
    assert (significant(changes) == plain).all()


@pytest.mark.parametrize("draw", [1, 2, 3, 200])
def test_a_shuffled_row_is_what_the_whole_pipeline_gives_on_those_labels(world, draw):
    states, order = (
        world.narrative_states.arrays["states"].copy(),
        _shuffles(Narratives.of(world.narratives), draws=200, seed=0).orders[draw],
    )
    states[: len(order)] = states[order]
    recipe = {"narratives": world.narratives, "variance": 0.5, "like": world.basis}
    basis = extract_basis.function(WORK, captured=captured(states), **recipe)
    arms = {"shift": world.treated, "instructed_shift": world.instructed, "neutral_shift": world.neutral}
    shifts = {name: world.read(world.base, arm, basis=basis) for name, arm in arms.items()}
    shifts["replicated_shift"] = shifts["shift"]
    first, second = world.shuffled_null.draws.query(f"draw == {draw}").to_dict("records")
    assert first["layer"] == basis.facts["layer"]
    profile = shifts["shift"].changes[1].mean(axis=0)
    assert second["mean_absolute_shift"] == pytest.approx(np.abs(profile).mean(), rel=1e-4)
    assert second["sad"] == pytest.approx(profile[EMOTIONS.index("sad")], abs=1e-6)
    plain = {claim: estimate_of(claim, **shifts) for claim in world.shuffled_null.claims()}
    assert len(plain) == 14
    assert {claim: first[claim] for claim in plain} == pytest.approx(plain, abs=1e-5)


def test_for_reliability_shuffled_bases_each_choose_their_own_layer_and_the_true_labels_choose_the_real_one(
    world,
):
    assert set(world.shuffled.table["layer"]) == set(LAYERS)
    assert world.shuffled.table["layer"][0] == world.basis.facts["layer"]
    assert world.shuffled_null.draws["draw"].min() == 1


def test_the_shams_figures_are_the_claims_own_statistics(world):
    found = specificity.claims_for(world.sham_shift, instructed=world.instructed_shift)
    assert {"neutral_prompt_is_inert", "seeds_agree"}.isdisjoint(found)
    fixtures = {"shift": world.sham_shift, "instructed_shift": world.instructed_shift}
    assert found == pytest.approx({claim: estimate_of(claim, **fixtures) for claim in found})


@pytest.mark.parametrize("claim", ["shift_exceeds_shuffled_labels", "emotion_exceeds_shuffled_labels[sad]"])
def test_a_null_must_be_beaten_in_every_seed_and_on_enough_prompts(world, claim):
    def verdict_with(**changed):
        null = Null(replace(world.shift, **changed), world.shuffled_null.draws)
        return verdict(claim, SimpleNamespace(shuffled_null=null))

    first, second = world.shift.changes
    assert verdict_with() == "supported"
    assert verdict_with(changes=[first, second / 100]) == "inconclusive"
    assert verdict_with(valid=np.arange(len(first)) < 29) == "inconclusive"


def test_holms_correction_is_over_the_emotions_that_the_basis_has(world):
    names = [name.replace("calm", "placid") for name in EMOTIONS]
    without_calm = Null(replace(world.shift, directions=names), world.shuffled_null.draws)
    assert world.shuffled_null.p_of("happy", among=FOUR).value == pytest.approx(4 / 201)
    assert without_calm.p_of("happy", among=FOUR).value == pytest.approx(3 / 201)
    with pytest.raises(NotRun, match="calm"):
        without_calm.p_of("calm", among=FOUR)


def test_batching_that_changes_nothing_still_leaves_a_floor_and_an_undefined_one_settles_nothing(world):
    def verdict_at(floor):
        table = pd.DataFrame({"kind": ["prompt", "narrative"], "mean": [floor, 1]})
        estimate = specificity.times_noise_floor(world.shift, table)
        return verdict("shift_exceeds_noise_floor", SimpleNamespace(shift_over_noise=estimate))

    assert [verdict_at(floor) for floor in (0, 1, np.nan)] == ["supported", "refuted", "inconclusive"]


@pytest.mark.parametrize("count", [0, 29])
def test_too_few_unseen_prompts_settle_nothing(world, count):
    unseen = replace(world.unseen_shift, valid=np.arange(60) < count)
    fixtures = SimpleNamespace(shift=world.shift, unseen_shift=unseen)
    assert verdict("shift_holds_on_unseen_prompts", fixtures) == "inconclusive"


def test_three_seeds_give_a_t_interval_and_two_give_none():
    seeds = [Estimate(value) for value in (1, 2, 3)]
    assert specificity.across_seeds(in_every_seed(seeds[:2])) is None
    found = specificity.across_seeds(in_every_seed(seeds))
    assert found["interval"] == pytest.approx([2 - 4.303 / 3**0.5, 2 + 4.303 / 3**0.5], abs=1e-3)
