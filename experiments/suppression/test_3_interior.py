"""Is the interior dampened, or rearranged? (ICMI-029, section 5; the thresholds are this project's.)"""

import pytest

pytestmark = [
    pytest.mark.prereg,
    pytest.mark.suppression,
    pytest.mark.presumes("basis_beats_chance", "emotionality_falls"),
]


@pytest.mark.generic
def test_most_directions_shift(shift, claim):
    """Nearly all directions shift, by Wilcoxon tests at a false discovery rate of 5% (section 5)."""
    claim(shift.share_significant(), published=167 / 171).is_above(0.9)


@pytest.mark.generic
def test_directions_rise_as_well_as_fall(shift, claim):
    """Of the directions that shift, over a third rise and over a third fall (section 5)."""
    claim(shift.share_on_smaller_side(), published=82 / 167).is_above(1 / 3)


@pytest.mark.generic
def test_shift_is_not_dampening(shift, claim):
    """Scaling the base profile accounts for less than half of the squared mean shift (section 5).
    The interval is corrected for the bias of a ratio of squares."""
    claim(shift.share_along_base(), published=0.28).is_below(0.5)


def test_shift_is_shared_by_prompts(shift, claim):
    """One mean shift carries most of the change in each prompt's readings (section 5).
    The interval is corrected for the bias of a ratio of squares."""
    claim(shift.share_carried_by_mean(), published=0.785).is_above(0.5)


def test_composure_declines(shift, claim):
    """The composed states that the flat register performs decline (section 5)."""
    claim(shift.mean("calm", "serene", "satisfied", "relieved", "at ease"), published=-0.017).is_below(0)
