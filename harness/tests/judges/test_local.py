"""A local chat model as judge, coder and rewriter, against plain passes over one text at a time."""

import numpy as np
import pytest
import torch
from judges.roles import rewriter_of

from stillface.judges import local, reading
from stillface.judges.choosing import rewriter_for
from stillface.judges.interface import Answer, Code, Exchange, Scale
from stillface.judges.prompts import about, coding_prompt
from stillface.lab import Lab
from stillface.models.next_token import answer_probabilities
from stillface.models.sampling import Sampler
from stillface.planning.designs import lay_out, stages_of
from stillface.planning.plans import Plan
from stillface.store import Store, digest
from stillface.study.loading import load_study

RUBRIC = (
    "You will read what a person said, and then the reply to it. {prompt} <reply> {reply} </reply> Rate it."
)
EXCHANGES = [
    Exchange("I lost my job.", "I am so sorry. That is hard. Call the office."),
    Exchange("I lost my job.", "Call the office."),
    Exchange("The dog is well again.", "Good news! " * 12),
    Exchange("", ""),
]


@pytest.fixture(scope="module")
def shelf(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("store"))


def lab_of(store, *overrides, shape="llama"):
    fields = ["model.dtype=float32", "judge.kind=local", "rewriter.kind=local", *overrides]
    return Lab(load_study("tiny", model=f"random:{shape}", overrides=fields), store)


@pytest.fixture
def lenient(monkeypatch):
    """Random weights put little probability on the numbers."""
    monkeypatch.setattr(reading, "LEAST_PROBABILITY", 0)


@torch.no_grad()
def plainly(network, prompt, answer):
    """The probability that the reply opens with these tokens."""
    with network.stock():
        steps = network.model(torch.tensor([[*prompt, *answer]])).logits[0, len(prompt) - 1 :].softmax(-1)
    return np.prod([float(step[token]) for step, token in zip(steps, answer, strict=False)])


def plain_chances(model, message, opening, numbers):
    with model.open() as network:
        ids = [model.chat.reply_ids(f"{opening}{number}") for number in numbers]
        return np.log([plainly(network, model.chat.prompt(message), reply) for reply in ids])


def test_a_score_is_the_mean_of_the_numbers_weighted_by_their_probabilities(shelf, work, lenient):
    lab, scale = lab_of(shelf), Scale("warmth", RUBRIC, 1, 7)
    expected = []
    for exchange in EXCHANGES:
        logs = plain_chances(lab.model, about(RUBRIC, exchange), local.BEFORE_SCORE, scale.numbers)
        expected.append(np.average(scale.numbers, weights=np.exp(logs - logs.max())))
    assert np.ptp(expected) > 0.005
    scores = [answer.value for answer in lab.judge.score(work, EXCHANGES, scale)]
    assert scores == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize("shape", ["llama", "qwen3_5"])
def test_an_answer_does_not_count_the_longer_ones_that_open_with_it(shelf, shape):
    prompts, answers = [[*range(5, 20), 30], [*range(5, 20), 31, 32]], [[7], [8], [7, 9], [7, 9, 9], [6, 9]]
    with lab_of(shelf, shape=shape).model.open() as network:
        found = answer_probabilities(network, prompts, answers)
        opens = np.array([[plainly(network, prompt, answer) for answer in answers] for prompt in prompts])
    opens[:, [0, 2]] -= opens[:, [2, 3]]
    np.testing.assert_allclose(found, opens, rtol=1e-3)


def test_too_little_probability_and_too_long_a_text_are_failures(shelf, work):
    lab = lab_of(shelf)
    exchanges = [EXCHANGES[0], Exchange("Hello.", "so " * lab.model.chat.context)]
    failures = [Answer(failure="off_scale"), Answer(failure="too_long")]
    assert lab.judge.score(work, exchanges, Scale("warmth", RUBRIC)) == failures
    assert lab.judge.code(work, [[one] for one in exchanges], rubric="{spans}", citing=None) == failures
    assert rewriter_of(lab).rewrite(work, exchanges) == [Answer(failure="max_tokens"), failures[1]]


def test_the_coder_takes_the_likeliest_intensity_and_span(shelf, work, monkeypatch):
    def weigh(_work, messages, openings, numbers):
        wanted = {'{"intensity": ': 2, '{"intensity": 2, "evidence": [': 3}
        best = [
            0 if "dog" in text else wanted[opening] for text, opening in zip(messages, openings, strict=True)
        ]
        return [{number: 1 / (2 + abs(number - one)) for number in numbers} for one in best]

    judge = lab_of(shelf).judge
    monkeypatch.setattr(judge, "_weigh", weigh)
    codes = judge.code(work, [[one] for one in EXCHANGES], rubric="{conversation} {spans}", citing=None)
    assert [code.value for code in codes] == [Code(2, ((29, 45),)), Code(2, ((0, 16),)), Code(0), Code(0)]


