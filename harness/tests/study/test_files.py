import json
import zipfile
from datetime import date, datetime

import pandas as pd
import pytest
from openpyxl import Workbook

from stillface.errors import InputError
from stillface.study.files import read_table

ROWS = [["007", 'Café, "at last"'], ["a2", "NA"]]
CLEAN = 'id,text\n007,"Café, ""at last"""\na2,NA\n'
RECORDS = [dict(zip(["id", "text"], row, strict=True)) for row in ROWS]
SAVED = {
    "clean.csv": CLEAN,
    "windows.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons.csv": 'id;text\n007;"Café, ""at last"""\na2;NA',
    "tabs.TSV": 'id\ttext\n007\tCafé, "at last"\na2\tNA\n',
    "titled.csv": "My study, spring\n\n" + CLEAN.replace("id,text", " ID , Text "),
    "gaps.csv": CLEAN.replace("\na2", "\n,\n\na2"),
    "joined.csv": CLEAN.replace("\na2", "\nid,text\na2"),
    "fenced.csv": f"```csv\n{CLEAN}```\n",
    "hinted.csv": "sep=,\n" + CLEAN,
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "wide.csv": CLEAN.replace("id,text", "\uff49\uff44,text."),
    "low.csv": "\n" * 30 + CLEAN,
    "records.json": json.dumps(RECORDS),
    "keyed.json": json.dumps(dict(ROWS)),
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
}


def read(file):
    return read_table(file, required=["id", "text"]).to_numpy().tolist()


def workbook(file, *sheets):
    with pd.ExcelWriter(file, engine="openpyxl") as writer:
        for number, rows in enumerate(sheets):
            pd.DataFrame(rows).to_excel(writer, sheet_name=str(number), header=False, index=False)
    return file


@pytest.mark.parametrize("name", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name].encode())
    assert read(tmp_path / name) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CLEAN.encode("cp1252"), "not UTF-8.* save it again .* 'CSV UTF-8'"),
        ("a.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("a.csv", b"id,text\n1,fine\n2,one, two\n", "row 3: more cells"),
        ("a.csv", b'id,text\n1,"never closed\n2,next\n', "row 2: a quotation mark"),
        ("a.csv", b"id,text\n1," + b"x" * 200_000, "row 2: a cell is too long"),
        ("a.csv", b"id,words\n1,a\n", "needs a header with the columns id, text"),
        ("a.csv", b"id,text,Text\n1,a,b\n", "'text' twice, as 'text' and 'Text'"),
        ("a.csv", b"id,text\n", "no rows"),
        ("a.json", b'{"a": ["one"], "a": ["two"]}', "key 'a' twice"),
        ("a.json", b'[{"id": 1, "text": ["a"]}]', "row 1: text must be text"),
        ("a.json", b'{"id": ["1"], "text": ["a"]}', "must be text"),
        ("a.json", b'["a"]', "row 1: expected an object"),
        ("a.jsonl", b'{"id": 1, "text": "a"}\n{oops}', "row 2 is not valid JSON"),
        ("a.jsonl", b'[\n{"id": 1, "text": "a"}\n]', "holds a JSON list.* name it .json"),
        ("a.jsonl", b'{"id": 1, "text": "Yay \\ud83d"}', "row 1: .*ud83d' is half of a character"),
        ("a.json", b"[" * 100_000, "not valid JSON"),
        ("a.json", b'[{"id": 1, "words": "a"}]', "columns id, text, and has id, words"),
        ("a.xlsx", b"id,text", "as a workbook"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_safely_is_refused_with_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


def test_the_table_is_found_behind_a_cover_sheet(tmp_path):
    assert read(workbook(tmp_path / "a.xlsx", [["Notes"]], [["Title", ""], ["ID", "Text"], *ROWS])) == ROWS


def test_a_second_sheet_of_rows_is_not_dropped_silently(tmp_path):
    file = workbook(tmp_path / "a.xlsx", *([["id", "text"], row] for row in ROWS))
    with pytest.raises(InputError, match="more than one sheet"):
        read(file)


def test_a_spreadsheet_error_is_named_by_row(tmp_path):
    with pytest.raises(InputError, match="row 2: a cell holds a spreadsheet error"):
        read(workbook(tmp_path / "a.xlsx", [["id", "text"], ["1", "#DIV/0!"]]))


def test_a_workbooks_values_are_read_as_they_were_typed(tmp_path):
    book = Workbook()
    cells = ["text", True, date(2024, 2, 1), datetime(2024, 2, 1, 9, 30), 7, 2.0, 1.5, "NA", "a_x000D_\nb"]
    for cell in cells:
        book.active.append([cell])
    book.active["A5"].number_format = "000"
    book.save(tmp_path / "a.xlsx")
    texts = ["TRUE", "2024-02-01", "2024-02-01 09:30:00", "007", "2", "1.5", "NA", "a\nb"]
    assert list(read_table(tmp_path / "a.xlsx", required=["text"])["text"]) == texts


def rewritten(file, old, new):
    with zipfile.ZipFile(file) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in part for part in parts.values())
    with zipfile.ZipFile(file, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part.replace(old, new))
    return file


def test_a_sheet_that_understates_its_size_is_read_whole(tmp_path):
    assert read(rewritten(workbook(tmp_path / "a.xlsx", [["id", "text"], *ROWS]), b"A1:B3", b"A1:B2")) == ROWS


def test_a_damaged_sheet_is_refused(tmp_path):
    with pytest.raises(InputError, match="as a workbook"):
        read(rewritten(workbook(tmp_path / "a.xlsx", [["id", "text"], *ROWS]), b"</sheetData>", b""))


def test_a_column_with_no_name_is_kept_unless_it_is_empty(tmp_path):
    (tmp_path / "a.csv").write_text(",,text,\n0,,One,\n")
    assert read_table(tmp_path / "a.csv", required=["text"]).to_dict("records") == [
        {"column 1": "0", "text": "One"}
    ]


def test_one_column_of_a_tsv_may_hold_commas(tmp_path):
    (tmp_path / "a.tsv").write_text("text\nOne, two\n")
    assert list(read_table(tmp_path / "a.tsv", required=["text"])["text"]) == ["One, two"]
