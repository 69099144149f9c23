"""Real processes that share a store, and that are killed at each step of a write."""

import io
import multiprocessing
import os
import shutil
import signal
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from stillface import progress
from stillface.store import Result, Store, staged

FORK = multiprocessing.get_context("fork")
# Only a broken store waits this long.
PATIENCE = 30

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def in_processes(*functions):
    processes = [FORK.Process(target=function, daemon=True) for function in functions]
    for process in processes:
        process.start()
    for process in processes:
        process.join(PATIENCE)
        process.kill()
    return [process.exitcode for process in processes]


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_before_step(step):
    """Counts every rename, removal and manifest that this process writes from now on."""
    steps = count()

    def counted(function):
        return lambda *args, **kwargs: die() if next(steps) == step else function(*args, **kwargs)

    Path.rename, Path.write_text = counted(Path.rename), counted(Path.write_text)
    shutil.rmtree = counted(shutil.rmtree)


def leftovers(store):
    return [path.name for path in (store.folder / "stages").rglob("*") if path.is_dir() and "." in path.name]


def test_processes_that_want_one_stage_compute_it_once(store):
    together, calls = FORK.Barrier(3), FORK.Value("i", 0)

    @staged(version=1)
    def slow(work):
        with calls.get_lock():
            calls.value += 1
        FORK.Event().wait(0.2)
        return Result(facts={"answer": 42})

    def worker():
        together.wait(PATIENCE)
        assert Store(store.folder).get(slow("s")).facts == {"answer": 42}

    assert in_processes(worker, worker, worker) == [0, 0, 0]
    assert calls.value == 1


@pytest.mark.parametrize("after_a_shared_stage", [False, True])
def test_independent_stages_run_side_by_side(store, after_a_shared_stage):
    together, both_computing = FORK.Barrier(2), FORK.Barrier(2)

    @staged(version=1)
    def root(work):
        FORK.Event().wait(0.2)  # The other worker finds nothing to do in this time.
        return Result()

    @staged(version=1)
    def branch(work, *, seed, after):
        both_computing.wait(PATIENCE / 2)
        return Result(facts={"process": os.getpid()})

    branches = [branch("b", seed=seed, after=root("r") if after_a_shared_stage else None) for seed in (0, 1)]

    def worker():
        together.wait(PATIENCE)
        Store(store.folder).ensure(branches)
        assert all(map(store.has, branches))

    assert in_processes(worker, worker) == [0, 0]
    assert len({store.facts(stage)["process"] for stage in branches}) == 2


def test_a_waiting_process_takes_over_from_a_dead_one_and_keeps_its_checkpoints(store):
    started, first = FORK.Event(), FORK.Value("i", 0)

    @staged(version=1)
    def long(work):
        half = work.once("half", lambda: Result(facts={"by": os.getpid()}))
        if not started.is_set():
            first.value = os.getpid()
            started.set()
            FORK.Event().wait(0.2)
            die()
        return half

    def second():
        started.wait(PATIENCE)
        store.ensure([long("s")])

    assert in_processes(lambda: store.ensure([long("s")]), second) == [-signal.SIGKILL, 0]
    assert store.facts(long("s")) == {"by": first.value}


def test_a_kill_at_any_step_keeps_the_last_checkpoint_and_shows_no_partial_result(tmp_path):
    saved = FORK.Value("i", 0, lock=False)

    @staged(version=1)
    def train(work):
        resumed = work.restore("progress")
        start = resumed.facts["step"] if resumed else 0
        for step in range(start + 1, 3):
            work.save("progress", Result(arrays={"weights": np.full(9, step)}, facts={"step": step}))
            saved.value = step
        return Result(arrays=work.restore("progress").arrays, facts={"resumed_at": start})

    resumed_at = set()
    for step in count():
        store, saved.value = Store(tmp_path / str(step)), 0
        (code,) = in_processes(lambda: (die_before_step(step), store.get(train("s"))))  # noqa: B023
        if code == 0:
            break
        assert code == -signal.SIGKILL
        finished, last_saved = store.has(train("s")), saved.value
        result = store.get(train("s"))
        assert (result.arrays["weights"] == 2).all()
        assert bool(store.seconds) != finished
        assert finished or result.facts["resumed_at"] >= last_saved
        resumed_at.add(result.facts["resumed_at"])
        store.get(staged(version=1)(lambda work: Result())("any later stage"))
        assert leftovers(store) == []
    assert resumed_at == {0, 1, 2}


def test_repeated_kills_leave_one_draft_at_most(store):
    @staged(version=1)
    def doomed(work):
        Path.write_text = lambda *_, **__: die()
        return Result(arrays={"weights": np.zeros(9)})

    for _ in range(3):
        assert in_processes(lambda: store.get(doomed("s"))) == [-signal.SIGKILL]
    assert len(list(store.folder.rglob("*.safetensors"))) == 1


def test_a_long_wait_for_another_process_is_said_once(store, monkeypatch):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0)
    stage, said = staged(version=1)(lambda work: Result())("fine-tune 0"), io.StringIO()
    waiter = Store(store.folder, observer=progress.ProgressDisplay(said, live=False))
    with ExitStack() as held:
        held.enter_context(store.lock(stage.key))
        polls = count()
        waiter.meanwhile = lambda taken: next(polls) == 3 and held.close()
        waiter.ensure([stage])
    assert said.getvalue() == "  fine-tune 0: waiting for another run or worker\n"
