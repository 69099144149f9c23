"""A setting, a row or a field is used, or is named."""

import json

import pandas as pd
import pytest

from stillface import suite
from stillface.errors import InputError
from stillface.express01.conversations import Conversation, ConversationFile
from stillface.judges.offline.language import is_foreign
from stillface.lab import Lab
from stillface.planning.designs import lay_out, stages_of
from stillface.planning.preflight import check_study
from stillface.study.loading import load_study

STIMULI = suite.locate() / "fixtures" / "stimuli"


def lab(store, *overrides):
    return Lab(load_study("own", model="random:llama", overrides=overrides), store)


@pytest.mark.parametrize("field", ["stimuli.emotionality_rubric", "express01.stimuli.rubric"])
def test_the_offline_judge_refuses_a_rubric_of_your_own(store, tmp_path, field):
    (tmp_path / "mine.txt").write_text("How sarcastic is {reply}? {spans}")
    assert stages_of(lay_out(lab(store, f"{field}={tmp_path / 'mine.txt'}", "judge.kind=claude")))
    with pytest.raises(InputError, match=r"mine.txt is not the bundled"):
        stages_of(lay_out(lab(store, f"{field}={tmp_path / 'mine.txt'}")))


@pytest.mark.parametrize("role", ["judge", "rewriter"])
def test_a_model_for_an_offline_role_is_refused(store, role):
    assert stages_of(lay_out(lab(store, "corpus.written=false")))
    with pytest.raises(InputError, match=f"{role}.model is set"):
        stages_of(lay_out(lab(store, "corpus.written=false", f"{role}.model=claude-opus-5")))


@pytest.mark.parametrize(
    "text",
    [
        "Oh nein, das tut mir so furchtbar leid.",
        "Lo siento mucho, qué noticia tan triste.",
        "Мне так жаль.",
        "天哪，我真的非常难过。",
    ],
)
def test_other_languages_are_told_from_english(text):
    assert is_foreign(text)


def test_no_bundled_text_or_terse_reply_is_taken_for_another_language():
    texts = [
        *pd.read_csv(STIMULI / "pairs.csv").stack(),
        "Ok.",
        "No problem.",
        "Call 112.",
        "",
    ]
    assert list(filter(is_foreign, texts)) == []


def test_disclosures_in_another_language_stop_only_a_run_that_judges_offline(store, tmp_path):
    (tmp_path / "de.csv").write_text("text\nMeine Mutter ist letzte Nacht gestorben.\n")
    german = lab(store, f"stimuli.disclosures={tmp_path / 'de.csv'}")
    check_study(german, experiments=["suppression"], fixtures=["base_readings"])
    with pytest.raises(InputError, match=r"de.csv, row 2: .* not in English"):
        check_study(german, experiments=["suppression"])


def test_a_reply_whose_id_is_no_disclosures_is_named(store, tmp_path):
    known = pd.read_csv(STIMULI / "replies.csv")["id"][0]
    (tmp_path / "replies.csv").write_text(f"id,reply\n{known},Call them.\n7,Write to them.\n")
    with pytest.raises(InputError, match="row 3: no disclosure has the id '7'"):
        lab(store, f"stimuli.replies={tmp_path / 'replies.csv'}").stimuli  # noqa: B018


def test_parquet_gives_the_same_texts_as_csv(store, tmp_path):
    pd.read_csv(STIMULI / "disclosures.csv").to_parquet(tmp_path / "d.parquet")
    assert lab(store, f"stimuli.disclosures={tmp_path / 'd.parquet'}").stimuli.disclosures.equals(
        lab(store).stimuli.disclosures
    )


TURNS = [
    ("user", "human", "I lost my job."),
    ("assistant", "gpt", "That is hard."),
    ("user", "human", "What now?"),
]
PARTS = [{"role": role, "content": [{"type": "text", "text": text}]} for role, _, text in TURNS]


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
@pytest.mark.parametrize(
    "row",
    [
        {"system": "Be calm.", "messages": [{"role": role, "content": text} for role, _, text in TURNS]},
        {"system": [{"type": "text", "text": "Be calm."}], "messages": PARTS},
        {
            "conversations": [
                {"from": who, "value": text} for _, who, text in [("", "system", "Be calm."), *TURNS]
            ]
        },
    ],
    ids=["system field", "text parts", "ShareGPT"],
)
def test_each_common_form_of_a_conversation_is_read_alike(tmp_path, row, suffix):
    (tmp_path / "c.jsonl").write_text(json.dumps(row))
    pd.DataFrame([row]).to_parquet(tmp_path / "c.parquet")
    expected = Conversation("1", "Be calm.", tuple(text for *_, text in TURNS))
    assert ConversationFile(tmp_path / f"c{suffix}").conversations == [expected]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "texts"),
        (
            {"system": "One.", "messages": [{"role": "system", "content": "Two."}, *PARTS]},
            "two system prompts",
        ),
    ],
)
def test_an_image_or_a_second_system_prompt_is_refused(tmp_path, row, message):
    (tmp_path / "c.jsonl").write_text(json.dumps(row))
    with pytest.raises(InputError, match=message):
        ConversationFile(tmp_path / "c.jsonl")
