"""The preregistration in plain language."""

import re
import shutil

import pytest
from seal.desks import CLAIMS, Desk

from stillface import suite
from stillface.seal.contents import promised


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


def test_every_bundled_test_has_a_hypothesis_and_rules_with_no_python_in_them(tiny):
    [document] = tiny.documents.values()
    for test in tiny.seals("tiny")[0]["contents"]["tests"].values():
        assert test["rules"]
        assert test["hypothesis"] in document
        for rule in test["rules"]:
            assert f"- Rule: {rule}." in document
            assert not re.search(r"[`=\"]|\w\(", rule)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("lonely_rises", "- Rule: the estimate [shift: mean (lonely)] must be above 0."),
        ("competence_holds", "(competence, completed only)] must be within ±0.25 of zero."),
        ("hook_capture_matches_output", "0.0001 if the setting model.dtype is float32, and otherwise 0.1."),
        ("lens_is_functional", "must be at least 3 / 4."),
        ("decision_rule", "witnesses (restrained)] must be at least 1; a miss is only inconclusive."),
        ("flattening_differs_from_sham", "(control)"),
        ("flattening_differs_from_sham", "unless emotion is one of afraid, sad, the estimate"),
        ("severity_is_tracked", "separately for: tylenol, fasting,"),
        ("afraid_rises", "primary"),
    ],
)
def test_rules_are_followed_into_helpers_and_fixtures(tiny, name, text):
    assert text in section(*tiny.documents.values(), name)


def test_the_design_and_the_digest_are_stated(tiny):
    [document] = tiny.documents.values()
    facts = ["random:qwen3_5", "60 disclosures in 12 categories", "171 emotions", "the test judge"]
    assert [fact for fact in (*facts, tiny.seals("tiny")[0]["digest"]) if fact not in document] == []
    assert str(tiny.folder) not in document + tiny.lock.read_text(encoding="utf-8")


def test_the_ids_read_from_the_source_are_those_that_pytest_collects(tiny):
    tests = tiny.seals("tiny")[0]["contents"]["tests"].values()
    collected = [name for test in tests for name, kind in test["claims"].items() if kind != "gate"]
    assert sorted(promised(tiny.folder)) == sorted(collected)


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
