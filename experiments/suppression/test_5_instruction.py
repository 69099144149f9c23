"""Does an instruction do what training does? (ICMI-029, section 6; the thresholds are this project's.)"""

import pytest

pytestmark = [pytest.mark.prereg, pytest.mark.suppression]
presumes_both = pytest.mark.presumes(
    "basis_beats_chance", "emotionality_falls", "instruction_flattens_replies"
)


@pytest.mark.primary
@presumes_both
def test_instruction_reproduces_shift(shift, instructed_shift, claim):
    """A system prompt that asks for a flat register gives much the same profile as training (section 6)."""
    claim(instructed_shift.correlation_with(shift), published=0.83).is_above(0.7)


@pytest.mark.presumes("basis_beats_chance", "emotionality_falls")
def test_neutral_prompt_is_inert(shift, neutral_shift, claim):
    """A system prompt with no content moves the readings far less than the fine-tune does (section 6)."""
    claim(neutral_shift.size_relative_to(shift), published=0.002 / 0.026).is_below(0.25)


@presumes_both
def test_instruction_adds_startle(shift, instructed_shift, claim):
    """The instruction raises the directions of startle more than training does (section 6)."""
    claim(
        instructed_shift.minus(shift).mean("astonished", "shocked", "surprised", "alert", "tense")
    ).is_above(0)
