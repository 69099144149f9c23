"""The controls on the tiny model, in a real session and as stages."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from null_boundaries import CONTROLS, REPLY_CONTROLS
from planted_states import FAMILIES
from typer.testing import CliRunner

from stillface import suite
from stillface.__main__ import app
from stillface.comparison.nulls import Null
from stillface.errors import NotRun
from stillface.lab import Lab
from stillface.models.capture import every_position
from stillface.store import Store
from stillface.study.loading import load_study
from stillface.suppression.controls import Controls
from stillface.suppression.design import Suppression
from stillface.suppression.shifts import Shift


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("controls")
    narratives = pd.read_csv(suite.locate() / "fixtures" / "stimuli" / "narratives.csv")
    narratives[narratives["emotion"].isin(np.ravel([*FAMILIES.values()]))].to_csv(
        folder / "few.csv", index=False
    )
    (folder / "study.toml").write_text(
        'extends = "tiny"\nstimuli.narratives = "few.csv"\ntreatment.seeds = 3\n'
    )
    return folder


@pytest.fixture(scope="module")
def report(folder):
    options = [
        f"--study={folder / 'study.toml'}",
        f"--store={folder / 'store'}",
        f"--reports={folder / 'reports'}",
    ]
    selected = [
        "experiments/suppression",
        "-k",
        "test_7_controls or test_8_flattening or afraid_rises or seeds_agree",
    ]
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *selected, *options]
    session = subprocess.run(command, cwd=suite.locate(), capture_output=True, text=True)
    assert session.returncode in (0, 1), session.stdout + session.stderr
    (file,) = folder.glob("reports/*/report.json")
    return json.loads(file.read_text())


def controls_of(folder, *overrides):
    study = load_study(folder / "study.toml", overrides=overrides)
    return Controls(Suppression(Lab(study, Store(folder / "store"))))


def claim_of(report, claim_id):
    return next(claim for claim in report["claims"] if claim["id"] == claim_id)


def test_every_control_gets_an_estimate_for_every_seed(report):
    controls = {claim["id"]: claim for claim in report["claims"] if claim["kind"] == "control"}
    assert controls.pop("frozen_inputs_are_reproduced")["verdict"] == "not_run"
    assert set(controls) == set(CONTROLS | REPLY_CONTROLS)
    assert np.isfinite([claim["estimate"] for claim in controls.values()]).all()
    assert [name for name, claim in controls.items() if len(claim["seeds"]) != 3] == [
        "basis_is_reliable",
        "planted_emotion_is_found",
    ]


@pytest.mark.parametrize(
    ("null", "claim"), [("random", "random_directions"), ("shuffled", "shuffled_labels")]
)
def test_a_p_value_follows_from_the_archived_tables(report, folder, null, claim):
    def table(name):
        return pd.read_parquet(folder / "reports" / report["run"] / report["tables"][name]["file"])

    shift = Shift.between(table("base_readings"), table("treated_readings"))
    estimate = Null(shift, table(f"{null}_null")).p_of_mean_absolute_shift()
    assert (estimate.value, estimate.n) == (claim_of(report, f"shift_exceeds_{claim}")["estimate"], 1000)


def test_a_papers_claim_is_given_beside_both_nulls_and_the_sham(report):
    beside = report["suppression"]["beside"]["afraid_rises"]
    for null in ("random", "shuffled"):
        assert beside[null]["range"][0] < beside[null]["median"] < beside[null]["range"][1]
    sham = report["suppression"]["shifts"]["sham"]["four_emotions"]["afraid"]["shift"]
    assert beside["sham"]["estimate"] == pytest.approx(sham)
    assert sham != claim_of(report, "afraid_rises")["estimate"]


def test_three_seeds_give_an_interval_across_them_except_for_pairs_of_seeds(report):
    seeds = [seed["estimate"] for seed in claim_of(report, "afraid_rises")["seeds"]]
    across = report["suppression"]["across_seeds"]
    assert "seeds_agree" not in across
    assert np.mean(across["afraid_rises"]["interval"]) == pytest.approx(np.mean(seeds))


def test_the_fixed_replys_state_is_the_mean_over_its_own_tokens(folder):
    controls = controls_of(folder)
    experiment, model = controls.suppression, controls.suppression.base_model
    prompt = model.chat.prompt(experiment.prompts["prompt"].iloc[5])
    with model.open() as network:
        ids = prompt + model.chat.reply_ids(controls.stimuli.fixed_reply)
        plain = every_position(network, ids, layers=experiment.layers)[:, len(prompt) :].mean(dim=1)
    states = experiment.lab.store.get(controls.base_reply_readings.inputs["captured"]).arrays["states"]
    assert states[5] == pytest.approx(plain.numpy(), abs=1e-4)


def test_the_style_instruction_is_about_as_long_as_the_flat_one(folder):
    stimuli = controls_of(folder).stimuli
    for length in (len, lambda text: len(text.split())):
        assert length(stimuli.style_instruction) == pytest.approx(length(stimuli.flat_instruction), rel=0.1)


def test_a_ready_made_basis_has_a_random_null_and_no_shuffled_one(folder):
    options = [f"--study={folder / 'study.toml'}", f"--store={folder / 'store'}", f"--out={folder / 'basis'}"]
    assert CliRunner().invoke(app, ["basis", *options]).exit_code == 0
    ready, extracted = controls_of(folder, f"basis.file={folder / 'basis'}"), controls_of(folder)
    sizes = [
        c.suppression.lab.table(c.random_null)["mean_absolute_shift"].median() for c in (ready, extracted)
    ]
    assert sizes[0] == pytest.approx(sizes[1], rel=0.02)
    with pytest.raises(NotRun, match="ready-made"):
        ready.shuffled_null  # noqa: B018


def test_too_many_narratives_for_a_gram_matrix_leave_the_nulls_not_run(folder, monkeypatch):
    monkeypatch.setattr("stillface.comparison.design.MAX_NARRATIVES", 100)
    with pytest.raises(NotRun, match="at most 100"):
        controls_of(folder).random_null  # noqa: B018
