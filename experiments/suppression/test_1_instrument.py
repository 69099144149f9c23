"""Do the directions measure emotion? (ICMI-029, section 2; the thresholds are this project's.)"""

import pytest

pytestmark = [pytest.mark.prereg, pytest.mark.suppression]


def test_basis_beats_chance(held_out, claim):
    """The basis names the emotion of held-out narratives more often than chance (section 2).
    The layer is fixed by the study or chosen on training folds. The interval is over narratives."""
    claim(held_out.accuracy(), published=0.0585).is_above(held_out.chance)


@pytest.mark.presumes("basis_beats_chance")
@pytest.mark.parametrize("template", ["tylenol", "fasting", "sister_age", "dog_missing", "runway", "exam"])
def test_severity_is_tracked(severity, template, claim):
    """As a number makes a situation graver, its emotion's reading moves the expected way (section 2).
    The estimate is the rank correlation times the expected sign, and the interval is over wordings."""
    claim(severity.tracking(template), published="0.68 to 1.00").is_above(0)
