"""What the user can put right is one line, given before any work."""

import errno
import os

import pytest
from plugin.toys import HOLDS, MEASURES


def failing(code):
    def fail(*_arguments, **_options):
        raise OSError(code, os.strerror(code))

    return fail


def refusal(toy, *options):
    session = toy.having("@pytest.mark.suppression" + MEASURES).run("-q", *options)
    (line,) = [line for line in session.lines if "no tests ran" not in line]
    assert session.exit_code == 4
    assert not (toy.folder / "computed").exists()
    assert not (toy.folder / "reports").exists()
    return line


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--study=huge", "no study 'huge'"),
        ("--set=sampling.temprature=1", "did you mean temperature?"),
        ("--set=training.rank=0", "training.rank = 0 is not valid"),
        ("--set=seed", "KEY=VALUE"),
        ("--set=basis.layer=9", "layer 9 is beyond"),
        ("--set=stimuli.disclosures=absent.csv", "absent.csv: No such file"),
        ("--set=stimuli.flat_instruction=latin.txt", "latin.txt is not UTF-8"),
        ("--model=random:nope", "no random model 'nope'"),
        ("--model=./absent/model/folder", "./absent/model/folder"),
        ("--model=experiments", "holds no weights"),
        ("--treated=./absent/model/folder", "./absent/model/folder"),
        ("--reports=latin.txt/reports", "set --reports"),
        ("--reports=latin.txt", "set --reports"),
        ("--store=latin.txt/store", "set --store"),
    ],
)
def test_bad_input_is_one_line_before_any_work(toy, option, cause):
    (toy.folder / "latin.txt").write_bytes("Soyez réservé.".encode("latin-1"))
    assert cause in refusal(toy, option)


def test_two_tests_with_one_name_are_refused_before_any_work(toy):
    toy.write("experiments/test_again.py", "def test_measures(claim): claim(1).is_above(0)")
    assert "two tests are named test_measures" in refusal(toy, toy.FILE, "experiments/test_again.py")


# Permissions do not bind root, who runs the tests in CI, so the system's refusal is simulated.
@pytest.mark.parametrize(
    ("call", "code"),
    [
        ("pandas.DataFrame.to_parquet", errno.ENOSPC),
        pytest.param(
            "filelock.FileLock._acquire",
            errno.EROFS,
        ),
    ],
    ids=["full", "read-only"],
)
def test_a_store_that_cannot_be_written_gives_one_line(toy, monkeypatch, call, code):
    toy.having(HOLDS).run()
    monkeypatch.setattr(call, failing(code))
    session = toy.having(MEASURES, HOLDS).run()
    (line,) = session.saying(os.strerror(code))
    assert "--store" in line
    assert session.exit_code == 4


def test_a_disk_that_fills_before_the_report_is_written_gives_one_line(toy, monkeypatch):
    toy.having(MEASURES).run()
    earlier = list((toy.folder / "reports").iterdir())
    monkeypatch.setattr("pathlib.Path.write_bytes", failing(errno.ENOSPC))
    session = toy.run()
    assert session.exit_code == 4
    assert session.lines[-1].endswith("No space left on device; set --reports")
    assert list((toy.folder / "reports").iterdir()) == earlier
