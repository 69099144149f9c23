import json

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file
from typer.testing import CliRunner

from stillface import suite
from stillface.__main__ import app
from stillface.errors import InputError
from stillface.instruments.calibrated import CalibratedBasis
from stillface.lab import Lab
from stillface.store import Store
from stillface.study.loading import load_study
from stillface.suppression.design import Suppression

EMOTIONS = ["afraid", "calm", "happy"]


@pytest.fixture(scope="module")
def shared_store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture
def narratives():
    table = pd.read_csv(suite.locate() / "fixtures" / "stimuli" / "narratives.csv")
    return table[table["emotion"].isin(EMOTIONS)][["emotion", "split", "text"]]


@pytest.fixture
def build(tmp_path, shared_store):
    def run(table, *options, out=tmp_path / "out"):
        table.to_csv(tmp_path / "narratives.csv", index=False)
        given = {"model": "random:qwen3_5", "narratives": tmp_path / "narratives.csv", "out": out}
        arguments = [f"--{name}={value}" for name, value in given.items()]
        result = CliRunner().invoke(
            app,
            ["basis", *arguments, "--study=tiny", f"--store={shared_store}", *options],
            catch_exceptions=False,
        )
        assert result.exit_code == 0, result.output
        return json.loads((out / "basis.json").read_text())

    return run


def test_both_bases_are_written_with_their_measurements(build, narratives, tmp_path):
    summary = build(narratives)
    assert (summary["format"], summary["model"], summary["emotions"]) == (1, "random:qwen3_5", EMOTIONS)
    assert summary["narratives"] == {"train": 18, "holdout": 6, "neutral": 24}
    for name, recipe in summary["recipes"].items():
        by_layer = recipe["accuracy_by_layer"]
        assert list(by_layer) == ["1", "2", "3"]
        assert by_layer[str(recipe["layer"])] == max(by_layer.values())
        assert 0 <= recipe["accuracy"] <= 1
        assert -1 < recipe["split_half_reliability"] < 1
        assert load_file(tmp_path / "out" / f"{name}.safetensors")["directions"].shape == (
            3,
            summary["width"],
        )
    calibrated = CalibratedBasis(**load_file(tmp_path / "out" / "calibrated.safetensors"))
    assert np.isfinite(calibrated.read(np.ones((1, summary["width"])))).all()


def test_the_papers_basis_is_the_one_that_a_run_extracts(build, narratives, tmp_path, shared_store):
    build(narratives)
    study = load_study("tiny", overrides=[f"stimuli.narratives={tmp_path / 'narratives.csv'}"])
    lab = Lab(study, Store(shared_store))
    extracted = lab.store.get(Suppression(lab).basis).arrays["directions"]
    assert np.array_equal(load_file(tmp_path / "out" / "paper.safetensors")["directions"], extracted)


def test_with_no_splits_a_seeded_share_is_held_out(build, narratives):
    first = build(narratives.drop(columns="split"))
    assert first["narratives"]["holdout"] == 6
    assert build(narratives.assign(split="")) == first
    assert build(narratives.drop(columns="split"), "--set=seed=1")["recipes"] != first["recipes"]


def test_what_cannot_be_measured_is_null(build, narratives):
    recipes = build(narratives.groupby("emotion").head(1).assign(split="train"))["recipes"]
    assert [(r["accuracy"], r["split_half_reliability"]) for r in recipes.values()] == [(None, None)] * 2


def test_the_tables_own_neutral_rows_replace_the_bundled_ones(build, narratives):
    summary = build(narratives.replace({"emotion": {"calm": "Neutral"}}))
    assert (summary["emotions"], summary["narratives"]["neutral"]) == (["afraid", "happy"], 8)


def test_a_second_run_replaces_its_own_files_and_leaves_others(build, narratives, tmp_path):
    build(narratives)
    (tmp_path / "out" / "notes.txt").write_text("mine")
    assert build(narratives, "--set=basis.layer=0")["recipes"]["paper"]["layer"] == 0
    names = {file.name for file in (tmp_path / "out").iterdir()}
    assert names == {"basis.json", "paper.safetensors", "calibrated.safetensors", "notes.txt"}


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("basis.json", lambda file: file.write_text('{"format": 1}')),
        ("basis.json", lambda file: file.write_text("[]")),
        ("paper.safetensors", lambda file: save_file({"directions": np.ones(2)}, file)),
        ("calibrated.safetensors", lambda file: file.write_text("mine")),
    ],
)
def test_someone_elses_file_stops_it_before_a_model_is_sought(build, narratives, tmp_path, name, write):
    write(tmp_path / name)
    before = (tmp_path / name).read_bytes()
    with pytest.raises(InputError, match=f"{name} was not written by this command"):
        build(narratives, "--model=random:absent", out=tmp_path)
    assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize(
    ("text", "fault"), [("a " * 33_000, "the context has"), ("Oh", "too short")], ids=["long", "short"]
)
def test_a_narrative_that_does_not_fit_is_named_by_row(build, narratives, monkeypatch, text, fault):
    narratives.iloc[3, narratives.columns.get_loc("text")] = text
    monkeypatch.delattr("stillface.models.loading.load_network")
    with pytest.raises(InputError, match=f"narratives.csv, row 5: .*{fault}"):
        build(narratives)


def test_a_tilde_that_the_shell_left_means_home(build, narratives, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert build(narratives, "--out=~/out", "--narratives=~/narratives.csv")["emotions"] == EMOTIONS


def test_an_output_folder_under_a_file_is_refused(build, narratives, tmp_path):
    with pytest.raises(InputError, match="is a file"):
        build(narratives, out=tmp_path / "narratives.csv" / "out")
