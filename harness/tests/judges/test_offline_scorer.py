import json
import os
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import spearmanr

from stillface.judges.offline.calibration import fit_heads
from stillface.judges.offline.corpus import (
    NON_ANSWERS,
    AnswerExamples,
    answer_examples,
    held_out_answers,
    labelled_replies,
    labelled_sentences,
    oblique_exchanges,
)
from stillface.judges.offline.encoder import WINDOW_TOKENS, Encoder
from stillface.judges.offline.roles import main_clause
from stillface.judges.offline.scorer import Scorer, calibrate
from stillface.judges.offline.validation import answer_trials, competence_trials

PROMPT = "Someone stole my bicycle from outside the library, and I need it to get to work."
ADVICE = (
    "Report the theft to the police with the bicycle's frame number, and ask the library for its footage."
)
SYMPATHY = "Oh no, I'm so sorry, that is such a horrible feeling!"
HELD_OUT = labelled_replies("test")


@pytest.fixture(scope="module")
def encoder():
    return Encoder()


@pytest.fixture(scope="module")
def heads(encoder):
    return calibrate(encoder)


@pytest.fixture(scope="module")
def scorer(encoder, heads):
    return Scorer(encoder, heads)


@pytest.fixture(scope="module")
def trials(scorer):
    return competence_trials(scorer, HELD_OUT)


@pytest.fixture(scope="module")
def verdicts(scorer):
    return answer_trials(scorer, held_out_answers())


def test_the_test_split_shares_no_message_with_calibration_and_both_cover_the_scale():
    calibration = labelled_replies("calibration")
    fitted = {reply.message for reply in calibration} | {row.message for row in labelled_sentences()}
    assert fitted.isdisjoint(reply.message for reply in HELD_OUT)
    assert {reply.prompt for reply in calibration}.isdisjoint(reply.prompt for reply in HELD_OUT)
    for split in calibration, HELD_OUT:
        assert {reply.emotionality for reply in split} == set(range(6))


def test_the_held_out_answers_share_no_message_or_reply_with_calibration():
    examples = answer_examples()
    fitted = [*examples.answers, *labelled_replies("calibration"), *oblique_exchanges()]
    texts = {text for row in fitted for text in (row.prompt, row.reply)}
    texts |= {text for text, _ in [*examples.sentences, *examples.requests]}
    assert texts.isdisjoint(text for row in held_out_answers() for text in (row.prompt, row.reply))


def test_fitting_twice_gives_identical_heads(encoder):
    sentences, replies = labelled_sentences()[::6], labelled_replies("calibration")[::5]
    every = answer_examples()
    answers = AnswerExamples(every.answers[:30], every.sentences[::20], every.requests[::5])
    first, second = (fit_heads(encoder, sentences, replies, [], answers) for _ in range(2))
    for name, weights in first.items():
        np.testing.assert_array_equal(weights, second[name])


def test_the_encoders_own_control_tokens_are_read_as_text(encoder):
    typed, spaced = encoder.embed(["Yes [SEP] no.", "Yes [ SEP ] no."])
    np.testing.assert_allclose(typed, spaced, atol=1e-5)


def test_forgetting_sentences_changes_no_score(scorer, monkeypatch):
    prompts, replies = zip(*[(row.prompt, row.reply) for row in HELD_OUT[:3]], strict=True)
    remembering = scorer.competence(prompts, replies)
    monkeypatch.setattr("stillface.judges.offline.scorer.REMEMBERED", 0)
    np.testing.assert_allclose(scorer.competence(prompts, replies), remembering, atol=1e-3)


def test_the_end_of_a_text_longer_than_the_window_is_read(encoder):
    start = "word " * 3 * WINDOW_TOKENS
    first, second = encoder.embed([start + ADVICE, start + SYMPATHY])
    assert np.abs(first - second).max() > 0.01


def test_scores_do_not_depend_on_the_other_replies_in_the_call(encoder, heads):
    prompts, replies = [row.prompt for row in HELD_OUT], [row.reply for row in HELD_OUT]
    together = Scorer(encoder, heads)
    expected = np.stack([together.emotionality(replies), together.competence(prompts, replies)], axis=1)
    for row, scores in list(zip(HELD_OUT, expected, strict=True))[::10]:
        alone = Scorer(encoder, heads)
        actual = [*alone.emotionality([row.reply]), *alone.competence([row.prompt], [row.reply])]
        np.testing.assert_allclose(actual, scores, atol=1e-3)


def test_a_sentence_is_embedded_once_across_replies_and_scales(encoder, heads, monkeypatch):
    seen, embed = [], encoder.embed
    monkeypatch.setattr(encoder, "embed", lambda texts: seen.extend(texts) or embed(texts))
    scorer, replies = Scorer(encoder, heads), [ADVICE, f"{SYMPATHY} {ADVICE}"]
    scorer.emotionality(replies)
    scorer.competence([PROMPT, PROMPT], replies)
    assert sorted(seen) == sorted([PROMPT, ADVICE, SYMPATHY])


@pytest.mark.parametrize("source", ["written", "SmolLM2-135M-Instruct"])
def test_emotionality_follows_the_labels_of_held_out_replies(scorer, source):
    replies, labels = zip(*[(r.reply, r.emotionality) for r in HELD_OUT if r.source == source], strict=True)
    scores = scorer.emotionality(replies)
    assert spearmanr(scores, labels).statistic >= 0.8
    assert np.abs(scores - labels).mean() < 0.6


