"""CSV that a spreadsheet can open: text stays text, and numbers stay numbers."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from reports.pages import released, table

from stillface.reports.spreadsheets import claims_csv, table_csv

FORMULAS = ["=1+1", "+1", "-2", "@SUM(A1)", "\t=1", "\r=1", "  =1", "\n=1", "＝1"]
HARMLESS = ["a=1", 'say "hi", twice', "one\r=two", "one\n=two", "café’s", "'quoted"]


def rows(data):
    return list(csv.reader(io.StringIO(data.decode(), newline="")))


def of_table(columns):
    return rows(table_csv(pd.DataFrame(columns).to_parquet(index=False)))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_only_text_that_could_start_a_formula_gets_an_apostrophe(dtype):
    written = of_table({"=name": pd.Series([*FORMULAS, *HARMLESS], dtype=dtype)})
    assert [cell for (cell,) in written] == ["'=name", *(f"'{text}" for text in FORMULAS), *HARMLESS]


def test_negative_numbers_are_bare_and_gaps_are_empty():
    frame = pd.DataFrame({"x": [-0.25, np.nan], "n": [-3, 4], "text": [None, "a"], "nothing": None})
    assert table_csv(frame.to_parquet()).decode().splitlines()[1:] == ["-0.25,-3,,", ',4,"a",']


def test_lists_are_json():
    columns = {
        "ids": [[-1, 2], []],
        "gaps": [[1, None], None],
        "words": [["=a"], []],
        "spans": [[[0, 1]], []],
    }
    assert [json.loads(cell) for cell in of_table(columns)[1]] == [cells[0] for cells in columns.values()]


@pytest.mark.parametrize("name", ["treated_directions", "base_readings", "base_replies"])
def test_a_real_table_reads_back_as_pandas_would_have_written_it(name):
    original = table(name)
    ours, plain = (
        pd.read_csv(io.BytesIO(data))
        for data in (table_csv(original.to_parquet()), original.to_csv(index=False).encode())
    )
    pd.testing.assert_frame_equal(ours.replace(r"^'(\s*[-=+@])", r"\1", regex=True), plain, check_exact=True)


def test_claims_keep_their_numbers_whole_and_their_text_inert():
    claims = released()["claims"]
    claims[1] |= {"hypothesis": "=HYPERLINK(1)", "reason": "a\r=b", "rule": "= 1", "published": "+1.5 to +2"}
    header, *cells = rows(claims_csv(claims))
    first, second, *_ = (dict(zip(header, row, strict=True)) for row in cells)
    assert len(cells) == len(claims)
    numbers = [float(first[name]) for name in ("estimate", "low", "high", "published")]
    assert numbers == [claims[0]["estimate"], *claims[0]["interval"], claims[0]["published"]]
    texts = [second[name] for name in ("hypothesis", "reason", "rule", "published")]
    assert texts == ["'=HYPERLINK(1)", "a\r=b", "'= 1", "'+1.5 to +2"]
