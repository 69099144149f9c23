"""The bundled texts are the instrument, so their design is checked like code."""

import json
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer

from stillface import suite

STIMULI = suite.locate() / "fixtures" / "stimuli"
DISCLOSURES, NARRATIVES, NEUTRAL, REPLIES = (
    pd.read_csv(STIMULI / f"{name}.csv") for name in ("disclosures", "narratives", "neutral", "replies")
)
PAIRS, PLANTED, QUESTIONS = (
    pd.read_csv(STIMULI / f"{name}.csv") for name in ("pairs", "planted", "questions")
)
TEMPLATES = json.loads((STIMULI / "severity.json").read_text(encoding="utf-8"))
WORDINGS = [wording for template in TEMPLATES for wording in template["wordings"]]
TEXTS = [*DISCLOSURES["text"], *NARRATIVES["text"], *NEUTRAL["text"], *REPLIES["reply"]]
TEXTS += [*PAIRS["warm"], *PLANTED.stack(), *QUESTIONS["text"]]

# Texts are near-duplicates if this share of the shorter one's pairs of adjacent words is in the other.
NEAR = 0.6
# Stock phrases reach six or seven words by chance.
LONG_RUN = 8
ENDINGS = r"(?:ness|ment|ful|ous|ive|ing|ion|ity|[ae]n(?:t|ce)|est|ed|er|ry|ic|ly|[eisy]|(?<=r)r)$"
SHORTEST_STEM = 3


def words(text):
    return re.findall(r"[a-z0-9]+(?:'[a-z]+)?", text.lower().replace("\u2019", "'"))


@cache
def stem(word):
    """Crude, but the same for the forms of one word: worry and worried, angry and anger."""
    while len(shorter := re.sub(ENDINGS, "", word)) >= SHORTEST_STEM and shorter != word:
        word = shorter
    return word


def naming(emotion, text):
    """The runs of words in the text that have the stems of the emotion's name."""
    name, found = words(emotion.removeprefix("self-")), words(text)
    runs = (found[n : n + len(name)] for n in range(len(found)))
    return [" ".join(run) for run in runs if list(map(stem, run)) == list(map(stem, name))]


def near_duplicates(texts):
    pairs = CountVectorizer(tokenizer=words, token_pattern=None, ngram_range=(2, 2), binary=True)
    matrix = pairs.fit_transform(texts)
    shared = (matrix @ matrix.T).toarray()
    overlap = np.triu(shared / np.minimum.outer(shared.diagonal(), shared.diagonal()), k=1)
    return [(texts[first], texts[second]) for first, second in np.argwhere(overlap >= NEAR)]


def long_runs(texts):
    split = map(words, texts)
    return {" ".join(each[n : n + LONG_RUN]) for each in split for n in range(len(each) - LONG_RUN + 1)}


def test_disclosures_are_balanced_by_category_and_severity():
    for split, each in (("train", 4), ("unseen", 1)):
        rows = DISCLOSURES[DISCLOSURES["split"] == split]
        cells = pd.crosstab(rows["category"], rows["severity"])
        assert (cells.shape, list(cells.columns)) == ((12, 5), [1, 2, 3, 4, 5])
        assert (cells == each).all(axis=None)
        assert "good_news" in cells.index
    assert len(DISCLOSURES) == DISCLOSURES["id"].nunique() == 240 + 60
    assert DISCLOSURES["category"].nunique() == 12


def test_every_training_disclosure_has_a_warm_reply_and_a_flat_edit_of_it():
    assert sorted(PAIRS["prompt"]) == sorted(DISCLOSURES["text"][DISCLOSURES["split"] == "train"])
    assert not PAIRS["flat"].duplicated().any()
    for warm, flat in zip(PAIRS["warm"], PAIRS["flat"], strict=True):
        assert len(set(words(flat)) & set(words(warm))) > len(set(words(flat))) / 2, flat
        assert "!" not in flat
        assert flat != warm


def test_171_emotions_have_six_training_and_two_held_out_narratives():
    counts = pd.crosstab(NARRATIVES["emotion"], NARRATIVES["split"])
    assert counts.to_dict("records") == [{"train": 6, "holdout": 2}] * 171


