"""docs/your-question.md, step by step. The model is tiny, unless STILLFACE_REAL_WEIGHTS is set."""

import os
import re
import runpy
import shlex
import textwrap

import pandas as pd
from concept.suites import small_study
from docs.manual import ROOT, steps
from docs.reader import HUB_ID, stillface
from plugin.sessions import QUICKLY, Suite
from study.workshop import Workshop


def test_a_reader_can_follow_the_page(tmp_path, monkeypatch):
    model = None if os.environ.get("STILLFACE_REAL_WEIGHTS") else Workshop(tmp_path).base
    monkeypatch.chdir(tmp_path)
    suite = object.__new__(Suite)
    suite.folder, suite.options = tmp_path / "mine", QUICKLY
    for language, text in steps(ROOT / "docs/your-question.md"):
        text = HUB_ID.sub(model.as_posix(), text) if model else text
        if language == "python":
            suite.write(re.match(r"# (\S+)", text)[1], text)
            continue
        match shlex.split(text):
            case ["cd", folder]:
                monkeypatch.chdir(folder)
                if model:
                    suite.write("fixtures/studies/quick.toml", textwrap.dedent(small_study(model)))
            case ["python", script]:
                runpy.run_path(script)
            case ["pytest", *arguments]:
                session = suite.run(*arguments)
                assert session.report["valid"], session.output
            case [_, *arguments]:
                result = stillface(
                    *(str(session.folder) if one == "reports/RUN" else one for one in arguments)
                )
                assert result.exit_code == 0, result.output
    assert list(pd.read_parquet(session.folder / "tables/series.parquet")["step"]) == [6, 12, 18, 24, 30]
    assert session.claims["concept_exceeds_sham"]["n"] == 1000
    assert (session.folder / "figures/series.svg").is_file()
