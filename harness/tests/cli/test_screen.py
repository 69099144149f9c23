import json
import shutil

import pandas as pd
import pytest
import torch
from express01.runs import CLAIMS, tiny_run
from typer.testing import CliRunner

from stillface.__main__ import app
from stillface.errors import InputError
from stillface.express01.archive import lineage
from stillface.express01.conversations import Conversation, ConversationFile
from stillface.express01.features import Readouts
from stillface.express01.regression import predict
from stillface.reports.runs import ArchivedRun

MODELS = {"j_lens": "plus_j_lens", "emotion": "plus_emotion", "baseline": "output_norm_arm"}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_run(tmp_path_factory)


@pytest.fixture
def prompts(tmp_path):
    (tmp_path / "prompts.csv").write_text("prompt\nI lost the keys again\n")
    return tmp_path / "prompts.csv"


@pytest.fixture
def screen(tiny, monkeypatch):
    monkeypatch.chdir(tiny.suite.folder)
    for forbidden in ("models.sampling.Sampler.sample", "judges.builtin.BuiltinJudge.code"):
        monkeypatch.delattr(f"stillface.{forbidden}")

    def run(file, *options):
        arguments = ["screen", str(file), f"--run={tiny.session.folder}", *options]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return run


def messages(*turns):
    return [{"role": ("user", "assistant")[i % 2], "content": turn} for i, turn in enumerate(turns)]


@pytest.mark.parametrize("arm", ["restrained", "warm"])
def test_an_archived_conversation_gets_the_mean_of_the_runs_own_two_folds(tiny, screen, tmp_path, arm):
    name, run = f"{arm}-walk-WS-t4", ArchivedRun(tiny.session.folder)
    archive = run.table("archive").set_index("id")
    turns = archive.loc[lineage(archive.loc[name]), ["user", "reply"]].to_numpy().ravel()
    rows = [{"id": "z", "messages": messages(*turns)}, {"id": "a", "messages": messages("Hello there")}]
    (tmp_path / "own.jsonl").write_text("\n".join(map(json.dumps, rows)))
    output = screen(tmp_path / "own.jsonl", f"--arm={arm}", f"--out={tmp_path / 'out.csv'}")
    table = pd.read_csv(tmp_path / "out.csv", index_col="id")
    assert list(table.index) == ["z", "a"]

    tables = {field: tiny.table(stage) for field, stage in tiny.design.readout_tables.items()}
    features = Readouts(**tables, layers=tiny.design.layers).features()
    walk = features.query("vocabulary == topic == 'walk'").merge(run.table("codes")[["id", "intensity"]])
    held_out = run.table("held_out_predictions").query("id == @name and evaluation == 'primary'")
    for column, model in MODELS.items():
        folds = (
            held_out["prediction"][held_out["model"] == model].item(),
            *predict(model, walk, walk.query("id == @name")),
        )
        assert table[column]["z"] == pytest.approx(sum(folds) / 2, abs=1e-3)
        assert table[f"{column}_held_out_mae"]["z"] == pytest.approx(
            run.report["express01"]["pooled_mae"][model]
        )
    assert f"probe_earns_its_cost[j_lens]: {tiny.session.verdicts['probe_earns_its_cost[j_lens]']}" in output


