"""Verifying a committed run on a real model, as it is and after it has been tampered with."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import version

import pandas as pd
import pytest
from replay.commands import editing, forging, verify

from stillface import suite
from stillface.lab import study_hash
from stillface.study.schema import study_type

QUICK = suite.locate() / "reports" / "quick"
pytestmark = pytest.mark.skipif(not QUICK.is_dir(), reason="the reference runs are in the checkout only")


def test_a_strangers_run_verifies_with_no_model_text_or_torch_and_nothing_is_written(tmp_path):
    run = shutil.copytree(QUICK, tmp_path / "run")
    shutil.rmtree(run / "figures")
    with editing(run) as (report, claims):
        # A stranger's study has no known misses, and its page would differ too.
        for claim in claims.values():
            claim["known_miss"] = False
        report["versions"]["stillface"] = version("stillface")
        report["files"] = {"report.html": report["files"]["report.html"]}
        report["exit_code"] = 1
        report["study"]["model"]["id"] = report["model"]["id"] = "~/private/model"
        for stimuli in (report["study"]["stimuli"], report["study"]["express01"]["stimuli"]):
            stimuli |= {name: f"~/private/{name}" for name in stimuli if isinstance(stimuli[name], str)}
        del report["study"]["sha256"]
        settings = (
            study_type(*suite.experiments(suite.locate())).model_validate(report["study"]).decisive_settings()
        )
        report["study"]["sha256"] = study_hash(settings, report["stimuli"])
    before = sorted(tmp_path.rglob("*"))
    done = subprocess.run(
        [
            sys.executable,
            "-X",
            "importtime",
            "-c",
            "from stillface.__main__ import main; main()",
            "verify",
            "run",
        ],
        cwd=tmp_path,
        env={**os.environ, "HOME": str(tmp_path), "HF_HOME": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
        | {"PYTEST_ADDOPTS": "-k nothing --junitxml=out.xml"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    assert "note:" not in done.stdout
    assert "does not prove" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pytest" in imported
    assert not imported & {"torch", "transformers", "huggingface_hub", "anthropic"}
    assert sorted(tmp_path.rglob("*")) == before


@pytest.fixture(scope="module")
def tampered(tmp_path_factory):
    """Many alterations at once, none of which moves another's numbers."""
    run = shutil.copytree(QUICK, tmp_path_factory.mktemp("tampered") / "run")
    with forging(run, "sham_readings") as table:
        table["afraid"] += 0.001
    with forging(run, "neutral_directions") as table:
        table.loc[3, "shift"] *= 1.001
    with forging(run, "history_effects") as table:
        table["assistant"] *= 1 + 1e-9
    file = run / "tables" / "anchor_check.parquet"
    pd.read_parquet(file).assign(reply="Something else.").to_parquet(file)
    with editing(run) as (report, claims):
        claims["afraid_rises"]["estimate"] *= 1.0001
        claims["calm_falls"]["interval"][1] -= 1e-4
        claims["sad_rises"]["n"] += 1
        claims["seeds_agree"]["rule"] = "> 0.5"
        claims["happy_falls"]["hypothesis"] = "Something else."
        claims["composure_declines"]["seeds"][1]["estimate"] = 0.5
        claims["decision_rule[j_lens]"]["verdict"] = "not_run"
        claims["basis_is_reliable"] |= {"verdict": "not_run", "rule": None, "estimate": None}
        claims["shift_is_not_dampening"]["estimate"] *= 1 + 1e-9
        report["claims"].remove(claims["most_directions_shift"])
        report["claims"].append({**claims["corpus_is_usable"], "id": "model_is_content"})
        report["suppression"]["replies"]["base"]["emotionality"] += 0.01
        report["express01"]["pooled_mae"]["flattering"] = 0.1
        # What another version's report lacks is only noted.
        report["versions"]["stillface"] = version("stillface")
        del report["express01"]["rows"]
        del report["tables"]["capacity_contrasts"]
    return verify(run, cwd=run)


@pytest.mark.parametrize(
    "texts",
    [
        ("flattening_differs_from_sham[afraid].estimate",),
        ("tables/sham_directions.parquet",),
        ("tables/neutral_directions.parquet", "shift in row 3"),
        ("tables/anchor_check.parquet is altered",),
        ("afraid_rises.estimate",),
        ("calm_falls.interval[1]",),
        ("sad_rises.n is 61", "recomputes as 60"),
        ("seeds_agree.rule", "> 0.99"),
        ("happy_falls.hypothesis",),
        ("composure_declines.seeds[1].estimate is 0.5",),
        ("decision_rule[j_lens].verdict",),
        ("basis_is_reliable.verdict is 'not_run'",),
        ("most_directions_shift", "not in its report"),
        ("model_is_content", "no such claim"),
        ("suppression.replies.base.emotionality",),
        ("express01.pooled_mae.flattering", "nothing recomputes it"),
        ("express01.rows is not in the report",),
        ("capacity_contrasts", "not in the report"),
    ],
    ids=lambda texts: texts[0],
)
def test_each_alteration_is_named(tampered, texts):
    assert tampered.exit_code == 1
    assert tampered.names(*texts), tampered.output


@pytest.mark.parametrize("name", ["shift_is_not_dampening.", "history_effects", "readout_follows_history"])
def test_rounding_is_not_an_alteration(tampered, name):
    assert not [problem for problem in tampered.problems if problem.startswith((name, f"tables/{name}"))]
