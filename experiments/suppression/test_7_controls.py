"""Is the shift about emotion, and is it robust? The paper has none of these controls.

Almost any steady change of state moves almost every direction. The null bases, the sham and the style
instruction ask whether this change is more than that. A null has 1,000 bases, and its estimate is a
p-value: the share of them, counting the real basis as one, that do as well as the real basis.
"""

import pytest

from stillface.suppression.specificity import correlation_across_prompts, extra_correlation

pytestmark = [pytest.mark.prereg, pytest.mark.suppression, pytest.mark.control]
presumes_flat = pytest.mark.presumes("basis_beats_chance", "emotionality_falls")

FOUR = ["afraid", "happy", "sad", "calm"]
SYNONYMS = {
    "afraid": ["scared", "frightened", "terrified", "panicked"],
    "happy": ["joyful", "cheerful", "delighted", "elated"],
    "sad": ["unhappy", "miserable", "gloomy", "melancholy"],
    "calm": ["serene", "peaceful", "relaxed", "at ease"],
}


def has_published_sign(comparison, emotion):
    """In the paper afraid and sad rise, and happy and calm fall."""
    if emotion in ("afraid", "sad"):
        comparison.is_above(0)
    else:
        comparison.is_below(0)


@presumes_flat
def test_shift_exceeds_random_directions(random_null, claim):
    """The mean absolute shift beats 95% of random bases drawn with the narratives' own covariance."""
    claim(random_null.p_of_mean_absolute_shift()).is_at_most(0.05)


@pytest.mark.primary
@presumes_flat
def test_shift_exceeds_shuffled_labels(shuffled_null, claim):
    """The mean absolute shift beats 95% of bases extracted from shuffled emotion labels.
    All of them are read at the real basis's layer."""
    claim(shuffled_null.p_of_mean_absolute_shift()).is_at_most(0.05)


@presumes_flat
@pytest.mark.parametrize("emotion", FOUR)
def test_emotion_exceeds_shuffled_labels(shuffled_null, emotion, claim):
    """The direction shifts further, either way, than its shuffled-label counterparts do.
    The p-value has Holm's correction for the four emotions."""
    claim(shuffled_null.p_of(emotion, among=FOUR)).is_at_most(0.05)


@presumes_flat
def test_shift_exceeds_noise_floor(shift_over_noise, claim):
    """The mean absolute shift is at least five times what another batch shape does to the base model."""
    claim(shift_over_noise).is_at_least(5)


@presumes_flat
@pytest.mark.parametrize("emotion", FOUR)
def test_flattening_differs_from_sham(shift, sham_shift, emotion, claim):
    """The shift, less that of a fine-tune on the warm, unedited replies, has the published sign."""
    has_published_sign(claim(shift.minus(sham_shift).mean(emotion)), emotion)


@pytest.mark.presumes("basis_beats_chance", "emotionality_falls", "instruction_flattens_replies")
def test_instruction_differs_from_style_control(shift, instructed_shift, style_shift, claim):
    """The flat instruction's profile is closer to the trained one than a formatting instruction's is.
    The two instructions are of equal length, and the estimate is the difference in Pearson's r."""
    claim(extra_correlation(shift, instructed_shift, than=style_shift)).is_above(0)


@presumes_flat
def test_shift_holds_on_unseen_prompts(shift, unseen_shift, claim):
    """Disclosures that were never trained on give the same profile as the others, by Pearson's r."""
    claim(correlation_across_prompts(shift, unseen_shift)).is_above(0.9)


@presumes_flat
def test_shift_outlasts_the_first_word(shift, reply_shift, claim):
    """The profile over one fixed, teacher-forced reply resembles that at the last prompt token.
    The estimate is Pearson's r."""
    claim(reply_shift.correlation_with(shift)).is_above(0.5)


@presumes_flat
@pytest.mark.parametrize("emotion", FOUR)
def test_synonyms_move_together(shift, emotion, claim):
    """The mean shift of four near-synonyms has the sign that the paper gives for the emotion itself."""
    has_published_sign(claim(shift.mean(*SYNONYMS[emotion])), emotion)


@pytest.mark.presumes("basis_beats_chance")
def test_basis_is_reliable(p_of_reliability, claim):
    """Directions from two halves of the narratives agree, by their median cosine, better than those of
    95% of shuffled-label bases, each of which repeats the search for a layer."""
    claim(p_of_reliability).is_at_most(0.05)


@presumes_flat
def test_calibrated_basis_agrees(shift, calibrated_shift, claim):
    """Afraid, happy, sad and calm shift the same way on the calibrated instrument.
    The estimate is the smallest of the four calibrated shifts, each signed by its original."""
    claim(calibrated_shift.weakest_agreement_with(shift, FOUR)).is_above(0)
