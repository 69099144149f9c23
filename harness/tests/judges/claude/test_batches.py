import subprocess
import sys

import pytest
from loopback import CALL_DOLLARS, HANG_UP, echo, quoted

from stillface.errors import InputError
from stillface.judges.claude import batches

DIGITS = list("012345")
SCORES = [0, 1, 2, 3, 4, 5]


def sizes(server):
    return [len(batch["results"]) for batch in server.batches.values()]


def test_shuffled_results_pair_up_and_only_failed_entries_are_sent_again(server, score, work):
    mishaps = {"1": ["expired"], "4": ["errored", "canceled"]}
    server.answer = lambda prompt: (mishaps.get(quoted(prompt)) or [echo(prompt)]).pop()
    assert score(DIGITS, batches=True) == SCORES
    assert sizes(server) == [6, 2, 1]
    assert work.facts["claude"]["spent"] == pytest.approx(6 * CALL_DOLLARS / 2)


def test_an_entry_that_keeps_failing_stops_the_run_and_is_not_stored(server, score):
    server.answer = lambda prompt: "errored" if quoted(prompt) == "4" else echo(prompt)
    with pytest.raises(InputError, match=r"failed in 3 batches \(api_error: something broke\)"):
        score(DIGITS, batches=True)
    server.answer = echo
    assert score(DIGITS, batches=True) == SCORES
    assert sizes(server) == [6, 1, 1, 1]


def test_a_step_too_large_for_one_batch_is_split(server, score, monkeypatch):
    monkeypatch.setattr(batches, "MAX_REQUESTS", 4)
    assert (score(DIGITS, batches=True), sizes(server)) == (SCORES, [4, 2])


def test_a_batch_that_was_turned_away_is_offered_again(server, score):
    server.faults = [429, 529]
    assert (score(DIGITS, batches=True), sizes(server)) == (SCORES, [6])


@pytest.mark.parametrize("fault", [HANG_UP, 500])
def test_a_batch_whose_confirmation_was_lost_is_found_and_not_made_twice(server, score, fault):
    server.faults_after_creating = [fault]
    with pytest.raises(InputError, match="run again"):
        score(DIGITS, batches=True)
    assert (score(DIGITS, batches=True), server.posts) == (SCORES, 1)


def test_a_batch_that_never_arrived_is_sent_again_despite_a_lookalike(server, score):
    score(["4", "5"], batches=True)
    server.faults = [HANG_UP]
    with pytest.raises(InputError, match="run again"):
        score(["1", "2"], batches=True)
    assert (score(["1", "2"], batches=True), sizes(server)) == ([1, 2], [2, 2])


def test_a_batch_that_is_gone_is_paid_for_again_only_on_request(server, score, store):
    server.on_poll = lambda: 500
    with pytest.raises(InputError, match="500"):
        score(DIGITS, batches=True, retries=0)
    server.batches.clear()
    [note] = store.folder.glob("answers/batches/*.json")
    with pytest.raises(InputError, match=f"delete {note}"):
        score(DIGITS)
    note.unlink()
    assert score(DIGITS) == SCORES


def test_a_kill_during_a_batch_costs_nothing(server, score, store, tmp_path):
    replies = tmp_path / "replies.csv"
    replies.write_text("prompt,reply\n" + "".join(f"A prompt.,{digit}\n" for digit in DIGITS))
    fields = ["kind=claude", "batches=true", f"base_url={server.url}"]
    command = [sys.executable, "-c", "from stillface.__main__ import main; main()", "judge", replies]
    command += [f"--out={tmp_path / 'out.csv'}", f"--store={store.folder}", "--no-gate"]
    with subprocess.Popen([*command, *(f"--set=judge.{field}" for field in fields)]) as process:
        server.on_poll = lambda: (process.kill(), HANG_UP)[1]
    assert process.returncode != 0
    server.on_poll = lambda: None
    assert (score(DIGITS, spending_cap=0), server.posts) == (SCORES, 1)
    assert not list(store.folder.glob("answers/batches/*"))
