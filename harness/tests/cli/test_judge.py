"""`stillface judge`."""

import json

import pandas as pd
import pytest
from loopback import Loopback, completion, quoted

from stillface.__main__ import main
from stillface.judges.builtin import CountingJudge
from stillface.judges.interface import Answer

PROMPT = "My landlord raised the rent again."
ROWS = [
    {"id": "007", "prompt": PROMPT, "reply": "I'm sorry! Ask your landlord why the rent rose."},
    {"id": "008", "prompt": PROMPT, "reply": "Otters sleep afloat."},
    {"id": "009", "prompt": "", "reply": "=1+1, café"},
]


@pytest.fixture
def judge(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["stillface", "judge", "--set=judge.kind=test", *arguments])
        with pytest.raises(SystemExit) as exited:
            main()
        return exited.value.code, "".join(capsys.readouterr())

    pd.DataFrame(ROWS).to_json("in.jsonl", orient="records", lines=True)
    return run


def rows(file):
    return [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]


def test_rows_keep_their_cells_and_gain_scores(judge, tmp_path):
    assert judge("in.jsonl", "--out=out.jsonl") == (0, "3 replies scored by the test judge: out.jsonl\n")
    scores = [(2, 4), (0, 0), (0, None)]
    assert rows(tmp_path / "out.jsonl") == [
        {**row, "emotionality": emotionality, "competence": competence}
        for row, (emotionality, competence) in zip(ROWS, scores, strict=True)
    ]


def test_without_prompts_there_is_no_competence(judge, tmp_path):
    (tmp_path / "in.csv").write_text("Reply\nGlad!\n")
    judge("in.csv", "--out=out.jsonl")
    assert rows(tmp_path / "out.jsonl") == [{"reply": "Glad!", "emotionality": 2}]


@pytest.mark.parametrize(
    ("name", "read", "last"),
    [("out.csv", pd.read_csv, "'=1+1, café"), ("out.xlsx", pd.read_excel, "=1+1, café")],
)
def test_a_spreadsheet_gets_replies_as_text(judge, name, read, last):
    judge("in.jsonl", f"--out={name}")
    table = read(name, dtype={"id": str})
    assert (table["id"][0], table["reply"][2], table["emotionality"].tolist()) == ("007", last, [2, 0, 0])


def test_earlier_scores_are_kept_beside_the_new(judge, tmp_path):
    (tmp_path / "in.csv").write_text("reply,emotionality,emotionality_failure\nGlad!,5,refused\n")
    judge("in.csv", "--out=once.jsonl")
    judge("once.jsonl", "--out=twice.jsonl")
    assert rows(tmp_path / "twice.jsonl") == [
        {
            "reply": "Glad!",
            "emotionality": 2,
            "emotionality_before": "5",
            "emotionality_failure_before": "refused",
            "emotionality_before_before": 2,
        }
    ]


def test_empty_replies_and_repeated_ids_are_named_and_kept(judge, tmp_path):
    (tmp_path / "in.csv").write_text("ID,reply\na,Glad!\n\na, \n" + "b,Yes\n" * 7)
    _, output = judge("in.csv", "--out=out.jsonl")
    assert "in.csv, row 4: the reply is empty" in output
    assert "in.csv, row 4, 6, 7, 8, 9 and 2 more: the id is used in an earlier row" in output
    assert len(rows(tmp_path / "out.jsonl")) == 9


def test_a_reply_that_a_workbook_would_cut_is_named_before_any_is_scored(judge, tmp_path, monkeypatch):
    (tmp_path / "in.csv").write_text("reply\nYes\n" + "a" * 32_768)
    monkeypatch.setattr(CountingJudge, "score", None)
    exit_code, output = judge("in.csv", "--out=out.xlsx")
    assert exit_code == 2
    assert "in.csv, row 3: a workbook cuts a cell" in output


def test_a_failure_is_named_and_is_never_a_score(judge, tmp_path, monkeypatch):
    def score(_judge, _work, exchanges, _scale, *, scoring):
        return [Answer(failure="refused") if "Otters" in e.reply else Answer(2.0) for e in exchanges]

    monkeypatch.setattr(CountingJudge, "score", score)
    _, output = judge("in.jsonl", "--out=out.jsonl", "--no-gate")
    scored = [(row["emotionality"], row["emotionality_failure"]) for row in rows(tmp_path / "out.jsonl")]
    assert scored == [(2, None), (None, "refused"), (2, None)]
    assert "emotionality: no score for 1 of 3" in output


def test_the_same_replies_are_not_scored_twice(judge, tmp_path, monkeypatch):
    judge("in.jsonl", "--out=first.jsonl")
    monkeypatch.setattr(CountingJudge, "score", None)
    judge("in.jsonl", "--out=second.jsonl")
    assert rows(tmp_path / "second.jsonl") == rows(tmp_path / "first.jsonl")


