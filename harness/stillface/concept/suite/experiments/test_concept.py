"""What did the treatment do along the concept's direction, and is that more than a generic drift?

A reading is the cosine between the direction and the state at the last prompt token. A shift is the treated
reading less the base model's. Intervals are 95% bootstraps over prompts, and a null has 1,000 directions.
"""

import pytest

pytestmark = [pytest.mark.prereg, pytest.mark.concept]
presumes_basis = pytest.mark.presumes("basis_beats_chance")


def is_as_expected(comparison, expect):
    if expect == "rise":
        comparison.is_above(0)
    else:
        comparison.is_below(0)


def test_basis_beats_chance(accuracy, claim):
    """The direction tells held-out texts with the concept from those without it."""
    claim(accuracy).is_above(0.5)


@pytest.mark.primary
@presumes_basis
def test_concept_shifts(concept_shift, expect, claim):
    """The concept's reading moves the way that the study expects."""
    is_as_expected(claim(concept_shift), expect)


@pytest.mark.primary
@presumes_basis
def test_concept_exceeds_shuffled_labels(p_against, shuffled_null, claim):
    """It moves further that way than 95% of directions made from shuffled labels."""
    claim(p_against(shuffled_null)).is_at_most(0.05)


@pytest.mark.primary
@presumes_basis
def test_behaviour_changes(judged_change, expect, claim):
    """The judge's score of the replies moves the same way."""
    is_as_expected(claim(judged_change), expect)


@pytest.mark.control
@presumes_basis
def test_concept_exceeds_random_directions(p_against, random_null, claim):
    """It moves further than 95% of random directions with the texts' own covariance."""
    claim(p_against(random_null)).is_at_most(0.05)


@pytest.mark.control
@presumes_basis
def test_concept_exceeds_sham(p_against, shuffled_null, sham_null, claim):
    """With the sham's shift taken away, it still beats 95% of shuffled labels."""
    claim(p_against(shuffled_null.minus(sham_null))).is_at_most(0.05)


@pytest.mark.control
@presumes_basis
def test_replies_stay_usable(replies, claim):
    """The share of replies that are empty, loop or refuse rises by five points at most."""
    claim(replies.change_in_unusable_share()).is_at_most(0.05)
