import errno
import json
import os

import pandas as pd
import pytest
from openpyxl import load_workbook

from stillface.errors import InputError
from stillface.study.files import read_table
from stillface.study.outputs import write_table

SUFFIXES = [".csv", ".tsv", ".json", ".jsonl", ".xlsx"]
TYPED = ["NA", "007", "1e5", "-1e5", "TRUE", "01/02/2024", 'Café, "at last"', "a\tb\nc", "\x1b[32m{x}"]
FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =1+1", "\uff1d1+1"]


def round_trip(file, texts):
    write_table(file, pd.DataFrame({"text": texts, "other": texts}))
    table = read_table(file, required=["text"])
    assert list(table["other"]) == list(table["text"])
    return list(table["text"])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_text_is_written_as_it_was_typed(tmp_path, suffix):
    assert round_trip(tmp_path / f"out{suffix}", TYPED) == TYPED


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_formula_is_marked_as_text_where_the_format_has_no_types(tmp_path, suffix):
    mark = "'" if suffix in (".csv", ".tsv") else ""
    assert round_trip(tmp_path / f"out{suffix}", FORMULAS) == [mark + text for text in FORMULAS]


def test_a_carriage_return_cannot_start_a_row(tmp_path):
    assert round_trip(tmp_path / "out.csv", ["a\r=1+1"]) == ["a\n=1+1"]


def test_a_workbook_holds_no_formula_and_rounds_no_id(tmp_path):
    cells = ["=1+1", "{=1+1}", "https://example.com", 1234567890123456789, 2.5, {"a": [True]}, None]
    write_table(tmp_path / "out.xlsx", pd.DataFrame({"=header": cells, "n": 1}))
    written = load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [cell.value for cell in written] == [
        "=header", *cells[:3], "1234567890123456789", 2.5, '{"a": [true]}', None,
    ]  # fmt: skip
    assert not any(cell.data_type == "f" or cell.hyperlink for cell in written)


def test_a_nested_value_is_json_in_a_csv(tmp_path):
    write_table(tmp_path / "out.csv", pd.DataFrame({"text": [[{"a": None}]]}))
    assert json.loads(pd.read_csv(tmp_path / "out.csv")["text"][0]) == [{"a": None}]


def test_a_full_disk_leaves_the_earlier_output_whole(tmp_path, monkeypatch):
    def fill_up(file, _content):
        file.write_text("")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "out.csv").write_text("earlier")
    monkeypatch.setattr("pathlib.Path.write_bytes", fill_up)
    with pytest.raises(InputError, match="No space left"):
        write_table(tmp_path / "out.csv", pd.DataFrame({"text": ["new"]}))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
