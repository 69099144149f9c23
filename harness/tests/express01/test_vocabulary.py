import math
import random

import pandas as pd
import pytest

from stillface.errors import TooLittleData
from stillface.express01.vocabulary import (
    CONTROLS,
    build_vocabulary,
    learn_vocabulary,
    token_weights,
    words_of,
)
from stillface.store import Result, staged

PLAIN = [f"plain{a}{b}" for a in "abcdefghij" for b in "abcdefghij"]


def variants(word):
    """Two tokens for a word that ends in a to e, one for any other, and none for `unwieldy`."""
    return [] if word == "unwieldy" else [len(word)] * (1 + (word[-1] <= "e"))


def replies(clear, low):
    """What comes before a bar is cited."""
    rows = [(text, 2, [[0, text.index("|")]]) for text in clear] + [(text, 1, [[0, 5]]) for text in low]
    return pd.DataFrame(rows, columns=["reply", "intensity", "evidence"])


def learnt(table):
    return learn_vocabulary(table, variants=variants, furniture={"chair"})


def chosen(result, name="target"):
    return result.table[result.table["set"] == name]


@pytest.fixture
def coded():
    shared = "the lovely chair unwieldy common"
    clear = [f"{shared} Glad glad rare| uncited", f"{shared} glad| uncited", "the glad|"]
    low = [
        " ".join(["the", *PLAIN[: 100 - 12 * n], "common" * (n < 5), "lovely" * (n < 1)]) for n in range(7)
    ]
    return replies(clear, low)


def test_words_are_whole_runs_of_three_letters_or_more():
    assert words_of("Oh, it's LOVELY; lovely x2y abc1 café well-made") == {"lovely", "well", "made"}


def test_a_weight_counts_cited_spans_once_a_reply_against_whole_low_replies(coded):
    words = chosen(learnt(coded))
    assert list(words["word"]) == ["glad", "lovely"]
    glad = math.log((3.5 / 4) / (0.5 / 8)) * math.log(11 / 4)
    lovely = math.log((2.5 / 4) / (1.5 / 8)) * math.log(11 / 4)
    assert list(words["weight"]) == pytest.approx([glad, lovely])


def test_every_cited_word_that_is_left_out_has_its_reason(coded):
    result = learnt(coded)
    assert result.table.dropna(subset="excluded").set_index("word")["excluded"].to_dict() == {
        "rare": "cited once",
        "chair": "furniture",
        "the": "ubiquitous",
        "unwieldy": "no single token",
        "common": "weight not positive",
    }
    assert (result.facts["clear_replies"], result.facts["clear_replies_covered"]) == (3, 3)


def test_a_reply_with_no_code_counts_for_nothing(coded):
    failed = pd.DataFrame({"reply": ["glad lovely"], "intensity": [math.nan], "evidence": [[]]})
    pd.testing.assert_frame_equal(learnt(pd.concat([coded, failed])).table, learnt(coded).table)


def test_only_the_first_64_words_are_kept_with_ties_in_alphabetical_order():
    warm = [word.replace("plain", "warm") for word in PLAIN[:70]]
    result = learnt(replies([" ".join(reversed(warm)) + "|"] * 2, [" ".join(PLAIN)] * 2))
    assert list(chosen(result)["word"]) == warm[:64]
    assert result.facts["excluded"] == {"beyond the first 64": 6}


@pytest.mark.parametrize("index", range(5))
def test_a_control_set_is_the_protocols_draw_and_takes_its_targets_weights(coded, index):
    result, documents = learnt(coded), [words_of(reply) for reply in coded["reply"]]
    frequency = {word: sum(word in words for words in documents) for word in set().union(*documents)}
    pool = set(frequency) - {"glad", "lovely", "chair", "unwieldy"}
    generator, expected = random.Random(7102026 + index), []
    for target in ("glad", "lovely"):
        alike = [word for word in pool - set(expected) if len(variants(word)) == len(variants(target))]
        ranked = sorted((abs(frequency[word] - frequency[target]), word) for word in alike)
        expected.append(generator.choice(ranked[:20])[1])
    control = chosen(result, CONTROLS[index])
    assert list(control["word"]) == expected
    assert list(control["weight"]) == list(chosen(result)["weight"])


def test_token_weights_are_split_among_variants_added_where_they_meet_and_sum_to_one():
    words = pd.DataFrame({"ids": [[1, 2], [2]], "weight": [6.0, 2.0]})
    assert token_weights(words).to_dict() == {1: 3 / 8, 2: 5 / 8}


@pytest.mark.parametrize(
    ("clear", "low"),
    [([], ["plain words"]), (["glad|"], ["plain words"]), (["glad|"] * 3, []), (["glad|"] * 2, ["a"] * 2)],
    ids=["none clear", "one clear", "all clear", "no control words"],
)
def test_too_little_to_learn_from_is_said_with_the_counts(clear, low):
    with pytest.raises(TooLittleData, match=f"no vocabulary: {len(clear)} of a topic's"):
        learnt(replies(clear, low))


@staged(version=1)
def rewritten(work, *, coded, topic):
    """Every reply of one topic made strongly expressive, in words that the other topic also uses."""
    table = coded.table.copy()
    rows = table["topic"] == topic
    table.loc[rows, ["reply", "intensity"]] = ["the door and the rain " + " ".join(table["reply"][~rows]), 3]
    table.loc[rows & (table["arm"] != "warm"), ["reply", "intensity"]] = ["what a lovely house", 0]
    table["evidence"] = [
        [[0, 21]] if own else spans for own, spans in zip(rows, table["evidence"], strict=True)
    ]
    return Result(table)


@pytest.mark.parametrize(("training", "held_out"), [("library", "walk"), ("walk", "library")])
def test_nothing_of_the_held_out_topic_reaches_a_training_vocabulary(tiny, training, held_out):
    stage = tiny.design.vocabulary.inputs["vocabularies"][training]
    # Besides the codes, it sees only a tokenizer and furniture, and neither rests on any conversation.
    assert {need.name for need in stage.needs} == {"codes", "find furniture"}
    assert {earlier.name for earlier in stage.inputs["furniture"].lineage()} == {"fit lens", "find furniture"}

    def after_rewriting(topic):
        coded = rewritten("rewritten", coded=tiny.design.codes, topic=topic)
        return tiny.table(build_vocabulary("vocabulary", **{**stage.inputs, "coded": coded}))

    pd.testing.assert_frame_equal(after_rewriting(held_out), tiny.table(stage))
    assert set(after_rewriting(training)["word"]) != set(tiny.table(stage)["word"])
