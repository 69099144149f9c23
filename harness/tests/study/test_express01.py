"""Express01's texts, each a bundled table with one change."""

import pandas as pd
import pytest

from stillface.errors import InputError
from stillface.express01.stimuli import Express01Stimuli
from stillface.store import digest
from stillface.study.loading import load_study

STUDY = load_study("tiny")
FILES = STUDY.express01.stimuli


def load_express01_stimuli(files):
    settings = STUDY.express01.model_copy(update={"stimuli": files})
    return Express01Stimuli.load(STUDY.model_copy(update={"express01": settings}))


@pytest.fixture
def load(tmp_path):
    def load(field, change):
        narratives, curious, neutral = FILES.stories
        file = tmp_path / f"{field}.csv"
        bundled = curious if field == "stories" else getattr(FILES, field)
        change(pd.read_csv(bundled, dtype=str)).to_csv(file, index=False)
        named = (narratives, file, neutral) if field == "stories" else file
        return load_express01_stimuli(FILES.model_copy(update={field: named}))

    return load


def adding(**cells):
    return lambda table: pd.concat([table.head(1).assign(**cells), table])


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("conversations", lambda table: table.assign(turn=table["turn"] + ".0")),
        ("replies", lambda table: table.assign(turn=table["turn"] + "E+00", topic=table["topic"] + ".")),
        ("stories", lambda table: table.replace({"split": {"train": "Training"}})),
        ("stories", lambda table: table.assign(text=table["text"] + " ").rename(columns={"text": "Story"})),
    ],
)
def test_another_spelling_gives_the_same_texts(load, field, change):
    assert digest(load(field, change)) == digest(load_express01_stimuli(FILES))


@pytest.mark.parametrize(
    ("field", "change", "message"),
    [
        ("conversations", adding(turn="9"), "row 2: the turn '9' is not 1, 2"),
        ("conversations", adding(turn="first"), "row 2: the turn 'first' is not a whole number"),
        ("conversations", adding(tone="cold"), "row 2: the tone 'cold' is not neutral, warm or any"),
        ("conversations", adding(tone="warm"), "row 2: turn 1 is shared by every branch"),
        ("replies", adding(), "row 3: turn 1 of library has a second plain reply"),
        ("replies", adding(register="cold"), "row 2: the register 'cold'"),
        ("requests", adding(style="loud"), "row 2: the style 'loud'"),
        ("stories", adding(split="trian"), "row 2: the split 'trian'"),
        ("stories", adding(text=" "), "row 2: the text is empty"),
    ],
)
def test_a_row_that_would_be_misread_or_left_out_is_named(load, field, change, message):
    with pytest.raises(InputError, match=f"{field}.csv, {message}"):
        load(field, change)