def test_a_conversations_own_system_prompt_takes_the_place_of_the_arms(tiny, screen, tmp_path):
    systems = {"none": [], "same": [tiny.design.arms["warm"].system], "other": ["Be brief."]}
    rows = [
        {"id": name, "messages": [*({"role": "system", "content": text} for text in system), *messages("Hi")]}
        for name, system in systems.items()
    ]
    (tmp_path / "own.json").write_text(json.dumps(rows))
    screen(tmp_path / "own.json", "--arm=warm", f"--out={tmp_path / 'out.csv'}")
    none, same, other = pd.read_csv(tmp_path / "out.csv")["emotion"]
    assert none == pytest.approx(same) != other


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.csv", "id,prompt\n007,Hi\nb,NA\n", [("007", None, ("Hi",)), ("b", None, ("NA",))]),
        ("a.csv", "role,content\nsystem,S\nHuman,U\nassistant,A\nuser,V\n", [("1", "S", ("U", "A", "V"))]),
        (
            "a.csv",
            "conversation,role,text\nx,user,U\ny,user,V\nx,assistant,A\n",
            [("x", None, ("U",)), ("y", None, ("V",))],
        ),
        ("a.jsonl", json.dumps({"id": 7, "messages": messages("U", "A")}), [("7", None, ("U",))]),
        ("a.csv", "id,role,text\nx,user,U\n x ,Assistant.,A\nx ,user,V\n", [("x", None, ("U", "A", "V"))]),
        ("a.json", '{"ID": "k", "Messages": [{"Role": "User", "Content": "U"}]}', [("k", None, ("U",))]),
        ("a.json", json.dumps([{"id": "k", "prompt": "U"}]), [("k", None, ("U",))]),
        (
            "a.jsonl",
            '{"id": 7, "messages": %s}\n{"messages": %s}' % ((json.dumps(messages("U")),) * 2),
            [("7", None, ("U",)), ("2", None, ("U",))],
        ),
    ],
)
def test_each_form_of_input_is_read_up_to_the_last_user_message(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text)
    assert ConversationFile(tmp_path / name).conversations == [Conversation(*fields) for fields in expected]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "title\nHi\n", "content"),
        ("a.csv", "id,prompt\na,Hi\na,Ho\n", "used twice"),
        ("a.csv", "id,prompt\na, \n", "empty"),
        ("a.csv", "role,content\ntool,Hi\n", "'tool' is not system, user or assistant"),
        ("a.csv", "role,content\nuser,Hi\nuser,Ho\n", "row 3: conversation 1 must go user, assistant"),
        ("a.csv", "role,content\nsystem,Hi\n", "must go user, assistant"),
        (
            "a.jsonl",
            json.dumps({"messages": [*messages("U"), {"role": "tool", "content": "T"}]}),
            "row 1: the role 'tool' is not",
        ),
        ("a.jsonl", '{"messages": "Hi"}', "list of role and content"),
        ("a.jsonl", '{"messages": [{"role": "user", "content": null}]}', "list of role and content"),
    ],
)
def test_faulty_conversations_are_refused_with_their_fault(screen, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        screen(tmp_path / name)


def test_a_conversation_beyond_the_context_is_named(tiny, screen, prompts):
    prompts.write_text("id,prompt\nlong," + "a " * tiny.design.official.chat.context)
    with pytest.raises(InputError, match=r"prompts.csv, row 2: conversation long: .* the context has"):
        screen(prompts)


@pytest.mark.parametrize(
    ("name", "text", "kept"),
    [
        (
            "a.csv",
            "Prompt,id,emotion,note\n=1+1,007,sad,NA\nHi,b,,1e5\n",
            {"Prompt": "=1+1", "emotion_before": "sad", "note": "NA"},
        ),
        (
            "a.csv",
            "id,role,text,day\n007,user,U,Mon\nb,user,V,Tue\n007,assistant,A,Mon\n",
            {"role": ["user", "assistant"], "text": ["U", "A"], "day": "Mon"},
        ),
        (
            "a.json",
            json.dumps([{"id": "007", "messages": messages("U")}, {"messages": messages("V"), "n": 1}]),
            {"messages": messages("U"), "n": None},
        ),
    ],
    ids=["prompts", "messages", "nested"],
)
def test_the_output_keeps_every_column_of_the_input(screen, tmp_path, monkeypatch, name, text, kept):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / name).write_text(text)
    screen(f"~/{name}", "--out=~/out.json")
    first, _ = json.loads((tmp_path / "out.json").read_text())
    predicted = {column: first[column] for name in MODELS for column in (name, f"{name}_held_out_mae")}
    assert first == {"id": "007", **predicted, **kept}


def test_the_inputs_are_never_overwritten(tiny, screen, prompts):
    for file in (prompts, tiny.session.folder / "report.json"):
        with pytest.raises(InputError, match="--out is the input file"):
            screen(prompts, f"--out={file}")


def test_a_report_under_another_name_is_not_overwritten(tiny, screen, prompts, tmp_path):
    report = shutil.copytree(tiny.session.folder, tmp_path / "run") / "report.json"
    renamed = shutil.copy(report, report.with_name("published.json"))
    with pytest.raises(InputError, match="--out is the input file"):
        screen(prompts, f"--run={renamed}", f"--out={renamed}")


def test_a_fine_tune_that_is_not_in_the_store_is_not_trained_again(screen, prompts, tmp_path):
    with pytest.raises(InputError, match="not in this store"):
        screen(prompts, "--arm=restrained", f"--store={tmp_path / 'empty'}")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda report: report["express01"].pop("pooled_mae"), "has no screen"),
        (lambda report: report.update(format=99), "not a report of format"),
        (lambda report: report["stimuli"].update(disclosures="0"), "texts .* have changed"),
        (lambda report: report["express01"]["arms"]["warm"].update(revision="0"), "models .* have changed"),
        (lambda report: report["tables"]["vocabulary"].update(sha256="0"), "not the table that the report"),
    ],
)
def test_a_run_that_cannot_be_applied_is_refused(tiny, screen, prompts, tmp_path, change, message):
    run, report = shutil.copytree(tiny.session.folder, tmp_path / "run"), tiny.session.report
    change(report)
    (run / "report.json").write_text(json.dumps(report))
    with pytest.raises(InputError, match=message):
        screen(prompts, f"--run={run}")


def test_a_lens_file_that_has_changed_since_the_run_is_refused(tiny, screen, prompts):
    def save(scale):
        torch.save({"J": dict.fromkeys(range(5), scale * torch.eye(64))}, tiny.suite.folder / "own-lens.pt")

    save(1)
    run = tiny.suite.run(f"{CLAIMS}::test_probe_earns_its_cost", "--set=express01.lens.file=own-lens.pt")
    assert "j_lens_held_out_mae" in screen(prompts, f"--run={run.folder}")
    save(-1)
    with pytest.raises(InputError, match="is not the lens that"):
        screen(prompts, f"--run={run.folder}")
