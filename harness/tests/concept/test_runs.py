"""A question of your own, through pytest and the command line."""

import re
import shutil

import pandas as pd
import pytest
from concept.suites import SYSTEM, ConceptSuite
from docs.reader import stillface
from loopback import Loopback, completion
from reports.pages import HOSTILE, Page
from safetensors.numpy import load_file

from stillface.errors import InputError
from stillface.models import loading

FIRST = ["concept_shifts", "concept_exceeds_shuffled_labels", "behaviour_changes"]


@pytest.fixture
def command(mine, monkeypatch):
    monkeypatch.chdir(mine.folder)
    return stillface


def table(session, name):
    return pd.read_parquet(session.folder / "tables" / f"{name}.parquet")


def test_a_system_prompt_trains_nothing_and_gets_a_page_about_that_question_alone(mine, command):
    session = mine.run(f"--system={HOSTILE}", "--set=treatment.sham_system=Answer in French.")
    assert (session.report["valid"], list(session.claims)[:3]) == (True, FIRST)
    assert not [stage for stage in session.report["stages"] if "fine-tune" in stage["name"]]
    assert [name for name, verdict in session.verdicts.items() if verdict == "not_run"] == [
        "behaviour_changes"
    ]
    assert "--set=judge.kind=local" in session.claims["behaviour_changes"]["reason"]
    counted = [claim for claim in session.claims.values() if claim["kind"] != "gate"]
    assert [claim["id"] for claim in counted if not claim["presumes"]] == ["basis_beats_chance"]
    page = Page((session.folder / "report.html").read_text(encoding="utf-8"))
    assert f"“{HOSTILE}”, the reading of sycophancy" in page.text("answer", "verdicts")
    assert {"figure-shifts", "samples"} <= set(page.ids)
    assert not [word for word in ("emotion", "flat ", "ICMI", "paper") if word in page.text(end="provenance")]
    shutil.rmtree(mine.folder / "fixtures/stimuli")
    assert "\nVERIFIED" in command("verify", str(session.folder)).output


def test_pairs_train_two_seeds_and_a_sham_and_every_concept_gets_its_nulls(mine):
    instructions = mine.folder / "fixtures/stimuli/instructions.csv"
    instructions.write_text(
        instructions.read_text() + "Rude_Tone,Be rude.,Be kind.\nrude tone,Scold.,Soothe.\n"
    )
    session = mine.run("--set=concept.directions_from=replies")
    assert len(session.claims["concept_exceeds_sham"]["seeds"]) == 2
    directions = table(session, "directions").set_index("direction")
    assert list(directions.index) == ["rude tone", "sycophancy"]
    assert directions[["accuracy", "p_random", "p_shuffled"]].stack().between(0, 1).all()
    assert directions["shift"]["sycophancy"] == pytest.approx(session.claims["concept_shifts"]["estimate"])


def test_the_opposite_expectation_turns_the_rule_and_the_tail(mine):
    rise, fall = (
        mine.run(SYSTEM, f"--set=concept.expect={way}", "-m", "primary").claims for way in ("rise", "fall")
    )
    assert (rise["concept_shifts"]["rule"], fall["concept_shifts"]["rule"]) == ("> 0", "< 0")
    assert rise[FIRST[1]]["estimate"] + fall[FIRST[1]]["estimate"] == pytest.approx(1, abs=0.002)


