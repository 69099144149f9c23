"""What each release wrote still opens. The folders beside this file were written by those releases.

The stored answer is made up, and was never asked of any API.
"""

import shutil
from pathlib import Path

import pytest
from replay.commands import verify

from stillface.reports.readable import render
from stillface.seal.lock import read_lock
from stillface.store import Store, staged
from stillface.store.answers import Answers, Question

each_release = pytest.mark.parametrize("release", ["0.1.0"])
REQUEST = {"model": "claude-opus-5", "messages": [{"role": "user", "content": "Rate “this”."}]}


def kept(work, *, texts):
    pytest.fail("the stored result was not found")


# It stands for one of the library's own stages, whose keys hold no source.
kept.__module__ = "stillface.stages"
kept = staged(version=1)(kept)


@each_release
def test_its_report_verifies_and_gets_a_page(release, tmp_path):
    run = Path(__file__).with_name(release) / "run"
    verified = verify(run, cwd=tmp_path)
    assert verified.exit_code == 0, verified.output
    assert not render(run, tmp_path / "page").failures
    assert "emotionality_falls" in (tmp_path / "page" / "report.html").read_text(encoding="utf-8")


@each_release
def test_its_store_gives_its_stages_and_paid_answers(release, tmp_path):
    store = Store(shutil.copytree(Path(__file__).with_name(release) / "store", tmp_path / "store"))
    result = store.get(kept("kept", texts=["NA", "007"]))
    assert result.table["text"].tolist() == ["NA", "007"]
    assert (result.arrays["states"].tolist(), result.facts) == ([[1, 0], [0, 1]], {"layer": 3})
    receipt = Answers(store).get(Question("https://api.anthropic.com", REQUEST, 1))
    assert receipt.response["content"][0]["text"] == "3"


def test_the_first_lock_opens():
    (seal,) = read_lock(Path(__file__).with_name("0.2.0"))["tiny"]
    assert (seal.version, seal.digest[:12], seal.after_data) == ("0.2.0", "3909d3d64fbd", False)
