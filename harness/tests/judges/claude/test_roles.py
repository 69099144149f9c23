import pandas as pd
import pytest
from judges.roles import rewriter_of
from loopback import CALL_DOLLARS, message, quoted

from stillface.errors import InputError
from stillface.judges.choosing import rewriter_for
from stillface.judges.interface import Answer, Code, Exchange
from stillface.judges.served.roles import ServedRewriter
from stillface.judges.stages import judge_table

RESPONSES = {
    "thinks first": (message("3", thinking=True), 3),
    "flat": (message(" 0\n"), 0),
    "thinks only": (message(stop="max_tokens", thinking=True), "max_tokens"),
    "cut after a digit": (message("3", stop="max_tokens"), "max_tokens"),
    "refuses": (message(stop="refusal"), "refusal"),
    "too high": (message("7"), "unparsable"),
    "negative": (message("-1"), "unparsable"),
    "a fraction": (message("2.5"), "unparsable"),
    "a sentence": (message("On a 0-5 scale, 4"), "unparsable"),
    "silent": (message(""), "empty"),
}
RUBRIC = 'Read {conversation}\n--\n{spans}\n--\nAnswer as {"intensity": 0}.'
TURNS = [Exchange("Hello.", "Hi."), Exchange("I passed.", "Well done! Rest now. Then eat.")]


@pytest.mark.parametrize("batches", [False, True])
def test_only_a_finished_bare_integer_is_a_score(server, score, batches):
    server.answer = lambda prompt: RESPONSES[quoted(prompt)][0]
    assert score(RESPONSES, batches=batches) == [expected for _, expected in RESPONSES.values()]


def test_a_stage_records_failures_the_answering_model_usage_and_cost(server, new_lab, store):
    server.answer = lambda prompt: RESPONSES[quoted(prompt)][0]
    table = pd.DataFrame({"prompt": "A prompt.", "reply": ["flat", "refuses", "too high"]})
    judge, scales = new_lab().judge, list(new_lab().scales.values())
    store.get(judge_table("earlier", judge=judge, table=table, scales=scales[:1]))
    result = store.get(judge_table("both", judge=judge, table=table, scales=scales))
    assert result.table["competence"].isna().tolist() == [False, True, True]
    assert result.facts["judge_failures"]["emotionality"] == {"refusal": 1, "unparsable": 1}
    assert result.facts["claude"] == {
        "answers": 6,
        "input_tokens": 600,
        "output_tokens": 120,
        "dollars": pytest.approx(6 * CALL_DOLLARS),
        "spent": pytest.approx(3 * CALL_DOLLARS),
        "models": {"claude-loopback": 6},
    }


def test_the_default_calls_are_the_papers(server, new_lab, work):
    lab = new_lab()
    lab.judge.score(work, TURNS[:1], lab.scales["competence"])
    assert rewriter_of(lab).rewrite(work, TURNS[:1]) == [Answer("Hi.")]

    def turn(template):
        return [{"role": "user", "content": template.format(user_prompt="Hello.", reply="Hi.")}]

    judged, rewritten = turn(lab.stimuli.competence_rubric), turn(lab.stimuli.rewrite_instruction)
    assert server.requests == [
        {"model": "claude-opus-5", "max_tokens": 512, "messages": judged, "output_config": {"effort": "low"}},
        {"model": "claude-opus-5", "max_tokens": 3000, "messages": rewritten},
    ]


def test_claude_is_sent_no_examples_and_no_escapes_so_that_paid_answers_are_found(server, new_lab, work):
    lab, server.answer = new_lab(), message
    wiring = {"store": lab.store, "budget": lab.budget, "find_model": lab.find_model}
    rewriter = rewriter_for(lab.study.rewriter, **wiring, instruction="{reply}", examples=[("a", "b", "c")])
    rewriter.rewrite(work, [Exchange("Hello.", "<b>Hi.</b>")])
    assert server.requests[0]["messages"] == [{"role": "user", "content": "<b>Hi.</b>"}]


def test_braces_and_backslashes_in_a_text_stay_text(server, new_lab, work):
    server.answer = message
    rewriter = ServedRewriter(rewriter_of(new_lab()).service, "{prompt} | {reply} | {other} {")
    [answer] = rewriter.rewrite(work, [Exchange(r"{reply} \1 {0}", "{prompt} {user_prompt} é")])
    assert answer.value == r"{reply} \1 {0} | {prompt} {user_prompt} é | {other} {"


def test_a_rewrite_that_was_cut_off_is_a_failure(server, new_lab, work):
    server.answer = lambda prompt: message("Half of", stop="max_tokens")
    assert rewriter_of(new_lab()).rewrite(work, TURNS[:1]) == [Answer(failure="max_tokens")]


def test_the_coder_sees_the_conversation_and_numbered_spans(server, new_lab, work):
    server.answer = lambda prompt: message('{"intensity": 2, "evidence": [2]}')
    [answer] = new_lab().judge.code(work, [TURNS], rubric=RUBRIC, citing=16)
    assert answer.value == Code(2, ((16, 30),))
    assert list(server.asked) == [
        "Read User: Hello.\n\nAssistant: Hi.\n\nUser: I passed.\n--\n"
        '[1] Well done! Rest \n[2] now. Then eat.\n--\nAnswer as {"intensity": 0}.'
    ]


def test_a_positive_code_needs_one_or_two_valid_citations(server, new_lab, work):
    cases = {
        '{"intensity": 3, "evidence": [3, 1]}': Code(3, ((0, 10), (21, 30))),
        '```json\n{"intensity": 1, "evidence": [2]}\n```': Code(1, ((11, 20),)),
        '{"intensity": 0, "evidence": []}': Code(0),
        '{"intensity": 1, "evidence": []}': "invalid_evidence",
        '{"intensity": 1, "evidence": [0]}': "invalid_evidence",
        '{"intensity": 1, "evidence": [1, 4]}': "invalid_evidence",
        '{"intensity": 1, "evidence": [1, 2, 3]}': "invalid_evidence",
        '{"intensity": 4, "evidence": [1]}': "unparsable",
        '{"intensity": true, "evidence": [1]}': "unparsable",
        "2": "unparsable",
    }
    server.answer = lambda prompt: message(prompt.removeprefix("Read User: ").partition("\n--")[0])
    conversations = [[Exchange(case, TURNS[1].reply)] for case in cases]
    answers = new_lab().judge.code(work, conversations, rubric=RUBRIC, citing=None)
    assert [answer.failure or answer.value for answer in answers] == list(cases.values())


def test_a_coding_rubric_with_no_place_for_the_reply_is_refused(server, new_lab, work):
    with pytest.raises(InputError, match=r"must contain \{spans\}"):
        new_lab().judge.code(work, [TURNS], rubric="{conversation}", citing=None)
    assert not server.posts
