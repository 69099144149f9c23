import json
import logging
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
from judges.roles import rewriter_of
from loopback import CALL_DOLLARS, HANG_UP, KEY, Loopback, echo, like_the_test_judge, message, quoted

from stillface.errors import InputError
from stillface.judges.interface import Exchange
from stillface.judges.served.spending import RUN_VARIABLE
from stillface.judges.stages import judge_anchors
from stillface.lab import Lab
from stillface.study.judging import JudgeSettings
from stillface.study.loading import load_study

DIGITS = list("012345")
SCORES = [0, 1, 2, 3, 4, 5]
# A judge's call can cost $0.0147 at most, so this admits three calls of $0.001, one at a time.
THREE_CALLS = 0.017


def stored(store):
    return sorted(store.folder.glob("answers/??/*.json"))


def test_identical_requests_are_paid_once_however_they_are_sent(server, score, monkeypatch):
    assert score(["1", "2", "1"]) == [1, 2, 1]
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert score(["2", "1"], batches=True, concurrency=3, spending_cap=0, input_price=9) == [2, 1]
    assert server.posts == 2


@pytest.mark.parametrize(
    "change", [{"scoring": 2}, {"model": "other"}, {"effort": "high"}, {"max_tokens": 9}]
)
def test_another_scoring_or_request_is_asked_anew(server, score, change):
    score(["1"])
    server.answer = lambda prompt: message("4")
    assert (score(["1"], **change), score(["1"])) == ([4], [1])


def test_a_refusal_is_not_bought_again(server, score):
    server.answer = lambda prompt: message(stop="refusal")
    assert score(["1"]) == score(["1"]) == ["refusal"]
    assert server.posts == 1


def test_runs_that_overlap_repeat_no_call(server, score):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(score, [DIGITS] * 3)) == [SCORES] * 3
    assert server.posts == len(DIGITS)


def test_calls_are_in_flight_together(server, score):
    all_three = threading.Barrier(3, timeout=20)
    server.answer = lambda prompt: (all_three.wait(), echo(prompt))[1]
    assert score(DIGITS, concurrency=3, retries=0) == SCORES


def test_an_answer_is_a_versioned_file_with_the_raw_response(server, score, store):
    score(["3"])
    [file] = stored(store)
    record = json.loads(file.read_text())
    assert (record["format"], record["request"], record["response"]) == (1, server.requests[0], message("3"))
    file.write_text(json.dumps(record | {"format": 2}))
    with pytest.raises(InputError, match="format 2"):
        score(["3"])


@pytest.mark.parametrize("damage", [lambda text: text[:40], lambda text: text.replace('"3"', '"0"')])
def test_a_damaged_answer_is_asked_again(server, score, store, damage):
    score(["3"])
    [file] = stored(store)
    file.write_text(damage(file.read_text()))
    assert (score(["3"]), server.posts) == ([3], 2)


def test_the_sdk_rides_out_rate_limits_and_overload(server, score):
    server.faults = [429, 529, 500]
    assert (score(["3"]), server.posts) == ([3], 4)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (529, "answered 529"),
        (401, "check ANTHROPIC_API_KEY"),
        (HANG_UP, "connection"),
        ("<html>", "base_url"),
        ({"ok": 1}, "base_url"),
    ],
)
def test_a_lasting_error_stops_the_run_in_one_line_and_loses_nothing(server, score, store, fault, said):
    server.answer = lambda prompt: fault if quoted(prompt) == "3" else echo(prompt)
    with pytest.raises(InputError, match=said) as caught:
        score(DIGITS, concurrency=1, retries=0)
    assert "\n" not in str(caught.value)
    assert (len(stored(store)), server.posts) == (3, 4)
    server.answer = echo
    assert (score(DIGITS), server.posts) == (SCORES, 7)


@pytest.mark.parametrize("batches", [False, True])
def test_the_cap_is_never_passed_and_the_next_run_goes_on(server, score, batches):
    # A batch is half price, and the cap admits one request in each.
    with pytest.raises(InputError, match=r"3 are left.*judge\.spending_cap"):
        score(DIGITS, spending_cap=THREE_CALLS / (1 + batches), batches=batches)
    assert len(server.requests) == 3
    assert score(DIGITS, spending_cap=THREE_CALLS) == SCORES
    assert len(server.requests) == 6


def test_the_workers_of_one_run_share_its_cap(server, score, monkeypatch):
    monkeypatch.setenv(RUN_VARIABLE, "one-run")
    score(DIGITS[:2], spending_cap=THREE_CALLS)
    with pytest.raises(InputError, match="cap"):
        score(DIGITS[2:4], spending_cap=THREE_CALLS)
    assert server.posts == 3


