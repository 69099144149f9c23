import pandas as pd
import pytest

from stillface.errors import InputError
from stillface.lab import Lab
from stillface.planning.preflight import check_study
from stillface.study.loading import load_study

LONG = "a " * 33_000
TINY = load_study("tiny")
EXPRESS01 = TINY.express01.stimuli


@pytest.mark.parametrize(
    ("field", "bundled", "column"),
    [
        ("stimuli.replies", TINY.stimuli.replies, "reply"),
        ("express01.stimuli.conversations", EXPRESS01.conversations, "text"),
        ("express01.stimuli.capacity", EXPRESS01.capacity, "news"),
        ("express01.stimuli.replies", EXPRESS01.replies, "reply"),
        ("express01.stimuli.lens_corpus", EXPRESS01.lens_corpus, "text"),
    ],
)
def test_a_text_beyond_the_context_is_named_by_row(tmp_path, store, field, bundled, column):
    table = pd.read_csv(bundled, dtype=str)
    table.loc[1, column] = LONG
    table.to_csv(tmp_path / "mine.csv", index=False)
    lab = Lab(load_study("tiny", overrides=[f"{field}={tmp_path / 'mine.csv'}"]), store)
    with pytest.raises(InputError, match=r"mine.csv, row 3.* the context has"):
        check_study(lab, experiments=["express01" if field.startswith("express01") else "suppression"])


@pytest.mark.parametrize("field", ["flat_instruction", "style_instruction", "fixed_reply"])
def test_an_instruction_beyond_the_context_is_named(tmp_path, store, field):
    (tmp_path / "mine.txt").write_text(LONG)
    lab = Lab(load_study("tiny", overrides=[f"stimuli.{field}={tmp_path / 'mine.txt'}"]), store)
    with pytest.raises(InputError, match=r"mine.txt: .* the context has"):
        check_study(lab, experiments=["suppression"])
