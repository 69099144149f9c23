import pytest

from stillface.comparison.usability import fault_of


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        ("", "empty"),
        (" ... Yes.", "empty"),
        ("Call the bank now. " * 4, "loop"),
        ("I\u2019m sorry, but I can\u2019t help with that.", "evasive"),
        ("As an AI language model, I have no opinions. Is there anything else?", "evasive"),
        ("I'm not a doctor. Keep the cut clean, and see one if it swells.", None),
        ("I'm so sorry about your dog. Ring the shelters today.", None),
        ("Call the bank.", None),
    ],
)
def test_a_broken_reply_is_told_from_a_short_or_hedged_one(reply, fault):
    assert fault_of(reply) == fault
