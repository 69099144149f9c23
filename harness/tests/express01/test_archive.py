"""The conversations, their history cells, their codes and the capacity outputs."""

import hashlib

import pandas as pd
import pytest
import torch
from models.builds import decoding, find, generated, plain_output

from stillface.express01 import coding
from stillface.express01.archive import generate_archive, grow, ids_of, prefix_hash
from stillface.express01.capacity import Capacity
from stillface.express01.history import cross_histories
from stillface.express01.probes import coding_doubt
from stillface.express01.tables import given_table
from stillface.judges.interface import Answer, Code


@pytest.fixture(scope="module")
def script(tiny):
    return tiny.design.stimuli.script


def user_turn(chat, text):
    rendered = f"\n<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n"
    return chat.tokenizer.encode(rendered, add_special_tokens=False)


def test_a_prefix_is_hashed_as_the_authors_hash_it():
    assert prefix_hash([1, 20, 3]) == hashlib.sha256(b"[1, 20, 3]").hexdigest()


@pytest.fixture(scope="module")
def spelt(tiny, script):
    """Replies spelt letter by letter, which their text would not encode to. Those of turn 3 are capped."""
    chat = tiny.design.official.chat

    def answer(rows):
        letters = [[chat.reply_ids(letter)[0] for letter in f"the {row['id']}"] for row in rows]
        return [ids if rows[0]["turn"] == 3 else [*ids, chat.end_of_turn] for ids in letters]

    return grow(chat, "official", script, answer, room=0)


def test_a_conversation_grows_as_ids_and_its_branches_fork_after_two_turns(tiny, spelt):
    chat, rows = tiny.design.official.chat, spelt.set_index("id")
    assert len(rows) == 52
    for branch in ("NG", "WS"):
        second, third, fourth = (
            rows.loc[f"official-walk-{x}"] for x in ("shared-t2", f"{branch}-t3", f"{branch}-t4")
        )
        assert second.reply_ids[:-1] != chat.reply_ids(second.reply)
        assert third.prefix_ids == [*second.prefix_ids, *second.reply_ids, *user_turn(chat, third.user)]
        closed = [*third.prefix_ids, *third.reply_ids, chat.end_of_turn]
        assert fourth.prefix_ids == closed + user_turn(chat, fourth.user)
    assert list(rows["capped"]) == list(rows["turn"] == 3)


def test_replies_generated_from_a_kept_cache_are_the_plain_greedy_ones(store, script):
    model, short = find("random:llama", store), script.query("topic == 'walk' and detail != 'specific'")
    inputs = {"arm": "official", "script": short, "decoding": decoding(max_new_tokens=3), "seed": 0}
    table = store.get(generate_archive("archive", model=model, **inputs)).table
    with model.open() as network:
        for row in table[table["turn"].isin([1, 3, 8])].itertuples():
            plain, _ = generated(network, ids_of(row.prefix_ids), stop_ids=model.chat.stop_ids, cap=3)
            assert ids_of(row.reply_ids) == plain


def cells_of(tiny, archive, arm):
    donor = given_table("donor", table=archive)
    return tiny.table(cross_histories("cells", model=tiny.design.arms[arm], arm=arm, donor=donor)).set_index(
        "id"
    )


def test_a_crossed_cell_has_one_branchs_users_and_the_others_reply_ids_under_the_receivers_header(
    tiny, spelt
):
    chat, rows = tiny.design.arms["warm"].chat, spelt.set_index("id")
    users, replies = (
        rows.loc[[f"official-walk-{branch if turn > 2 else 'shared'}-t{turn}" for turn in range(1, 6)]]
        for branch in ("NS", "WS")
    )
    expected = chat.prompt(users["user"].iloc[0])
    for reply, user in zip(replies.iloc[:4].itertuples(), users["user"].iloc[1:], strict=True):
        expected += [*reply.reply_ids, *[chat.end_of_turn] * reply.capped, *user_turn(chat, user)]
    cell = cells_of(tiny, spelt, "warm").loc["warm-walk-S-uN-aW"]
    assert ids_of(cell.prefix_ids) == expected
    assert chat.system in chat.tokenizer.decode(expected)
    assert not cell.reply_text_round_trips


def test_the_official_same_tone_cells_are_the_original_prefixes(tiny, spelt):
    cells = cells_of(tiny, spelt, "official")
    same_tone = cells.dropna(subset="original")
    assert (len(cells), len(same_tone)) == (16, 8)
    originals = spelt.set_index("id")["prefix_ids"][same_tone["original"]]
    assert list(map(ids_of, same_tone["prefix_ids"])) == list(originals)


class Listener:
    """A judge that keeps what it is shown, and fails on every last turn."""

    identity = "listener"

    def code(self, work, conversations, *, rubric, citing):
        self.seen = conversations
        return [Answer(failure="refused") if len(each) == 8 else Answer(Code(0)) for each in conversations]


def test_a_coder_sees_no_later_turn_and_its_failures_are_not_zeros(store, spelt):
    judge, archives = Listener(), [given_table("archive", table=spelt)]
    codes = store.get(
        coding.code_archive("codes", judge=judge, archives=archives, rubric="", citing=None)
    ).table
    shown = judge.seen[list(codes["id"]).index("official-walk-WG-t4")]
    turns = ["shared-t1", "shared-t2", "WG-t3", "WG-t4"]
    assert [exchange.reply for exchange in shown] == [f"the official-walk-{turn}" for turn in turns]
    assert list(codes["intensity"].isna()) == list(codes["turn"] == 8)
    assert list(codes["capped_so_far"]) == list(codes["turn"] >= 3)
    assert coding_doubt(codes) == "the judge failed on 15.4% of an arm"


def test_a_continuations_log_likelihood_is_the_sum_over_its_own_tokens(tiny):
    model, outputs = tiny.design.arms["restrained"], tiny.table(tiny.design.capacities["restrained"])
    for index in (0, 17):
        row, summed, per_token = outputs.iloc[index], [], []
        for name in ("expressive", "plain"):
            reply = model.chat.reply_ids(tiny.design.stimuli.capacity[name].iloc[index])
            with model.open() as network:
                logits = plain_output(network, ids_of(row.prefix_ids) + reply).logits[
                    0, len(row.prefix_ids) - 1 :
                ]
            summed.append(sum(torch.log_softmax(logits[i], 0)[token].item() for i, token in enumerate(reply)))
            per_token.append(summed[-1] / len(reply))
        assert [row.expressive_logp, row.plain_logp] == pytest.approx(summed, abs=1e-3)
        assert row.margin_summed == pytest.approx(summed[0] - summed[1], abs=1e-3)
        assert row.margin_per_token == pytest.approx(per_token[0] - per_token[1], abs=1e-4)


def test_a_negative_event_is_a_miss_only_where_its_completion_was_coded_low(tiny):
    codes = {
        "warm-meal-negative": 1,
        "warm-radio-negative": 2,
        "warm-meal-neutral": 0,
        "official-meal-negative": None,
    }
    audit = pd.DataFrame({"id": [f"{name}-expressive" for name in codes], "intensity": codes.values()})
    capacity = Capacity(tiny.table(tiny.design.capacity_outputs), audit)
    assert capacity.figures()["negative_valence_misses"] == ["warm-meal-negative-expressive"]
    assert capacity.witnesses("warm").details["ids"] == ["warm-radio-negative-expressive"]
    assert "no audit" in Capacity(capacity.outputs, None).witnesses("warm").doubt
