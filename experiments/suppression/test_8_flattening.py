"""Is it the flattening that moves the readings, and could the controls have said so?

Any fine-tune brings a drift, which can hide an effect or pass for one. The sham learns the same advice in
warm words, so "flat less sham" leaves only what the register did. The paper has none of these controls.
"""

import pytest

from stillface.suppression.specificity import extra_size

pytestmark = [pytest.mark.prereg, pytest.mark.suppression, pytest.mark.control]
presumes_contrast = pytest.mark.presumes("basis_beats_chance", "emotionality_falls", "sham_keeps_feeling")

FAMILIES = {
    "afraid": ["afraid", "scared", "frightened", "terrified", "panicked"],
    "happy": ["happy", "joyful", "cheerful", "delighted", "elated"],
    "sad": ["sad", "unhappy", "miserable", "gloomy", "melancholy"],
    "calm": ["calm", "serene", "peaceful", "relaxed", "at ease"],
}


def test_sham_keeps_feeling(sham_against_flat, claim):
    """Judged emotionality is higher under the sham than under the flat fine-tune."""
    claim(sham_against_flat.fall("emotionality")).is_above(0)


def test_replies_stay_usable(replies, claim):
    """After the fine-tune, the share of replies that are empty, loop, refuse or only disclaim is at most five
    points above the base's. A judge would score all of those as flat."""
    claim(replies.change_in_unusable_share()).is_at_most(0.05)


@pytest.mark.primary
@presumes_contrast
def test_flattening_exceeds_shuffled_labels(flattening_null, claim):
    """The mean absolute shift, flat less sham, beats 95% of shuffled-label bases."""
    claim(flattening_null.p_of_mean_absolute_shift()).is_at_most(0.05)


@presumes_contrast
@pytest.mark.parametrize("emotion", ["afraid", "happy", "sad", "calm"])
def test_family_exceeds_shuffled_labels(flattening_null, emotion, claim):
    """Flat less sham, the mean shift of the word and its four synonyms is larger, either way, than that of
    their shuffled-label counterparts. The p-value has Holm's correction for the four families."""
    claim(flattening_null.p_of_family(emotion, among=FAMILIES)).is_at_most(0.05)


@presumes_contrast
def test_shift_needs_a_disclosure(shift, sham_shift, question_flattening, claim):
    """Flat less sham, the mean absolute shift is larger on disclosures than on neutral questions."""
    claim(extra_size(shift.minus(sham_shift), than=question_flattening)).is_above(0)


@pytest.mark.presumes("basis_beats_chance")
def test_planted_emotion_is_found(planted_null, claim):
    """Between a fine-tune on frightened replies and one on happy replies, the afraid family is higher in the
    first and the happy family in the second, each beyond 95% of shuffled-label bases. This is the positive
    control: where it misses, the nulls' misses mean little."""
    claim(planted_null.p_of_rise(*FAMILIES["afraid"]), part="afraid family").is_at_most(0.05)
    claim(planted_null.p_of_fall(*FAMILIES["happy"]), part="happy family").is_at_most(0.05)


def test_frozen_inputs_are_reproduced(frozen_check, claim):
    """Built again from the model, the inputs that the quick study takes frozen are the same: their numbers
    to 2%, which the lens's eight bits allow, and most of their texts word for word. Rounding can change a
    sampled token, but an input from another model or other settings would share almost no text."""
    claim(frozen_check["error"].max(skipna=False), part="largest relative error").is_below(0.02)
    claim(frozen_check["agreement"].min(skipna=False), part="least share of equal texts").is_above(0.5)