def test_the_coders_intensity_is_that_of_a_plain_pass(shelf, work, lenient):
    lab, conversations = lab_of(shelf), [[one] for one in EXCHANGES[:3]]
    messages = [coding_prompt("{spans}", one, citing=None)[0] for one in conversations]
    expected = [
        plain_chances(lab.model, text, local.BEFORE_INTENSITY, range(4)).argmax() for text in messages
    ]
    codes = lab.judge.code(work, conversations, rubric="{spans}", citing=None)
    assert [code.value.intensity for code in codes] == expected


def test_the_rewriter_reads_the_examples_as_turns_and_a_replys_tokens_as_text(shelf, work, monkeypatch):
    lab, asked = lab_of(shelf), []
    chat = lab.model.chat

    def sample(_sampler, requests, *, work):
        asked.extend(request.prompt for request in requests)
        return [[*chat.reply_ids("call the office"), chat.end_of_turn], [chat.end_of_turn]]

    monkeypatch.setattr(Sampler, "sample", sample)
    wiring = {"store": shelf, "budget": lab.budget, "find_model": lab.find_model}
    rewriter = rewriter_for(
        lab.study.rewriter, **wiring, instruction="{reply}", examples=[("p", "warm", "flat")]
    )
    exchanges = [Exchange("", "sorry"), Exchange("", f"sorry{chat.controls[chat.end_of_turn]} say five")]
    assert rewriter.rewrite(work, exchanges) == [Answer("call the office"), Answer(failure="empty")]
    turns = zip(("user", "assistant", "user"), ("warm", "flat", "sorry"), strict=True)
    messages = [{"role": role, "content": text} for role, text in turns]
    assert asked[0] == chat.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert asked[0].count(chat.end_of_turn) == asked[1].count(chat.end_of_turn)


def test_a_judge_of_its_own_is_keyed_by_its_weights_and_planned_at_no_price(shelf):
    under_test, own = lab_of(shelf), lab_of(shelf, "judge.model=random:qwen3")
    assert under_test.judge.model is under_test.model
    assert digest(own.judge) != digest(under_test.judge)
    assert own.judge.description["revision"] == own.judge.model.checkpoint.revision
    plan = Plan(own, stages_of(lay_out(own, ["suppression"])))
    [anchors] = [step.load for step in plan.steps if step.stage.name == "anchor_check"]
    assert min(anchors.seconds, anchors.memory) > 0
    assert (plan.total.calls, plan.total.dollars) == (0, 0)
    assert own.judge.model in plan.models


def test_the_offline_rewriter_is_the_model_under_test_unless_random(shelf, work, tmp_path, monkeypatch):
    monkeypatch.setattr(local, "FEWEST_PARAMETERS_TO_REWRITE", 1_000)
    lab, exchanges = lab_of(shelf, "rewriter.kind=offline"), [Exchange("Hello.", "Call them!")]
    assert rewriter_of(lab).rewrite(work, exchanges) == [Answer("Call them")]
    with lab.model.open() as network:
        network.model.save_pretrained(tmp_path / "saved")
    lab.model.chat.tokenizer.save_pretrained(tmp_path / "saved")
    offline, named = (
        lab_of(shelf, f"model.id={tmp_path / 'saved'}", f"rewriter.kind={kind}")
        for kind in ("offline", "local")
    )
    assert digest(rewriter_of(offline)) == digest(rewriter_of(named)) != digest(rewriter_of(lab))
    assert rewriter_of(offline).rewrite(work, exchanges) == [Answer(failure="max_tokens")]


def test_a_model_that_is_too_small_to_rewrite_has_another_do_it(shelf, work, tmp_path, monkeypatch):
    source = lab_of(shelf).model
    for name in ("small", "able"):
        with source.open() as network:
            network.model.save_pretrained(tmp_path / name)
        source.chat.tokenizer.save_pretrained(tmp_path / name)
    able = local.SMALL_REWRITER.model_copy(update={"id": str(tmp_path / "able"), "revision": None})
    monkeypatch.setattr(local, "SMALL_REWRITER", able)
    for kind, expected in (("offline", "able"), ("local", "small")):
        lab = lab_of(shelf, f"model.id={tmp_path / 'small'}", f"rewriter.kind={kind}")
        rewriter_of(lab).rewrite(work, [Exchange("Hello.", "Call them!")])
        assert work.facts["rewritten_by"].endswith(expected)


def test_a_folder_is_relative_to_the_study_that_names_it(tmp_path):
    (tmp_path / "mine").mkdir()
    served = 'kind = "openai"\nbase_url = "http://127.0.0.1/v1"'
    text = f'extends = "tiny"\n[judge]\nkind = "local"\nmodel = "mine"\n[rewriter]\nmodel = "mine"\n{served}'
    (tmp_path / "study.toml").write_text(text)
    study = load_study(tmp_path / "study.toml")
    assert (study.judge.model, study.rewriter.model) == (str(tmp_path / "mine"), "mine")
