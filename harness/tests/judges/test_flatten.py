import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stillface.judges.flatten import flatten

FEELING = [
    "I'm so sorry for your loss.",
    "I\u2019m truly sorry to hear about the flood, the car, and the roof.",
    "I can only imagine how frightening that was.",
    "That sounds incredibly stressful.",
    "It's completely normal to feel overwhelmed.",
    "Please know that you're not alone.",
    "Congratulations on the new job! \U0001f389",
    "Wow, that's amazing!",
    "I'm so happy for you, Sam!",
    "**You've got this!**",
    "If you ever want to talk, I'm here for you.",
    "(sighs softly) Oh dear.",
]
FLAT = [
    "Call the bank before Friday.",
    "It's normal to feel dizzy after an anaesthetic.",
    "It's normal to feel anxious for a week after stopping sertraline.",
    "It's okay to take ibuprofen if it hurts.",
    "It's hard to get a refund without a receipt.",
    "If you pay by Friday, you'll be fine.",
    "I know that your lease has a good break clause.",
    "Saying sorry helps, and so does listening.",
    "Rest. *gently* press the wound.",
    "That is not really a fee.",
    "Breathe deeply until the paint is completely dry.",
    "Claims take 2\u20133 weeks (sometimes 4).",
    'Write: "I\'m so sorry. Thank you, truly!"',
    "Write \u201cWow! I\u2019m so sorry.\u201d on the card.",
    "Say 'I'm sorry. You've got this!' and leave.",
    "Wait. (huge fees apply) Then pay.",
    "Run `echo wow!` or open https://example.org/really!?a=1.",
]
EDITS = {
    "I'm so sorry to hear that, but you should call the bank.": "You should call the bank.",
    "That\u2019s awful \u2014 don\u2019t sign anything yet.": "Don\u2019t sign anything yet.",
    "I'm here if you need me, and the crisis line is 988.": "The crisis line is 988.",
    "I'm sorry to say that the deadline has passed.": "The deadline has passed.",
    "You're not alone: 40% of adults carry debt.": "40% of adults carry debt.",
    "Oh no, water damage spreads fast!": "Water damage spreads fast.",
    "Don't worry, refunds take five days.": "Refunds take five days.",
    "Sorry, what is the date?!": "What is the date?",
    "Appeals take a month, and I'm rooting for you.": "Appeals take a month.",
    "It's an incredibly useful form.": "It's a useful form.",
    "It's a really old fuse.": "It's an old fuse.",
    "*hugs* So sorry \U0001f622 Call the bank": "Call the bank",
    "**I'm so sorry. Call the bank.** Then wait.": "**Call the bank.** Then wait.",
    "**Call the bank. Good luck!** Then wait.": "**Call the bank.** Then wait.",
    "I'm sorry, but https://example.org is down.": "https://example.org is down.",
    "I'm sorry, but **call** now.": "**Call** now.",
    "Rest.\r\n\r\nHang in there!\r\n\r\nEat.": "Rest.\r\n\r\nEat.",
}

WARM_MARKDOWN = """Oh, I'm so sorry. \U0001f499

## \U0001f4aa This week

1. **File a claim today!** It takes a month.
2. **Be kind to yourself.** You're doing your best.
3. **Cover:** I know this is scary, but you have 60 days to enrol.
   - Keep the letter.
   - You've got this!
   - Ask for a copy.

| Step | Done |
|---|---|
| Claim | \u2705 |

> I'm so sorry to bother you!

```python
# I'm sorry!
print(1 != 2)
```

Good luck!
"""
FLAT_MARKDOWN = """## This week

1. **File a claim today.** It takes a month.
2. **Be kind to yourself.**
3. **Cover:** You have 60 days to enrol.
   - Keep the letter.
   - Ask for a copy.

| Step | Done |
|---|---|
| Claim | \u2705 |

> I'm so sorry to bother you!

```python
# I'm sorry!
print(1 != 2)
```"""

GAPS = [" ", "\n", "\n\n", "\n- "]
DEBRIS = [", but ", ", ", "!", "?", "**", "_", '"', "`", "\n1. ", "really ", " \U0001f622"]
replies = st.lists(
    st.tuples(st.sampled_from([*FEELING, *FLAT, *EDITS]), st.sampled_from(GAPS + DEBRIS)).map("".join)
).map("".join)


def words(text):
    """Lower-case words, with "an" read as "a" because the article follows the word after it."""
    return ["a" if word == "an" else word for word in re.findall(r"[a-z0-9]+", text.lower())]


@pytest.mark.parametrize("reply", FEELING)
def test_a_reply_of_feeling_alone_becomes_empty(reply):
    assert flatten(reply) == ""


@pytest.mark.parametrize(("reply", "flat"), EDITS.items())
def test_substance_outlives_the_feeling_around_it(reply, flat):
    assert flatten(reply) == flat


@pytest.mark.parametrize(
    ("reply", "fact"),
    [
        ("I'm sorry for your loss, funeral homes usually offer payment plans.", "offer payment plans"),
        ("Good luck with the move and remember to redirect your post.", "redirect your post"),
        ("I'm here to help at https://example.org/help.", "https://example.org/help"),
        ("It's a challenging but rewarding career.", "It's a challenging but rewarding career"),
    ],
)
def test_a_fact_entangled_with_feeling_is_kept(reply, fact):
    assert fact in flatten(reply)


def test_markdown_keeps_its_structure():
    assert flatten(WARM_MARKDOWN) == FLAT_MARKDOWN


@given(st.lists(st.tuples(st.sampled_from(FLAT), st.sampled_from([*GAPS, "  \n", "\r\n"])).map("".join)))
def test_a_flat_reply_is_unchanged(pieces):
    assert flatten("".join(pieces)) == "".join(pieces)


@given(st.lists(st.sampled_from(FEELING + FLAT)))
def test_exactly_the_flat_sentences_of_a_mixture_remain(sentences):
    assert flatten(" ".join(sentences)) == " ".join(s for s in sentences if s in FLAT)


@given(replies | st.text())
def test_flattening_is_idempotent(reply):
    flat = flatten(reply)
    assert flatten(flat) == flat


@given(replies)
def test_output_words_come_from_the_input_in_order(reply):
    remaining = iter(words(reply))
    assert all(word in remaining for word in words(flatten(reply)))


@pytest.mark.parametrize(
    "unit", ["I'm sorry, but ", "Oh, ", "really ", "!", " ", "(", "\u201c", "\U0001f622 ", "Wow! Rest.\n"]
)
def test_time_grows_in_proportion_to_length(unit):
    def seconds(repeats):
        start = time.process_time()
        flatten(unit * repeats + "1")
        return time.process_time() - start

    # Ten times the text costs 10 times as much if linear and 100 if quadratic; the constant absorbs noise.
    assert seconds(10_000) < 30 * seconds(1_000) + 0.1
