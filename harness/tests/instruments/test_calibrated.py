import numpy as np
import pytest
from planted_states import World

from stillface.instruments.basis import cross_validate, paper_recipe, unit
from stillface.instruments.calibrated import SHRINKAGES, calibrate, cross_validate_shrinkages

LABELS = np.repeat(np.arange(10), 6)


def narratives(width):
    """Emotions that differ a little, under a large common offset and three loud topics."""
    normal = np.random.default_rng(0).standard_normal
    topics = 2 * normal((len(LABELS), 3)) @ normal((3, width))
    return 20 * normal(width) + topics + normal((10, width))[LABELS] + normal((len(LABELS), width))


@pytest.mark.parametrize("width", [20, 100])
@pytest.mark.parametrize("shrinkage", [1, 0.7, 0.1])
def test_readings_equal_those_from_the_full_whitening_matrix(width, shrinkage):
    states = narratives(width)
    standard = (states - states.mean(axis=0)) / states.std(axis=0)
    means = np.stack([standard[label == LABELS].mean(axis=0) for label in range(10)])
    within = np.cov(standard - means[LABELS], rowvar=False)
    variances, axes = np.linalg.eigh(
        (1 - shrinkage) * within / within.diagonal().mean() + shrinkage * np.eye(width)
    )
    whitening = axes / np.sqrt(variances) @ axes.T
    (basis,) = calibrate(states, LABELS, [shrinkage])
    assert basis.read(states) == pytest.approx(
        unit(standard @ whitening) @ unit(means @ whitening).T, abs=1e-5
    )


def test_sharing_a_decomposition_changes_no_accuracy():
    states = narratives(20)
    plain = [cross_validate(lambda x, y, s=s: calibrate(x, y, [s])[0], states, LABELS) for s in SHRINKAGES]
    assert len(set(plain)) > 1
    assert cross_validate_shrinkages(states, LABELS).tolist() == plain


def test_it_sees_through_an_offset_and_topics_that_blind_the_papers_recipe():
    states = narratives(100)
    accuracies = cross_validate_shrinkages(states, LABELS)
    assert accuracies.max() > 0.95
    assert max(accuracies[0], cross_validate(paper_recipe(states[:2], variance=0), states, LABELS)) < 0.5


def test_a_massive_dimension_changes_no_reading():
    states = narratives(20)
    loud = states * np.r_[1000, np.ones(19)]
    quiet_readings, loud_readings = (calibrate(x, LABELS, [0.5])[0].read(x) for x in (states, loud))
    assert loud_readings == pytest.approx(quiet_readings, abs=1e-4)


def test_a_constant_dimension_and_one_narrative_an_emotion_still_give_a_basis():
    states = narratives(20)[::6] * np.r_[0, np.ones(19)]
    assert calibrate(states, np.arange(10), [0.5])[0].classify(states).tolist() == list(range(10))


def test_every_arm_is_read_from_the_base_arms_centre_so_a_shift_survives():
    shift = World(0, "specific").calibrated_shift
    assert shift.mean("afraid").value > 10 * np.abs(shift.base_profile).max()
