"""Which of the real suite's stages a selection of claims can need."""

import pytest
from plugin.sessions import Suite

from stillface.errors import InputError
from stillface.lab import Lab
from stillface.planning.designs import lay_out, stages_of
from stillface.planning.plans import Plan
from stillface.planning.preflight import check_study
from stillface.plugin.lookahead import is_like
from stillface.store import Store
from stillface.study.loading import load_study
from stillface.suppression.design import Suppression


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    """The fixtures of each claim, and under None by all."""
    found = {}

    def collected(_recorder, session):
        found.update({item.name: item.fixturenames for item in session.items})
        found[None] = {name for item in session.items for name in item.fixturenames}

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stillface.plugin.recording.Recorder.pytest_collection_finish", collected)
        Suite(tmp_path_factory.mktemp("needs")).run("--collect-only")
    return found


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    study = load_study("tiny", overrides=["judge.kind=claude", "model.device=cpu"])
    return Lab(study, Store(tmp_path_factory.mktemp("store")))


def stages(lab, names):
    return {step.stage.name: step.stage for step in Plan(lab, stages_of(lay_out(lab), names)).steps}


def test_the_whole_suite_needs_every_stage_that_the_designs_offer(lab, names):
    assert set(stages(lab, names[None])) == set(stages(lab, None))


def test_the_designs_list_their_stages_under_fixtures_that_the_suite_has(lab, names):
    assert {name for design in lay_out(lab) for name in design.by_fixture()} <= names[None]


def test_only_a_claim_about_the_sham_needs_its_fine_tune(lab, names):
    assert "sham fine-tune" in stages(lab, names["test_flattening_differs_from_sham[sad]"])
    assert {"fine-tune 1", "sham fine-tune"} & set(stages(lab, names["test_sad_rises"])) == {"fine-tune 1"}


def test_only_claims_that_can_call_claude_need_a_key(lab, names, monkeypatch):
    monkeypatch.setattr(Suppression, "check", lambda *_: None)
    check_study(lab, experiments=["suppression"], fixtures=names["test_basis_beats_chance"])
    with pytest.raises(InputError, match="ANTHROPIC_API_KEY"):
        check_study(lab, experiments=["suppression"], fixtures=names["test_sad_rises"])


@pytest.mark.parametrize(
    ("later", "taken", "begun"),
    [
        ("sham fine-tune", "fine-tune 0", True),
        ("capture sham", "capture treated 1", True),
        ("capture treated 0", "capture base", False),
        ("fine-tune 0", "hook_check", False),
    ],
)
def test_work_is_begun_early_only_behind_the_gates_that_protect_it(lab, later, taken, begun):
    by_name = stages(lab, None)
    assert is_like(by_name[later], by_name[taken]) == begun
