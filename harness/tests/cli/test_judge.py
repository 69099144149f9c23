"""`stillface judge`."""

import json

import pandas as pd
import pytest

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
    _, output = judge("in.jsonl", "--out=out.jsonl")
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
