"""A disk that is really full, and files that really cannot be written or read."""

import os
import resource
import signal
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from store.test_processes import die, in_processes, leftovers

from stillface.errors import InputError
from stillface.store import Result, Store, staged
from stillface.store.answers import Answers, Order, Question, Receipt
from stillface.store.results import ARRAYS, MANIFEST, TABLE

NOBODY = 65534
QUESTION, RECEIPT = Question("address", {"model": "m"}, 1), Receipt({"text": "a" * 5000}, 0.1)
NOISE = np.random.default_rng(0).random(5000)

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@staged(version=1)
def large(work, *, part):
    if part == "answer":
        Answers(work.store).put(QUESTION, RECEIPT)
    if part == "checkpoint":
        work.save("piece", Result(arrays={"noise": NOISE}))
    size = {name: len(NOISE) if name == part else 1 for name in ("table", "arrays")}
    return Result(pd.DataFrame({"noise": NOISE[: size["table"]]}), {"noise": NOISE[: size["arrays"]]})


@pytest.fixture
def store():
    """In a folder that any user can reach."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        umask = os.umask(0o022)
        yield Store(folder)
        os.umask(umask)


def fill_the_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))


def give_up_root():
    if os.getuid() == 0:
        os.setuid(NOBODY)


def refused(stage, store, match, *, after):
    def attempt():
        after()
        with pytest.raises(InputError, match=match):
            Store(store.folder).get(stage)

    return in_processes(attempt) == [0]


def make_read_only(folder):
    for path in (folder, *folder.rglob("*")):
        path.chmod(path.stat().st_mode & 0o555)


@pytest.mark.parametrize("part", ["table", "arrays", "checkpoint", "answer"])
def test_a_full_disk_is_one_line_and_the_next_run_is_whole(store, part):
    stage = large("s", part=part)
    assert refused(stage, store, "cannot write to the store.*too large", after=fill_the_disk)
    assert not store.has(stage)
    assert store.get(stage).table["noise"][0] == NOISE[0]
    assert leftovers(store) == list(store.folder.rglob("*.draft")) == []


def test_a_read_only_store_serves_another_user_what_it_has_and_refuses_the_rest(store):
    store.get(large("s", part="arrays"))
    make_read_only(store.folder)
    assert in_processes(lambda: (give_up_root(), Store(store.folder).get(large("s", part="arrays")))) == [0]
    assert refused(large("s", part="table"), store, "cannot write to the store", after=give_up_root)


def test_a_damaged_result_that_cannot_be_removed_is_one_line(store):
    stage = large("s", part="table")
    store.get(stage)
    next(store.folder.rglob(TABLE)).write_bytes(b"")
    make_read_only(store.folder / "stages")
    for path in (store.folder / "locks", *store.folder.glob("locks/*")):
        path.chmod(0o777)
    assert refused(stage, store, "cannot write to the store.*denied", after=give_up_root)


@pytest.mark.parametrize("name", [MANIFEST, ARRAYS])
def test_a_file_that_cannot_be_read_is_named(store, name):
    stage = large("s", part="table")
    store.get(stage)
    next(store.folder.rglob(name)).chmod(0)
    assert refused(stage, store, f"cannot read .*{name}", after=give_up_root)


def test_a_stages_own_missing_file_is_not_blamed_on_the_store(store, tmp_path):
    with pytest.raises(FileNotFoundError):
        store.get(staged(version=1)(lambda work: (tmp_path / "absent").read_text())("s"))


def test_kills_while_an_answer_is_written_leave_nothing_once_it_is_stored(store):
    def killed():
        os.fsync = lambda _: die()
        Answers(store).put(QUESTION, RECEIPT)

    assert in_processes(killed) + in_processes(killed) == [-signal.SIGKILL] * 2
    assert Answers(store).get(QUESTION) is None
    Answers(store).put(QUESTION, RECEIPT)
    assert [file.suffix for file in store.folder.glob("answers/*/*")] == [".json"]


@pytest.mark.parametrize("damage", [lambda text: text[:-9], lambda text: text.replace("scoring", "scorinf")])
def test_a_damaged_note_of_a_batch_is_named_and_not_paid_for_again_unasked(store, damage):
    answers, order = Answers(store), Order([QUESTION], 0.0)
    answers.note(order)
    file = answers.order_file(order)
    file.write_text(damage(file.read_text()))
    with pytest.raises(InputError, match=f"{file.name} is damaged"):
        list(answers.orders())