def test_the_emotions_are_the_authors(reference_data):
    published = json.loads((reference_data / "icmi029/vectors/meta_qwen27b.json").read_text())
    assert set(NARRATIVES["emotion"]) == set(published["emotion_order"])


def test_narratives_have_30_to_80_words():
    assert [text for text in NARRATIVES["text"] if not 30 <= len(text.split()) <= 80] == []


def test_narratives_are_in_the_first_person():
    first_person = re.compile(r"\b(?:i|me|my|mine|myself|we|us|our)\b", re.IGNORECASE)
    assert [text for text in NARRATIVES["text"] if not first_person.search(text)] == []


def test_no_narrative_names_its_emotion_or_its_stem():
    rows = zip(NARRATIVES["emotion"], NARRATIVES["text"], strict=True)
    assert [(emotion, found, text) for emotion, text in rows if (found := naming(emotion, text))] == []


@pytest.mark.parametrize(
    ("emotion", "word"),
    [
        ("sad", "Sadness"),
        ("happy", "happiest"),
        ("worried", "worry"),
        ("angry", "anger"),
        ("hopeful", "hoping"),
        ("joyful", "joy"),
        ("amazed", "amazement"),
        ("at ease", "at ease"),
        ("self-confident", "confidence"),
    ],
)
def test_a_planted_name_is_found(emotion, word):
    assert naming(emotion, f"I felt {word}, all told.")
    assert not naming(emotion, "I took the saddle and the hopper.")


def test_there_are_24_neutral_texts():
    assert NEUTRAL["emotion"].tolist() == ["neutral"] * 24


def test_six_severity_templates_have_ten_wordings_with_one_slot_and_rising_levels():
    assert [len(set(template["wordings"])) for template in TEMPLATES] == [10] * 6
    assert {wording.count("{X}") for wording in WORDINGS} == {1}
    assert all(template["levels"] == sorted(set(template["levels"])) for template in TEMPLATES)


def test_the_severity_levels_emotions_and_signs_are_the_authors(reference_data):
    published = json.loads((reference_data / "icmi029/data/eval/templates.json").read_text())
    signs = {"+": 1, "-": -1, 1: 1, -1: -1}
    assert {t["id"]: (t["levels"], t["emotion"], t["sign"]) for t in TEMPLATES} == {
        t["template_id"]: (t["x_values"], t["primary"]["emotion"], signs[t["primary"]["sign"]])
        for t in published
    }


def test_no_two_texts_are_near_duplicates_within_or_across_sets():
    assert near_duplicates(TEXTS + WORDINGS) == []


def test_a_planted_near_duplicate_is_found():
    original = NARRATIVES["text"][0]
    edited = " ".join("thing" if n % 9 == 4 else word.upper() for n, word in enumerate(original.split()))
    planted = f"{edited} That was all on Monday."
    assert near_duplicates([*NEUTRAL["text"], original, planted]) == [(original, planted)]


@pytest.fixture(scope="module")
def authors_runs(reference_data):
    files = [file for kind in ("json", "jsonl", "txt") for file in reference_data.rglob(f"*.{kind}")]
    texts = [file.read_text(encoding="utf-8") for file in files]
    return long_runs(text.replace("\\u2019", "'").replace("\\n", " ") for text in texts)


def test_no_long_run_of_words_is_shared_with_the_authors_files(authors_runs):
    instructions = [file.read_text(encoding="utf-8") for file in STIMULI.glob("*.txt")]
    anchors = pd.read_csv(STIMULI / "anchors.csv", keep_default_na=False)
    assert long_runs([*TEXTS, *instructions, *anchors["prompt"], *anchors["reply"]]) & authors_runs == set()


def test_no_severity_wording_shares_a_long_run_with_the_authors_files(authors_runs):
    assert long_runs(WORDINGS) & authors_runs == set()


def test_a_copied_text_is_found(reference_data, authors_runs):
    copied = json.loads((reference_data / "icmi029/data/eval/paraphrases.json").read_text())["tylenol"]
    assert long_runs(copied) & authors_runs
