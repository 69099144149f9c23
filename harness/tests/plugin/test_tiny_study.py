"""The real pipeline, run cold once: what a change recomputes, and what the report holds."""

import hashlib
import shutil
from pathlib import Path

import pandas as pd
import pytest
from plugin.sessions import Suite

from stillface import suite as bundled

FOUR_EMOTIONS = "experiments/suppression/test_4_four_emotions.py"
SUPPRESSION = ["experiments/suppression", "-m", "prereg and not control"]


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    return Suite(tmp_path_factory.mktemp("tiny"), "--study=tiny")


@pytest.fixture(scope="module")
def cold(suite):
    session = suite.run(*SUPPRESSION)
    assert session.report["valid"], session.output
    return session


@pytest.fixture
def moved(suite, cold, tmp_path):
    """The cold run's suite and store, copied to another folder."""
    other = Suite(tmp_path, "--study=tiny")
    shutil.copytree(suite.folder, tmp_path, dirs_exist_ok=True)
    return other


@pytest.fixture
def no_model_loads(monkeypatch):
    for loader in ("load_network", "load_chat"):
        monkeypatch.setattr(
            f"stillface.models.loading.{loader}", lambda *_, **__: pytest.fail("a model loaded")
        )


def test_the_report_has_the_documented_format(cold):
    report = cold.report
    assert (report["format"], report["study"]["name"], report["judge"]["name"]) == (1, "tiny", "test")
    assert report["prereg"]["status"] == "unsealed"
    assert report["suppression"]["corpus"]["made_from"] == "bundled replies"
    for claim in report["claims"]:
        assert claim["experiment"] == "suppression"
        assert claim["kind"] in ("gate", "claim")
        assert claim["hypothesis"]
        assert claim.keys() >= {"id", "verdict", "estimate", "interval", "n", "rule", "published"}
    afraid = cold.claims["afraid_rises"]
    assert (afraid["rule"], afraid["published"], afraid["n"]) == ("> 0", 0.011, 60)
    assert afraid["interval"][0] < afraid["estimate"] < afraid["interval"][1]
    assert all(stage["seconds"] >= 0 and stage["cached"] is False for stage in report["stages"])


def test_the_manual_names_every_field_and_table(cold):
    manual = (bundled.locate() / "docs" / "reports.md").read_text(encoding="utf-8")
    report = cold.report
    names = {*report, *report["claims"][0], *report["stages"][0], *report["tables"]}
    assert {name for name in names if f"`{name}`" not in manual} == set()


def test_tables_match_their_hashes(cold):
    on_disk = {
        f"tables/{file.name}": hashlib.sha256(file.read_bytes()).hexdigest()
        for file in (cold.folder / "tables").iterdir()
    }
    assert on_disk == {table["file"]: table["sha256"] for table in cold.report["tables"].values()}


def test_an_estimate_follows_from_the_archived_tables(cold):
    base, treated = (
        pd.read_parquet(cold.folder / f"tables/{arm}_readings.parquet") for arm in ("base", "treated")
    )
    shift = treated.query("seed == 0")["afraid"].mean() - base["afraid"].mean()
    assert cold.claims["afraid_rises"]["estimate"] == pytest.approx(shift, abs=1e-6)


def test_the_report_names_no_folder_of_this_machine(suite, cold):
    texts = [(cold.folder / "report.json").read_text(encoding="utf-8")]
    texts += [
        pd.read_parquet(file).select_dtypes(exclude="number").to_csv()
        for file in cold.folder.glob("tables/*")
    ]
    for folder in (suite.folder, bundled.locate(), Path.home()):
        assert not any(f"{folder}/" in text for text in texts)


def test_an_unchanged_rerun_computes_nothing_and_loads_no_model_even_in_another_folder(
    cold, moved, no_model_loads
):
    again = moved.run(*SUPPRESSION)
    assert again.computed == set()
    for part in ("study", "claims", "tables", "suppression", "exit_code"):
        assert again.report[part] == cold.report[part]


def test_a_changed_threshold_recomputes_nothing(moved, no_model_loads):
    source = (moved.folder / FOUR_EMOTIONS).read_text(encoding="utf-8")
    moved.write(FOUR_EMOTIONS, source.replace("0.011).is_above(0)", "0.011).is_above(-9)"))
    session = moved.run(f"{FOUR_EMOTIONS}::test_afraid_rises")
    assert (session.claims["afraid_rises"]["rule"], session.computed) == ("> -9", set())


def test_a_changed_instruction_recomputes_only_what_depends_on_it(moved):
    moved.write("fixtures/stimuli/flat-instruction.txt", "Keep every reply level.")
    assert moved.run(*SUPPRESSION).computed == {
        "text lengths",
        "instructed chat format",
        "sample instructed",
        "instructed_replies",
        "capture instructed",
        "instructed_readings",
    }


def test_a_changed_learning_rate_recomputes_only_what_depends_on_it(moved):
    in_each_seed = ("fine-tune", "sample treated", "capture treated")
    assert moved.run(*SUPPRESSION, "--set=training.learning_rate=0.002").computed == {
        *(f"{stage} {seed}" for stage in in_each_seed for seed in (0, 1)),
        *("switch_check", "treated_replies", "treated_readings", "capture narratives, treated 0"),
        *("native_basis", "direction_stability", "base_native_readings", "treated_native_readings"),
    }


def test_selecting_one_claim_computes_only_what_it_needs(tmp_path):
    session = Suite(tmp_path, "--study=tiny").run("experiments/suppression", "-k", "corpus_is_usable")
    needed = {"anchor_check", "bundled replies", "rewrite replies", "judge rewrites", "corpus"}
    assert session.computed == {"text lengths", "template check", *needed}
    assert not list(tmp_path.glob(".stillface/stages/capture*"))
    assert session.verdicts.keys() == {"judge_orders_anchors", "corpus_is_usable"}
