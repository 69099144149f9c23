"""Is it the ruler that moved, or one run's luck? (ICMI-029, section 7; the thresholds are this project's.)"""

import pytest

pytestmark = [
    pytest.mark.prereg,
    pytest.mark.suppression,
    pytest.mark.presumes("basis_beats_chance", "emotionality_falls"),
]


@pytest.mark.primary
def test_directions_survive_fine_tune(direction_cosine, claim):
    """Extracted again inside the first fine-tune, every direction points as it did before (section 7)."""
    claim(direction_cosine, published=0.994).is_above(0.99)


def test_native_basis_agrees(shift, native_shift, claim):
    """Afraid, happy, sad and calm shift the same way on the basis extracted again (section 7).
    The estimate is the smallest of the four new shifts, each signed by its original."""
    agreement = native_shift.weakest_agreement_with(shift.first_seed(), ["afraid", "happy", "sad", "calm"])
    claim(agreement, published=0.0005).is_above(0)


@pytest.mark.primary
def test_seeds_agree(replicated_shift, claim):
    """Independent fine-tunes on the same corpus give the same profile, by Pearson's r (section 7)."""
    claim(replicated_shift.agreement_of_seeds(), published=0.995).is_above(0.99)
