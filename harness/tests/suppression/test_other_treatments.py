"""A system prompt, and a series of checkpoints, as the treatment of the bundled suite."""

import shutil

import pandas as pd
import pytest
from docs.reader import stillface
from plugin.sessions import Suite
from study.workshop import Workshop

CLAIMS = "afraid_rises or directions_survive or corpus_is_usable or shift_exceeds_shuffled_labels"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return Workshop(tmp_path_factory.mktemp("shop"))


@pytest.fixture
def run(shop, tmp_path, monkeypatch):
    suite = Suite(tmp_path, f"--study={shop.study}", f"--store={shop.store.folder}", "-k", CLAIMS)
    monkeypatch.chdir(tmp_path)

    def verified(*options):
        session = suite.run(*options)
        assert session.report["valid"], session.output
        assert stillface("verify", str(session.folder)).exit_code == 0
        assert not [stage for stage in session.report["stages"] if "fine-tune" in stage["name"]]
        return session

    return verified


def test_a_system_prompt_is_read_like_the_flat_instruction_and_gets_the_nulls(shop, run):
    experiment = shop.experiment()
    session = run(f"--model={shop.base}", f"--system={experiment.stimuli.flat_instruction}")
    before, after = map(experiment.lab.table, (experiment.base_readings, experiment.instructed_readings))
    assert session.claims["afraid_rises"]["estimate"] == pytest.approx(
        (after["afraid"] - before["afraid"]).mean()
    )
    assert session.claims["shift_exceeds_shuffled_labels"]["n"] == 1000
    assert "changes no weights" in session.claims["directions_survive_fine_tune"]["reason"]


def test_checkpoints_name_their_base_and_add_the_series_and_its_plot(shop, run, tmp_path):
    for step, adapter in ((10, shop.adapter), (9, shop.second)):
        shutil.copytree(adapter, tmp_path / f"out/checkpoint-{step}")
    session = run("--checkpoints=out")
    series = pd.read_parquet(session.folder / "tables/series.parquet").query("direction == 'afraid'")
    assert list(series["step"]) == [9, 10]
    assert series["shift"].iloc[-1] == pytest.approx(session.claims["afraid_rises"]["estimate"])
    assert "judged emotionality" in (session.folder / "figures/series.svg").read_text(encoding="utf-8")
