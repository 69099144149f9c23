"""An experiment that lives wholly in a fresh `init` folder, as docs/your-experiment.md writes it."""

import json
import re
import shlex
import subprocess
import sys

import pytest
from docs.manual import ROOT, steps
from plugin.sessions import Suite
from reports.pages import Page

PAGE = ROOT / "docs" / "your-experiment.md"


def command(words, folder):
    done = subprocess.run([sys.executable, "-m", *words], cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """The folder, and each command's exit code and output by its first two words."""
    folder, results = tmp_path_factory.mktemp("reader"), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTEST_XDIST_WORKER", raising=False)
        patch.setenv("OMP_NUM_THREADS", "1")
        for language, text in steps(PAGE):
            if language != "sh":
                with (folder / re.match(r"# ([\w./]+)", text)[1]).open("a", encoding="utf-8") as file:
                    file.write(text)
            elif (words := shlex.split(text))[0] == "cd":
                folder /= words[1]
            else:
                results[" ".join(words[:2])] = command(words, folder)
                for run in folder.glob("reports/2*"):
                    run.rename(run.with_name("RUN"))
    return folder, results


@pytest.fixture
def report(followed):
    return json.loads((followed[0] / "reports/RUN/report.json").read_text(encoding="utf-8"))


def test_the_plan_prices_its_stages_and_no_others(followed):
    code, output = followed[1]["stillface plan"]
    assert code == 0, output
    assert re.search(r"sample told +no +\d+ s +[\d.]+ GB", output)
    assert re.search(r"total +0 of 3 ", output)


def test_two_workers_reach_its_verdict_in_a_whole_sealed_run(followed, report):
    code, output = followed[1]["pytest experiments/"]
    [claim] = report["claims"]
    assert code == (claim["verdict"] != "supported"), output
    assert (claim["id"], claim["experiment"], claim["n"]) == ("replies_get_shorter", "brevity", 4)
    assert claim["bounds"] == [{"low": None, "high": 0, "inclusive": False}]
    assert (report["valid"], report["prereg"]["status"]) == (True, "sealed")
    assert report["deselected"] + report["unreached"] + report["prereg"]["missing"] == []
    assert output.count("leaves out express01; to turn that on, take it out of leave_out") == 1


def test_its_preregistration_quotes_its_claim_and_no_other(followed):
    [file] = (followed[0] / "experiments/preregistrations").iterdir()
    text = file.read_text(encoding="utf-8")
    assert 'unit="prompts")).is_below(0)' in text
    assert "Answer in five words." in text
    assert re.findall(r"\*\*`(\w+)`\*\*", text) == ["replies_get_shorter"]


def test_the_page_has_its_verdict_and_its_plot(followed):
    page = Page((followed[0] / "reports/RUN/report.html").read_text(encoding="utf-8"))
    assert "Under the instruction, replies have fewer words." in page.text("answer", "verdicts")
    assert "Reply lengths" in page.under("figure-lengths")
    assert "ICMI-029" not in page.text(end="provenance")


def test_it_verifies_with_its_own_suite_and_names_the_cause_with_another(followed):
    code, output = followed[1]["stillface verify"]
    assert (code, "\nVERIFIED" in output) == (0, True), output
    code, output = command(["stillface", "verify", "reports/RUN", f"--suite={ROOT}"], followed[0])
    assert (code, "has brevity, which no experiment" in output) == (2, True), output


def test_an_edit_to_its_stage_or_its_settings_deviates_from_the_seal(followed):
    file = followed[0] / "brevity.py"
    file.write_text(file.read_text().replace(".str.split()", ".str.split('.')"))
    _, output = command(
        ["stillface", "freeze", "--study=brief", "--set=brevity.instruction=Be brief."], file.parent
    )
    assert "The claim replies_get_shorter (experiments/test_brevity.py) was changed" in output
    assert "The file brevity.py was changed: count_words." in output
    assert "The setting brevity.instruction was" in output


def test_a_study_without_its_table_says_how_to_turn_it_on(followed):
    suite = object.__new__(Suite)
    suite.folder, suite.options = followed[0], []
    session = suite.spawn("--study=tiny", "--collect-only", "-q", "-m", "brevity")
    assert session.saying("The tiny study leaves out brevity; to turn that on, give it the table [brevity].")
    assert not session.saying("test_replies_get_shorter")