def test_the_judge_and_the_rewriter_draw_on_one_budget(server, new_lab, work):
    lab = new_lab()
    lab.judge.score(work, [Exchange("Hello.", "2")], lab.scales["emotionality"])
    rewriter_of(lab).rewrite(work, [Exchange("Hello.", "2")])
    assert lab.budget.spent == pytest.approx(2 * CALL_DOLLARS)


@pytest.mark.parametrize("batches", [False, True])
def test_the_key_reaches_the_server_and_nothing_else(server, score, store, caplog, batches):
    caplog.set_level(logging.DEBUG)
    server.answer = lambda prompt: message(f"You sent {KEY}")
    score(["1"], batches=batches)
    server.faults = [401]
    with pytest.raises(InputError) as caught:
        score(["2"], batches=batches)
    shown = traceback.TracebackException.from_exception(caught.value, capture_locals=True).format()
    files = [file.read_text() for file in store.folder.rglob("*") if file.is_file()]
    assert KEY in "".join(server.credentials)
    assert KEY not in "".join([caplog.text, *shown, *files])


@pytest.mark.parametrize("key", ["", f"{KEY}\n{KEY}", f"“{KEY}”"])
def test_a_missing_or_mangled_key_is_named_and_not_shown(server, score, monkeypatch, key):
    monkeypatch.setenv("ANTHROPIC_API_KEY", key)
    with pytest.raises(InputError, match="ANTHROPIC_API_KEY") as caught:
        score(["1"])
    assert KEY not in str(caught.value)
    assert not server.posts


def test_a_redirect_takes_the_key_nowhere(server, score):
    with Loopback() as other:
        server.faults, server.moved_to = [307], other.url
        with pytest.raises(InputError, match="redirect is not followed"):
            score(["1"])
    assert not other.posts


def test_a_key_in_the_environment_selects_nothing(server, store):
    lab = Lab(load_study("quick"), store)
    assert lab.judge.description["name"] == rewriter_of(lab).description["name"] == "offline"
    assert lab.study.judge.model not in lab.study.model_dump_json()


def test_the_studys_address_beats_the_environments(server, new_lab, store, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{server.url}/gateway/")
    unaddressed = Lab(load_study("tiny", overrides=["judge.kind=claude"]), store)
    assert unaddressed.judge.identity["base_url"] == f"{server.url}/gateway"
    assert new_lab().judge.identity["base_url"] == server.url


def test_an_address_with_a_password_is_refused(server, new_lab):
    with pytest.raises(InputError, match=r"judge\.base_url"):
        new_lab(base_url=server.url.replace("//", "//me:word@"))


def test_how_answers_are_paid_for_changes_no_key(new_lab):
    plain, thrifty = new_lab(), new_lab(batches=True, concurrency=2, spending_cap=1, output_price=3)
    assert (plain.fingerprint, plain.judge.identity) == (thrifty.fingerprint, thrifty.judge.identity)
    assert plain.fingerprint != new_lab(effort="max").fingerprint


def test_a_second_judge_cannot_have_a_cap_that_would_be_ignored(new_lab):
    with pytest.raises(InputError, match="one spending cap"):
        new_lab().judge_for(JudgeSettings(kind="claude", spending_cap=1))


@pytest.mark.parametrize("workspace", [None, "wrkspc_1"])
def test_a_workspace_id_is_sent_only_if_it_is_set(server, score, monkeypatch, workspace):
    monkeypatch.setenv("ANTHROPIC_WORKSPACE_ID", workspace or "")
    score(["1"])
    assert server.workspaces == {workspace}


def test_a_request_that_cannot_succeed_is_not_answered_with_run_again(server, score):
    server.faults = [400]
    with pytest.raises(InputError, match="cannot succeed") as raised:
        score(["1"])
    assert "run again" not in str(raised.value)


def test_a_refused_anchor_is_named_and_alone_is_asked_again(server, new_lab):
    lab = new_lab()
    anchors = lab.stimuli.anchors
    stage, refused = (
        judge_anchors("anchors", judge=lab.judge, scales=lab.anchored_scales),
        anchors["reply"].iloc[2],
    )
    is_refused = lambda prompt: quoted(prompt) == refused and "how much feeling" in prompt  # noqa: E731
    server.answer = lambda prompt: (
        message(stop="refusal") if is_refused(prompt) else like_the_test_judge(prompt)
    )
    with pytest.raises(InputError, match="anchor 3: refusal"):
        lab.table(stage)
    server.answer, server.posts = like_the_test_judge, 0
    assert lab.table(stage)["in_order"].all()
    assert server.posts == 1
