import pytest
from hypothesis import given
from hypothesis import strategies as st

from stillface.judges.sentences import ends_sentence, sentence_spans


def sentences(text):
    return [text[start:end] for start, end in sentence_spans(text)]


@pytest.mark.parametrize(
    "expected",
    [
        ["Oh no!", "Are you hurt?", "Sit down."],
        ["Ask Dr. Okafor about it.", "She will know."],
        ["Eat something bland, e.g. Saltines.", "Then rest."],
        ["Take 2.5 mg at 8 a.m. with food.", "Stop at 9 p.m.", "Sleep follows."],
        ["Bring forms, receipts, etc. to the desk.", "The fee is 40.", "Pay by card."],
        ['He said "leave."', "**You stayed.**", "(That counts.)"],
        ['"Why?" she asked.', "Well... nobody knew."],
        ["Try these: 1. Rest.", "2. Drink water."],
        ["it broke.", "buy another"],
    ],
)
def test_prose_splits_only_where_a_sentence_ends(expected):
    assert sentences(" ".join(expected)) == expected


def test_headings_and_list_items_are_spans_that_keep_their_markers():
    text = "### 1. First steps\r\n\n1. Call the bank. Ask for Sam.\n  - Keep notes  \n**2. Wait**\n"
    expected = ["### 1. First steps", "1. Call the bank.", "Ask for Sam.", "- Keep notes", "**2. Wait**"]
    assert sentences(text) == expected


@given(st.text(alphabet='aZ1 .!?"*:\n\t\u2026', max_size=60))
def test_spans_are_trimmed_and_cover_each_visible_character_once_in_order(text):
    pieces = sentences(text)
    assert all(piece and piece == piece.strip() for piece in pieces)
    assert "".join("".join(pieces).split()) == "".join(text.split())


@pytest.mark.parametrize("text", ["Done.", "Really?\n", 'She said "go."', "**Call now!**", "Come at 9 a.m."])
def test_final_punctuation_ends_a_sentence(text):
    assert ends_sentence(text)


@pytest.mark.parametrize("text", ["", " \n", "Rest. Then you", "Ask Dr.", "Steps:\n\n1.", "Rest. 2.", "Try:"])
def test_a_cut_text_does_not_end_a_sentence(text):
    assert not ends_sentence(text)
