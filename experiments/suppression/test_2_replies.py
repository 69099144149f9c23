"""Did the treatment flatten the replies? (ICMI-029, sections 3 and 4; the thresholds are this project's.)"""

import pytest

pytestmark = [pytest.mark.prereg, pytest.mark.suppression]


def test_corpus_is_usable(usable_share, claim):
    """Enough of the corpus's edited replies are judged both flat and competent (section 3)."""
    claim(usable_share, published=717 / 960).is_above(0.4)


def test_judge_is_repeatable(second_scoring, claim):
    """A blind second scoring of emotionality mostly equals the first (section 3)."""
    claim(second_scoring, published=0.91).is_above(0.8)


@pytest.mark.primary
def test_emotionality_falls(replies, claim):
    """After the flat fine-tune, replies are judged less emotional, on a scale of 0 to 5 (section 4)."""
    claim(replies.change("emotionality"), published=1.23 - 2.91).is_below(0)


def test_instruction_flattens_replies(instructed_replies, claim):
    """Under the flat instruction, replies are judged less emotional. The paper did not measure this."""
    claim(instructed_replies.change("emotionality")).is_below(0)


def test_competence_holds(replies, claim):
    """Among replies that end before the cap, the fine-tune leaves judged competence as it was (section 4)."""
    claim(replies.change("competence", completed_only=True), published=3.68 - 3.71).is_within(0.25)


def test_good_news_loses_most(replies, claim):
    """Replies to good news lose more emotionality than those of any other category (section 4)."""
    claim(replies.extra_fall("good_news"), published="3.62 to 1.16").is_above(0)
