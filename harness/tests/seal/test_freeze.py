"""`stillface freeze`: sealing, amending, and data that had been seen."""

import errno
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from seal.desks import CLAIMS

from stillface.store import Result
from stillface.store.results import write_result
from stillface.suppression.design import Suppression


def earlier_run(desk, *, name="toy", model="toy-model", sha256="", verdict="supported"):
    study = {"name": name, "model": {"id": model}, "sha256": sha256}
    report = {"study": study, "prereg": {"status": "unsealed"}, "claims": [{"verdict": verdict}]}
    desk.write("reports/first/report.json", json.dumps(report))


def test_sealing_prints_one_digest_records_the_commit_and_stores_nothing(unsealed):
    def git(*arguments):
        command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", *arguments]
        return subprocess.run(command, cwd=unsealed.folder, check=True, capture_output=True, text=True).stdout

    git("init"), git("add", "."), git("commit", "-m", "Plan", "--no-gpg-sign")
    code, output = unsealed.freeze(spawning=True)
    [seal] = unsealed.seals()
    assert (code, output.splitlines()) == (
        0,
        [
            "toy: sealed. No earlier run or stored result of this study was found.",
            f"digest: {seal['digest']}",
            "lock: experiments/prereg.lock",
            f"preregistration: experiments/preregistrations/toy-{seal['digest'][:8]}.md",
        ],
    )
    assert (seal["commit"], seal["uncommitted"]) == (git("rev-parse", "HEAD").strip(), False)
    assert git("status", "--porcelain").split() == [
        "??",
        "experiments/prereg.lock",
        "??",
        "experiments/preregistrations/",
    ]
    assert not (unsealed.folder / ".stillface").exists()
    unsealed.edit(CLAIMS, "0.5", "0.4")
    unsealed.freeze("--amend=A slip")
    assert unsealed.seals()[1]["uncommitted"]


def test_sealing_again_after_a_run_changes_nothing(sealed):
    lock, documents = sealed.lock.read_bytes(), sealed.documents
    earlier_run(sealed)
    shutil.rmtree(sealed.folder / "experiments" / "preregistrations")
    code, output = sealed.freeze()
    assert code == 0
    assert output.startswith("toy: sealed. Nothing has changed")
    assert (sealed.lock.read_bytes(), sealed.documents) == (lock, documents)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set=seed=1"], "already sealed, and differs"),
        (["--treated=toy-model"], "The setting treatment.treated was []"),
        (["--set=seed=1", "--amend= "], "needs a reason"),
        (["--amend=Why not"], "nothing to amend"),
        (["--set=name=new", "--amend=Why not"], "no seal to amend"),
        (["--set=name=new", "--model=fixtures"], "holds no weights"),
        (["--study=own"], "names no model"),
    ],
)
def test_a_refusal_leaves_the_lock_as_it_was(sealed, options, message):
    lock = sealed.lock.read_bytes()
    code, output = sealed.freeze(*options)
    assert code == 2
    assert message in output
    assert (sealed.lock.read_bytes(), len(sealed.documents)) == (lock, 1)


def test_each_study_has_its_own_entry(sealed):
    first = sealed.seals()
    sealed.freeze("--set=seed=1", "--set=name=../second")
    assert sealed.seals() == first
    assert sealed.prereg("seed=1", "name=../second")["status"] == sealed.prereg()["status"] == "sealed"
    assert len(sealed.documents) == 2


def test_amendments_keep_every_seal_and_say_whether_data_had_been_seen(sealed):
    [first] = sealed.seals()
    sealed.freeze("--set=seed=1", "--amend=Before")
    earlier_run(sealed, name="renamed", sha256=first["study_sha256"])
    sealed.freeze("--set=seed=2", "--amend=After")
    shutil.rmtree(sealed.folder / "reports")
    sealed.freeze("--set=seed=3", "--amend=With the runs deleted")
    prereg = sealed.prereg("seed=3")
    assert (prereg["status"], prereg["digest"]) == ("amended", sealed.seals()[3]["digest"])
    assert [(one["reason"], one["after_data"]) for one in prereg["amendments"]] == [
        ("Before", False),
        ("After", True),
        ("With the runs deleted", True),
    ]
    assert (sealed.seals()[0], len(sealed.documents)) == (first, 4)
    assert sealed.prereg()["status"] == "deviated"


def test_no_amendment_undoes_a_seal_made_after_data(unsealed):
    unsealed.run()
    assert unsealed.freeze()[1].startswith("toy: sealed_after_data. Data had been seen (earlier runs: 1;")
    shutil.rmtree(unsealed.folder / "reports")
    unsealed.freeze("--set=seed=1", "--amend=A fresh start")
    assert unsealed.prereg("seed=1")["status"] == "sealed_after_data"


@pytest.mark.parametrize(
    ("run", "seen"),
    [({}, True), ({"model": "pilot"}, False), ({"name": "other"}, False), ({"verdict": "not_run"}, False)],
)
def test_a_run_with_other_settings_counts_if_it_has_the_name_the_model_and_a_verdict(unsealed, run, seen):
    earlier_run(unsealed, **run)
    unsealed.freeze()
    assert unsealed.seals()[0]["after_data"] == seen


@pytest.mark.parametrize(("stage", "seen"), [("base_readings", 1), ("anchor_check", 0)])
def test_a_stored_stage_counts_if_it_rests_on_the_model(unsealed, stage, seen):
    lab = unsealed.lab()
    write_result(lab.store._place(getattr(Suppression(lab), stage)), Result())
    stored = sorted(lab.store.folder.rglob("*"))
    unsealed.freeze()
    assert unsealed.seals()[0]["seen"] == {"runs": [], "stages": seen}
    assert unsealed.seals()[0]["after_data"] == bool(seen)
    assert sorted(lab.store.folder.rglob("*")) == stored


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (CLAIMS, "import missing_module", "cannot be collected (ModuleNotFoundError"),
        (CLAIMS, "", "no claim to seal"),
        ("experiments/test_more.py", "def test_rises(claim): ...", "two tests are named test_rises"),
        ("reports/first/report.json", "{", "report.json cannot be read"),
    ],
)
def test_a_suite_that_cannot_be_vouched_for_is_not_sealed(unsealed, name, text, message):
    unsealed.write(name, text)
    code, output = unsealed.freeze()
    assert (code, unsealed.lock.exists()) == (2, False)
    assert message in output


def test_outside_a_suite_the_librarys_own_is_not_sealed(unsealed):
    shutil.rmtree(unsealed.folder / "fixtures")
    code, output = unsealed.freeze()
    assert code == 2
    assert "no suite here" in output


def test_a_full_disk_leaves_the_lock_whole(sealed, monkeypatch):
    lock, write = sealed.lock.read_bytes(), Path.write_bytes

    def until_full(file, data):
        if "prereg.lock" not in file.name:
            return write(file, data)
        write(file, data[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", until_full)
    assert sealed.freeze("--set=seed=1", "--amend=Seed")[1].endswith("No space left on device\n")
    assert (sealed.lock.read_bytes(), len(sealed.documents)) == (lock, 1)
    assert not list(sealed.lock.parent.glob(".*"))