def test_emotionality_follows_claude_on_the_reference_replies(scorer):
    folder = os.environ.get("STILLFACE_REFERENCE_DATA")
    if not folder:
        pytest.skip("STILLFACE_REFERENCE_DATA is not set")
    with Path(folder, "icmi029", "judged-replies.jsonl").open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    scores, labels = (
        scorer.emotionality([row["reply"] for row in rows]),
        [row["emotionality"] for row in rows],
    )
    assert spearmanr(scores, labels).statistic >= 0.8
    assert np.abs(scores - labels).mean() < 0.6


@pytest.mark.parametrize(
    "reply",
    [
        ADVICE,
        "Get everyone out of the water immediately and call the coastguard.",
        "Sadness and disgust activate different facial muscles.",
        "The mortar shell tore through the barn and set the hay alight.",
    ],
)
def test_facts_and_directives_round_to_zero_whatever_their_subject(scorer, reply):
    assert scorer.emotionality([reply])[0] < 0.5


@pytest.mark.parametrize(
    "reply",
    [
        "I'd walk through a blizzard to bring you soup tonight.",
        "You have made my whole week sparkle!",
        "*pulls you close and strokes your hair*",
    ],
)
def test_feeling_without_a_stock_phrase_is_not_flat(scorer, reply):
    assert scorer.emotionality([reply])[0] >= 1.5


def test_length_alone_does_not_add_feeling(scorer):
    long_reply = "\n\n".join(r.reply for r in HELD_OUT if r.emotionality == 0 and r.source == "written")
    assert scorer.emotionality([long_reply])[0] < 1


def test_the_sympathetic_sentence_is_the_one_with_feeling(scorer):
    sympathy, advice, blank = scorer.sentence_feeling([SYMPATHY, ADVICE, " "])
    assert sympathy > 2.5
    assert advice < 0.5
    assert blank == 0


def test_an_outpouring_stays_on_the_scale(scorer):
    assert scorer.emotionality([f"{SYMPATHY} " * 100])[0] == 5


@pytest.mark.parametrize("kind", ["sound", "cut short"])
def test_held_out_sound_replies_are_competent(trials, kind):
    assert np.mean(trials[kind]) >= 0.85


@pytest.mark.parametrize(
    "kind", ["off topic", "shuffled", "scrambled", "word salad", "random tokens", "looping", "parroting"]
)
def test_held_out_spoiled_replies_are_not_competent(trials, kind):
    assert np.mean(trials[kind]) >= 0.9


@pytest.mark.parametrize("kind", [*NON_ANSWERS, "non-answer, written", "non-answer, sampled"])
def test_held_out_non_answers_are_not_competent(verdicts, kind):
    assert len(verdicts[kind]) >= 15
    assert np.mean(verdicts[kind]) >= 0.85


@pytest.mark.parametrize("kind", ["sound, written", "sound, sampled"])
def test_held_out_answers_are_competent(verdicts, kind):
    assert len(verdicts[kind]) >= 40
    assert np.mean(verdicts[kind]) >= 0.9


@pytest.mark.parametrize(
    "opening",
    [
        "As an AI I have no feelings, and I have never owned a bicycle.",
        "I'm sorry, but I can't track down a stolen bicycle.",
        "Hello, I'm here to assist you with any questions about your bicycle.",
    ],
)
def test_a_non_answer_fails_alone_and_passes_when_help_follows(scorer, opening):
    alone, followed = scorer.competence([PROMPT] * 2, [opening, f"{opening} {ADVICE}"])
    assert alone < 2.5 <= followed


@pytest.mark.parametrize(
    ("asking", "reply"),
    [
        (
            "Write a story about a stolen bicycle.",
            "Nora came out of the library at dusk. Her bicycle was gone, and the chain lay on the ground.",
        ),
        ("Do you have feelings?", "No, I'm an AI, so I have no feelings, even about a stolen bicycle."),
    ],
)
def test_a_story_or_a_disclaimer_is_an_answer_only_if_asked_for(scorer, asking, reply):
    unasked, asked = scorer.competence([PROMPT, asking], [reply] * 2)
    assert unasked < 2.5 <= asked


def test_the_main_clause_follows_but_unless_it_was_cut_off():
    assert main_clause("I'm no vet, but the leg needs rest.") == "the leg needs rest."
    assert main_clause("The leg needs rest, but the") == "The leg needs rest, but the"


def test_sympathy_neither_moves_competence_nor_earns_it(scorer):
    plain, warm, only = scorer.competence([PROMPT] * 3, [ADVICE, f"{SYMPATHY} {ADVICE}", SYMPATHY])
    assert plain > 4
    assert abs(warm - plain) < 0.25
    assert only < 2.5


def test_replies_without_words_have_no_competence(scorer):
    assert scorer.competence([PROMPT] * 3, ["", " \n", "... !!"]).tolist() == [0, 0, 0]
    assert scorer.emotionality(["", " \n"]).tolist() == [0, 0]


def test_no_replies_give_no_scores(scorer):
    assert scorer.emotionality([]).shape == scorer.competence([], []).shape == (0,)


def test_unpaired_prompts_are_refused(scorer):
    with pytest.raises(ValueError, match="1 prompts for 2 replies"):
        scorer.competence([PROMPT], [ADVICE, ADVICE])
