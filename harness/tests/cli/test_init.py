"""`stillface init`. The plugin's tests run their sessions in copies that it makes."""

import errno
import os
from pathlib import Path

import pytest

from stillface import suite
from stillface.__main__ import main
from stillface.study.loading import load_study


@pytest.fixture
def init(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(folder):
        monkeypatch.setattr("sys.argv", ["stillface", "init", folder])
        with pytest.raises(SystemExit) as exited:
            main()
        return exited.value.code, "".join(capsys.readouterr())

    return run


def test_the_suite_is_written_with_no_seal_or_bytecode(init, tmp_path):
    assert init("new/my study") == (0, "Now: cd 'new/my study' && pytest experiments/ -m prereg\n")
    copy = tmp_path / "new" / "my study"
    assert {path.name for path in copy.iterdir()} == {*suite.PARTS, ".gitignore"}
    assert ".stillface/" in (copy / ".gitignore").read_text().split()
    assert (copy / "experiments" / "suppression" / "test_0_gates.py").is_file()
    assert not [*copy.rglob("__pycache__"), *copy.rglob("*.lock")]


def test_a_sealed_suite_is_copied_without_its_seal(init, tmp_path, monkeypatch):
    init("sealed")
    (tmp_path / "sealed" / suite.PREREGISTRATIONS).mkdir()
    for name in (suite.LOCK, f"{suite.PREREGISTRATIONS}/tiny-0123abcd.md", "experiments/notes.md"):
        (tmp_path / "sealed" / name).write_text("mine")
    monkeypatch.setattr(suite, "locate", lambda: tmp_path / "sealed")
    init("copy")
    copied = {path.name for path in (tmp_path / "copy" / "experiments").iterdir()}
    assert copied == {"__init__.py", "express01", "suppression", "notes.md"}


def test_studies_and_stimuli_then_come_from_the_users_copy(init, tmp_path, monkeypatch):
    init("mine")
    monkeypatch.chdir(tmp_path / "mine" / "experiments")
    assert load_study("tiny").stimuli.disclosures.is_relative_to(tmp_path / "mine")


def test_other_files_in_the_folder_are_left_alone(init, tmp_path):
    (tmp_path / "notes.md").write_text("mine")
    assert init(".")[0] == 0
    assert (tmp_path / "notes.md").read_text() == "mine"


@pytest.mark.parametrize("part", suite.PARTS)
def test_nothing_is_overwritten(init, tmp_path, part):
    (tmp_path / part).write_text("mine")
    assert init(".") == (2, f"error: . already has {part}; choose another folder\n")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(part, "mine")]


def test_a_file_in_place_of_the_folder_is_one_line(init, tmp_path):
    (tmp_path / "notes.md").write_text("mine")
    assert init("notes.md") == (2, "error: cannot write the suite in notes.md: File exists\n")


def test_a_full_disk_leaves_nothing_to_block_the_next_try(init, tmp_path, monkeypatch):
    copy = Path.write_bytes

    def until_full(file, data):
        if file.suffix == ".csv":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        copy(file, data)

    monkeypatch.setattr(Path, "write_bytes", until_full)
    assert init(".") == (2, "error: cannot write the suite in .: No space left on device\n")
    assert not list(tmp_path.iterdir())
