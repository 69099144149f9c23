import json
import os

import pandas as pd
import pytest

from stillface import suite
from stillface.errors import InputError
from stillface.express01.conversations import ConversationFile
from stillface.study import limits
from stillface.study.files import read_table
from stillface.study.narratives import read_narratives
from stillface.study.outputs import write_table
from stillface.study.texts import read_instruction
from stillface.suppression.stimuli import read_disclosures

LIMIT = 3


def table(file):
    return read_table(file, required=["text"])


def narratives(file):
    return read_narratives(file, neutral=suite.locate() / "fixtures" / "stimuli" / "neutral.csv")


def rows(count):
    return [{"emotion": f"e{n}", "text": f"t{n}"} for n in range(count)]


def columns(count):
    return [{"text": "t", **{f"c{n}": "x" for n in range(count - 1)}}]


def characters(count):
    return [{"text": "t" * count}]


def message(count):
    return [{"messages": [{"role": "user", "content": "t" * count}]}]


@pytest.mark.parametrize(
    ("limit", "read", "records", "suffix"),
    [
        *(
            (limit, table, records, suffix)
            for limit, records in {"ROWS": rows, "COLUMNS": columns, "TEXT_CHARACTERS": characters}.items()
            for suffix in ("csv", "xlsx", "json", "jsonl")
        ),
        ("TEXT_CHARACTERS", ConversationFile, message, "json"),
        ("DISCLOSURES", read_disclosures, rows, "csv"),
        ("EMOTIONS", narratives, rows, "csv"),
        ("CONVERSATIONS", ConversationFile, rows, "csv"),
    ],
)
def test_a_file_is_read_at_a_limit_and_refused_beyond_it(tmp_path, monkeypatch, limit, read, records, suffix):
    file = tmp_path / f"a.{suffix}"
    monkeypatch.setattr(limits, limit, LIMIT)
    write_table(file, pd.DataFrame(records(LIMIT)))
    read(file)
    write_table(file, pd.DataFrame(records(LIMIT + 1)))
    with pytest.raises(InputError, match=rf"a\.{suffix}.* more than {LIMIT} \w+, which is the limit"):
        read(file)


def test_reading_stops_at_the_limit_of_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ROWS", LIMIT)
    (tmp_path / "a.csv").write_text("text\n" + "t\n" * 100 + '"never reached')
    (tmp_path / "a.jsonl").write_text("{never parsed\n" + (json.dumps("t") + "\n") * 100)
    for file in tmp_path.iterdir():
        with pytest.raises(InputError, match="more than 3 rows"):
            table(file)


def test_a_file_that_is_too_large_is_not_read(tmp_path, monkeypatch):
    (tmp_path / "a.csv").touch()
    os.truncate(tmp_path / "a.csv", limits.FILE_BYTES + 1)
    monkeypatch.delattr("pathlib.Path.read_text")
    with pytest.raises(InputError, match="more than 200,000,000 bytes"):
        table(tmp_path / "a.csv")


def test_a_workbook_is_measured_unpacked(tmp_path, monkeypatch):
    write_table(tmp_path / "a.xlsx", pd.DataFrame(characters(30_000)))
    monkeypatch.setattr(limits, "FILE_BYTES", 2 * (tmp_path / "a.xlsx").stat().st_size)
    with pytest.raises(InputError, match="bytes when unpacked"):
        table(tmp_path / "a.xlsx")


def test_an_instruction_has_the_limit_of_any_text(tmp_path):
    (tmp_path / "a.txt").write_text("t" * (limits.TEXT_CHARACTERS + 1))
    with pytest.raises(InputError, match="more than 100,000 characters"):
        read_instruction(tmp_path / "a.txt")
