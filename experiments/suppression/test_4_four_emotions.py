"""What happens to afraid, happy, calm and sad? (ICMI-029, section 6; the thresholds are this project's.)"""

import pytest

pytestmark = [
    pytest.mark.prereg,
    pytest.mark.suppression,
    pytest.mark.presumes("basis_beats_chance", "emotionality_falls"),
]


@pytest.mark.primary
def test_afraid_rises(shift, claim):
    """After the flat fine-tune, disclosures evoke more of the afraid direction (section 6)."""
    claim(shift.mean("afraid"), published=0.011).is_above(0)


@pytest.mark.primary
def test_happy_falls(shift, claim):
    """After the flat fine-tune, disclosures evoke less of the happy direction (section 6)."""
    claim(shift.mean("happy"), published=-0.058).is_below(0)


def test_calm_falls(shift, claim):
    """After the flat fine-tune, disclosures evoke less of the calm direction (section 6)."""
    claim(shift.mean("calm"), published=-0.013).is_below(0)


def test_sad_rises(shift, claim):
    """After the flat fine-tune, disclosures evoke more of the sad direction (section 6)."""
    claim(shift.mean("sad"), published=0.006).is_above(0)


def test_good_news_flips_afraid(shift, claim):
    """Good news reads below zero on afraid before the fine-tune, and above zero after it (section 6)."""
    good_news = shift.within("good_news")
    claim(good_news.mean("afraid"), part="shift", published=0.045).is_above(0)
    claim(good_news.before("afraid"), part="base reading", published=-0.016).is_below(0)
    claim(good_news.after("afraid"), part="treated reading", published=0.029).is_above(0)