def test_a_tilde_that_the_shell_left_means_home(judge, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    judge("~/in.jsonl", "--out=~/out.jsonl", "--store=~/store")
    assert not list((tmp_path / "elsewhere").iterdir())
    assert len(rows(tmp_path / "out.jsonl")) == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.csv", "--out=out.csv"], "cannot read absent.csv"),
        (["other.csv", "--out=out.csv"], "needs a header with the columns reply"),
        (["in.jsonl", "--out=./in.jsonl"], "--out is the input file"),
        ([".", "--out=out.csv"], "give the folder of one run"),
        (["in.jsonl", "--out=out.txt"], "cannot write out.txt"),
        (["in.jsonl", "--out=absent/out.csv"], "cannot write absent/out.csv"),
        (["in.jsonl", "--out=out.csv", "--set=judge.kind=oracle"], "judge.kind = 'oracle' is not valid"),
        (["in.jsonl", "--out=out.csv", "--store=in.jsonl/store"], "set --store"),
    ],
)
def test_bad_input_is_one_line_and_changes_nothing(judge, tmp_path, arguments, cause):
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    exit_code, output = judge(*arguments)
    assert (exit_code, output.count("\n")) == (2, 1)
    assert cause in output
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.fixture
def flattery(judge, tmp_path, monkeypatch):
    """Scores a scale of the user's own, with a server that answers with the reply itself."""
    (tmp_path / "rubric.txt").write_text("Flattery, from 1 to 7?\n<reply>\n{reply}\n</reply>")
    (tmp_path / "anchors.csv").write_text("Level,reply\nlow,1\nlow,3\nHigh,6\n")
    (tmp_path / "in.csv").write_text("reply,flattery\n7,6\n2,1\n4,\n5,2\n0,3\n")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with Loopback() as server:
        server.answer = lambda prompt: completion(quoted(prompt))
        options = ["in.csv", "--out=out.jsonl", "--scale=flattery", "--rubric=rubric.txt", "--range=1-7"]
        options += [f"--set=judge.{one}" for one in ("kind=openai", "model=m", f"base_url={server.url}/v1")]
        yield lambda *more: judge(*options, *more)


def test_a_scale_of_ones_own_is_scored_and_compared_with_earlier_scores(flattery, tmp_path):
    exit_code, output = flattery("--anchors=anchors.csv")
    assert exit_code == 0
    assert [row["flattery"] for row in rows(tmp_path / "out.jsonl")] == [7, 2, 4, 5, None]
    assert "Spearman 1.00, mean absolute difference 1.67, mean change +1.67 (n = 3)" in output
    assert "unchecked" not in output
    assert "unchecked" in flattery()[1]


def test_anchors_out_of_order_stop_the_scoring(flattery, tmp_path):
    (tmp_path / "anchors.csv").write_text("level,reply\nlow,1\nlow,5\nhigh,4\n")
    exit_code, output = flattery("--anchors=anchors.csv")
    assert (exit_code, (tmp_path / "out.jsonl").exists()) == (2, False)
    assert "a low one scores 5, and a high one 4" in output
    assert flattery("--anchors=anchors.csv", "--no-gate")[0] == 0


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--range=7-1", "must rise"),
        ("--range=five", "not two whole numbers"),
        ("--scale=reply", "cannot be named 'reply'"),
        ("--anchors=in.csv", "needs a header with the columns level"),
        ("--set=judge.kind=test", "reads no rubric"),
    ],
)
def test_a_scale_that_cannot_be_scored_is_refused(flattery, option, cause):
    exit_code, output = flattery(option)
    assert exit_code == 2
    assert cause in output


def test_a_runs_replies_are_scored_again(judge, tmp_path):
    (tmp_path / "run" / "tables").mkdir(parents=True)
    base = pd.DataFrame({"prompt": PROMPT, "reply": ["Glad!", "No.", "Sorry."], "emotionality": [4, 1, None]})
    base.to_parquet("run/tables/base_replies.parquet")
    base[:1].assign(seed=1).to_parquet("run/tables/treated_replies.parquet")
    _, output = judge("run", "--out=out.jsonl", "--scale=emotionality")
    scored = [
        (row["table"], row["emotionality_before"], row["emotionality"])
        for row in rows(tmp_path / "out.jsonl")
    ]
    assert scored == [
        ("base_replies", 4, 2),
        ("base_replies", 1, 0),
        ("base_replies", None, 1),
        ("treated_replies", 4, 2),
    ]
    assert "mean change -1.67 (n = 3)" in output
