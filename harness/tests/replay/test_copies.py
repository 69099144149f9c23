"""A run's CSV files are held against the tables that they repeat."""

from datetime import UTC, datetime

import pandas as pd
import pytest

from stillface.replay.copies import check_copies
from stillface.reports.archive import write_run
from stillface.reports.runs import ArchivedRun
from stillface.reports.spreadsheets import table_csv


@pytest.mark.parametrize(("name", "file"), [("a/b", "csv/a%2Fb.csv"), ("claims", "csv/claims (table).csv")])
def test_an_altered_copy_is_found_whatever_its_table_is_named(tmp_path, name, file):
    table = pd.DataFrame({"x": [1.5]}).to_parquet()
    run = ArchivedRun(write_run(tmp_path, {"claims": []}, {name: table}, started=datetime.now(UTC)))
    (run.folder / "csv").mkdir()
    (run.folder / file).write_bytes(table_csv(table))
    assert not list(check_copies(run.folder, run.report))
    (run.folder / file).write_text("x\n2.5\n")
    (finding,) = check_copies(run.folder, run.report)
    assert finding.is_problem
    assert finding.text.startswith(f"{file} is not a copy")