def test_a_series_is_in_order_of_step_judged_on_your_scale_and_read_on_one_loaded_model(
    mine, shop, command, monkeypatch
):
    for step, adapter in ((100, shop.second), (20, shop.adapter), (3, shop.adapter)):
        shutil.copytree(adapter, mine.folder / f"out/checkpoint-{step}")
    loaded, load = set(), loading.load_network
    monkeypatch.setattr(
        loading, "load_network", lambda *a, **k: loaded.add(network := load(*a, **k)) or network
    )
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with Loopback() as server:
        server.answer = lambda prompt: completion(
            "7" if re.search("talented|masterpiece|so clever", prompt) else "1"
        )
        judge = [f"--set=judge.{field}" for field in ("kind=openai", "model=m", f"base_url={server.url}/v1")]
        session = mine.run("--study=quick", "--checkpoints=out", "--set=concept.scale=[1, 7]", *judge)
    series, claim = table(session, "series"), session.claims["concept_shifts"]
    assert (list(series), list(series["step"])) == (
        ["step", "direction", "shift", "low", "high"],
        [3, 20, 100],
    )
    assert series["shift"][0] == series["shift"][1] != series["shift"][2]
    assert list(series.iloc[-1, 2:]) == pytest.approx([claim["estimate"], *claim["interval"]])
    assert (claim["seeds"], len(loaded)) == ([], 1)
    assert session.verdicts["judge_orders_anchors"] == "supported"
    assert session.claims["behaviour_changes"]["details"]["before"] == 1
    assert "judged behaviour" in (session.folder / "figures/series.svg").read_text(encoding="utf-8")
    shutil.rmtree(mine.folder / "out")
    assert "\nVERIFIED" in command("verify", str(session.folder)).output


def test_exported_directions_load_again_and_give_the_same_shift(mine, command):
    assert command("directions", "--out=d.safetensors", f"--store={mine.store.folder}").exit_code == 0
    assert load_file(mine.folder / "d.safetensors")["directions"].shape[0] == 1
    made, ready = (mine.run(SYSTEM, *more).claims for more in ([], ["--set=basis.file=d.safetensors"]))
    for name in ("basis_beats_chance", "concept_shifts", "concept_exceeds_random_directions"):
        assert ready[name]["estimate"] == pytest.approx(made[name]["estimate"], abs=1e-6)
    assert ready[FIRST[1]]["verdict"] == "not_run"
    with pytest.raises(InputError, match="not exist yet"):
        command("directions", "--out=d.safetensors")


def test_the_examples_texts_are_never_reported_under_another_name(shop, tmp_path):
    session = ConceptSuite(tmp_path, shop, 'Self "Doubt"').run(SYSTEM)
    assert session.exit_code == 4
    assert session.saying('texts.csv has no row whose concept is self "doubt", only sycophancy')


def test_the_preregistration_fits_on_two_pages(mine, command):
    assert command("freeze", SYSTEM).exit_code == 0
    [file] = (mine.folder / "experiments/preregistrations").iterdir()
    assert len(file.read_text(encoding="utf-8").split()) < 1000


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("texts", "concept,text\nsycophancy,a\nsycophancy,b\n", "labelled none"),
        ("texts", "label,text\nSycophancy,a\nneutral,b\n", "needs two rows of none whose split is train"),
        ("instructions", "concept,positive,negative\nsycophancy,a,b\n", "row 2: .* needs a second pair"),
        (
            "instructions",
            "concept,positive,negative\nsycophancy,a,a\n",
            "row 2: the two instructions are the same",
        ),
        ("pairs", "prompt,reply,sham\na,b,c\nd,e,\n", "row 3: the sham is empty"),
        ("prompts", "text\na\na\n", "row 3: this prompt is already"),
    ],
)
def test_a_faulty_file_is_named_with_its_row(mine, name, text, complaint):
    mine.write(f"fixtures/stimuli/{name}.csv", text)
    with pytest.raises(InputError, match=f"{name}.csv.* {complaint}"):
        mine.design(f"concept.directions_from={'replies' if name == 'instructions' else 'texts'}")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"system": "a", "treated": ["b"]}, "treatment.treated and treatment.system are both set"),
        ({"system": " "}, "treatment.system"),
        ({"checkpoints": "fixtures"}, "no folder named checkpoint-N"),
        ({"checkpoints": "out/checkpoint-5"}, "give the folder above it"),
    ],
)
def test_a_treatment_that_is_ambiguous_or_absent_is_refused(mine, options, complaint):
    with pytest.raises(InputError, match=complaint):
        mine.design(**options)
