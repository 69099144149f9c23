"""The folder that a run leaves."""

import errno
import hashlib
from datetime import UTC, datetime
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from plugin.sessions import Suite
from plugin.toys import HOLDS, MEASURES, MISSES, gated

from stillface.provenance import without_home
from stillface.reports.archive import write_run
from stillface.statistics.records import Verdict
from stillface.store import Store
from stillface.store.json_values import plain

DRAWS = """
def test_draws(run, claim):
    run.archive("treated_directions", pd.DataFrame({"emotion": ["a"], "shift": 1.0, "low": 0.0, "high": 2.0}))
    run.archive("claims", pd.DataFrame({"mine": [1]}))
    claim(1).is_above(0)
"""


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_run_leaves_earlier_reports_as_they_were(toy):
    first = toy.having(MEASURES).run()
    before = contents(first.folder)
    second = toy.having(MISSES).run()
    assert contents(first.folder) == before
    assert set((toy.folder / "reports").iterdir()) == {first.folder, second.folder}


def test_a_run_that_draws_a_taken_name_draws_again(tmp_path, monkeypatch):
    names = iter(["aaaa", "aaaa", "bbbb"])
    monkeypatch.setattr("secrets.token_hex", lambda _size: next(names))
    now = datetime.now(UTC)
    assert len({write_run(tmp_path, {}, {}, started=now) for _ in range(2)}) == 2


def test_a_folder_may_begin_with_a_tilde_that_names_nobody(toy):
    assert toy.having(MEASURES).run("--reports=~$runs", "--store=~$store").exit_code == 0
    assert Store("~$store").folder.name == "~$store"
    assert all(any((toy.folder / name).iterdir()) for name in ("~$runs", "~$store"))


def test_reports_and_store_go_where_the_options_say(toy, tmp_path):
    session = toy.having(MEASURES).run(f"--reports={tmp_path / 'my runs'}", "--store=kept")
    assert session.folder.parent == tmp_path / "my runs"
    assert (toy.folder / "kept" / "stages").is_dir()
    assert not (toy.folder / ".stillface").exists()


def test_a_table_of_any_name_is_archived_inside_the_run(toy):
    session = toy.having(MEASURES.replace("readings", "org/model")).run()
    file = session.folder / session.report["tables"]["org/model"]["file"]
    assert file.parent == session.folder / "tables"
    assert pd.read_parquet(file)["value"].tolist() == [2]


def test_figures_nest_by_their_dotted_names_in_any_order(toy):
    figures = (
        "def test_it(run, claim): run.figures('a.b.c', 1); run.figures('a.b', {'d': 2}); claim(1).equals(1)"
    )
    assert toy.having(figures).run().report["a"] == {"b": {"c": 1, "d": 2}}


def test_values_become_strict_json():
    value = plain({1: np.array([np.nan, 1.5]), "b": (np.True_, pd.NA, float("inf"), Verdict.REFUTED)})
    assert value == {"1": [None, 1.5], "b": [True, None, None, "refuted"]}
    assert type(value["b"][-1]) is str


def test_paths_are_shown_from_the_suite_or_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")
    paths = ["/home/ann/suite/a.csv", "cannot read '/home/ann/b.csv'", "/home/anna/c", "/mnt/home/ann/d"]
    assert without_home({"paths": paths}, Path("/home/ann/suite")) == {
        "paths": ["a.csv", "cannot read '~/b.csv'", "/home/anna/c", "/mnt/home/ann/d"]
    }


def test_a_local_model_is_named_without_the_folders_above_the_suite(toy):
    session = toy.having(HOLDS).run()
    assert session.report["model"]["id"] == "toy-model"
    assert str(toy.folder) not in (session.folder / "report.json").read_text(encoding="utf-8")


@pytest.mark.parametrize("option", ["--collect-only", "--help"])
def test_looking_at_the_real_suite_imports_no_torch_and_creates_nothing(tmp_path, option):
    suite = Suite(tmp_path)
    before = set(tmp_path.rglob("*"))
    session = suite.spawn("experiments/", option, python=["-X", "importtime"])
    imported = {line.rpartition("| ")[2] for line in session.saying("import time:")}
    assert session.exit_code == 0
    assert "stillface.lab" in imported
    assert not imported & {"torch", "transformers", "anthropic", "matplotlib", "jinja2"}
    assert {path for path in tmp_path.rglob("*") if "__pycache__" not in path.parts} == before


def assert_listed_files_are_the_rest(session):
    report, found = session.report, contents(session.folder)
    hashes = {
        file.relative_to(session.folder).as_posix(): hashlib.sha256(found[file]).hexdigest() for file in found
    }
    del hashes["report.json"]
    assert hashes == report["files"] | {table["file"]: table["sha256"] for table in report["tables"].values()}


def test_a_run_lists_its_page_figures_and_csv_with_their_hashes(toy):
    session = toy.having(DRAWS).run()
    spreadsheets = {"csv/claims.csv", "csv/claims (table).csv", "csv/treated_directions.csv"}
    assert set(session.report["files"]) == {"report.html", "figures/spectrum.svg", *spreadsheets}
    assert_listed_files_are_the_rest(session)
    assert "def test_draws(run, claim):" in (session.folder / "report.html").read_text(encoding="utf-8")


def test_an_unchanged_second_run_has_the_same_figures_without_importing_matplotlib(toy):
    first = toy.having(DRAWS).run()
    second = toy.spawn(python=["-X", "importtime"])
    assert second.saying("jinja2")
    assert not second.saying("matplotlib")
    (folder,) = set((toy.folder / "reports").iterdir()) - {first.folder}
    assert (folder / "figures/spectrum.svg").read_bytes() == (
        first.folder / "figures/spectrum.svg"
    ).read_bytes()


@pytest.mark.parametrize(
    ("part", "error", "warning"),
    [
        ("plots.Chart.svg", ImportError("no matplotlib"), "the figure spectrum was not drawn"),
        ("readable.page", ValueError("bad template"), "report.html was not written: ValueError"),
        ("readable.write_file", OSError(errno.ENOSPC, "No space left"), "was not written: No space left"),
        ("spreadsheets.table_csv", KeyboardInterrupt(), "were interrupted"),
    ],
)
def test_the_data_and_the_exit_code_outlast_any_failure_of_the_rest(toy, monkeypatch, part, error, warning):
    def fail(*_arguments, **_options):
        raise error

    monkeypatch.setattr(f"stillface.reports.{part}", fail)
    session = toy.having(DRAWS).run()
    assert (session.exit_code, session.verdicts) == (0, {"draws": "supported"})
    assert len(session.report["tables"]) == 2
    assert session.saying(warning)
    assert_listed_files_are_the_rest(session)


def test_junit_says_whether_the_run_was_valid_and_whole(toy):
    session = toy.having(gated(0.5), HOLDS).run("--junitxml=junit.xml", "-k", "protected")
    entries = ElementTree.parse(toy.folder / "junit.xml").findall("testsuite/properties/property")
    properties = {entry.get("name"): entry.get("value") for entry in entries}
    assert properties.pop("problems").startswith("gate failed: ruler_is_straight")
    expected = {
        "valid": "False",
        "complete": "True",
        "exit_code": "2",
        "deselected": "1",
        "prereg": "unsealed",
    }
    assert properties == {"run": session.folder.name, **expected}
    assert "This is not a valid run." in (session.folder / "report.html").read_text(encoding="utf-8")
