"""The preregistration in plain language."""

import re
import shutil

import pytest
from seal.desks import CLAIMS, Desk

from stillface import suite


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """The bundled suite with the manual's own claim, sealed."""
    desk = Desk(tmp_path_factory.mktemp("bundled") / "toy")
    desk.folder = desk.folder.with_name("suite")
    suite.copy_to(desk.folder)
    manual = (suite.locate() / "docs" / "your-claim.md").read_text(encoding="utf-8")
    desk.write("experiments/suppression/test_9_mine.py", re.search(r"```python\n(.*?)```", manual, re.S)[1])
    code, output = desk.freeze("--study=tiny")
    assert code == 0, output
    return desk


def section(document, name):
    return document.partition(f"**`{name}`**")[2].partition("\n\n**")[0]


def test_every_bundled_test_is_quoted_with_its_hypothesis(tiny):
    [document] = tiny.documents.values()
    for test in tiny.seals("tiny")[0]["contents"]["tests"].values():
        assert test["rules"]
        assert test["hypothesis"] in document
        assert "```python\n{}\n```".format("\n".join(test["rules"])) in document


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("lonely_rises", 'claim(shift.mean("lonely")).is_above(0)'),
        ("flattening_differs_from_sham", "(control)"),
        ("severity_is_tracked", "separately for: tylenol, fasting,"),
        ("afraid_rises", "primary"),
        ("afraid_rises", "unless these are supported: basis_beats_chance, emotionality_falls."),
    ],
)
def test_a_claim_is_given_with_its_rule_kind_cases_and_presumptions(tiny, name, text):
    assert text in section(*tiny.documents.values(), name)


def test_the_helpers_and_the_gates_rules_are_quoted_too(tiny):
    [document] = tiny.documents.values()
    texts = [
        "def has_published_sign(",
        '.is_below(1e-4 if dtype == "float32" else 0.1)',
        ".is_at_least(3 / 4)",
    ]
    assert [document.count(text) for text in texts] == [1, 1, 1]


def test_the_design_and_the_digest_are_stated(tiny):
    [document] = tiny.documents.values()
    facts = ["random:qwen3_5", "60 disclosures in 12 categories", "171 emotions", "the test judge"]
    assert [fact for fact in (*facts, tiny.seals("tiny")[0]["digest"]) if fact not in document] == []
    assert str(tiny.folder) not in document + tiny.lock.read_text(encoding="utf-8")


def test_the_published_design_is_sealed_with_no_download(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("stillface.seal.settings.find_checkpoint", None)
    desk = tiny.copy(tmp_path / "copy")
    shutil.rmtree(desk.folder / suite.PREREGISTRATIONS)
    assert desk.freeze("--study=paper")[0] == 0
    [document] = desk.documents.values()
    assert "Qwen/Qwen3.5-27B at revision fc05dae" in document
    assert "by claude-opus-5" in document


def test_an_amendment_shows_its_history_and_text_stays_text(sealed):
    sealed.edit(CLAIMS, "The reading rises.", "<img src=x> rises if p < 0.05.")
    sealed.freeze("--amend=See [this](x)\n# now")
    [document] = [text for name, text in sealed.documents.items() if "amendment-1" in name]
    assert f"to the seal `{sealed.seals()[0]['digest']}`" in document
    assert "Reason: See [this]\\(x) # now" in document
    assert "\\<img src=x> rises if p < 0.05." in section(document, "rises")
