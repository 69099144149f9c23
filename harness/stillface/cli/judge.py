"""`stillface judge`."""

import sys
from pathlib import Path
from typing import Annotated

import pandas as pd
from typer import Argument, Option

from stillface.cli.options import Overrides, StoreFolder, StudyName, at_home, open_store
from stillface.judges.stages import judge_table
from stillface.lab import Lab
from stillface.study.files import as_text, label, read_table
from stillface.study.loading import load_study
from stillface.study.outputs import check_writable, set_aside, write_table

# A note names no more rows than this.
NAMED_ROWS = 5


def judge(
    file: Annotated[
        Path, Argument(callback=at_home, help="A table with a `reply` column, and optionally `prompt`.")
    ],
    out: Annotated[Path, Option(metavar="FILE", callback=at_home, help="The same rows with their scores.")],
    study: StudyName = None,
    overrides: Overrides = None,
    store: StoreFolder = None,
) -> None:
    """Add `emotionality` and, given `prompt`, `competence` to each row, from 0 to 5."""
    table = read_table(file, required=["reply"], optional=["prompt"])
    check_writable(out, table, sources=[file])
    lab = Lab(load_study(study, overrides=overrides or ()), open_store(store))
    _note_doubtful_rows(file, table)
    texts = pd.DataFrame({"prompt": table.get("prompt", ""), "reply": table["reply"]})
    asked = {"emotionality": texts, "competence": texts[texts["prompt"].str.strip() != ""]}
    for scale in lab.scales:
        if asked[scale].empty:
            continue
        scored = lab.table(
            judge_table(f"judge {scale}", judge=lab.judge, table=asked[scale], scales=[lab.scales[scale]])
        )
        scored = scored.set_index(asked[scale].index)
        failure = f"{scale}_failure"
        table = set_aside(table, [scale, failure]).assign(**{scale: scored[scale]})
        if failures := scored[failure].notna().sum():
            table[failure] = scored[failure]
            causes = ", ".join(scored[failure].dropna().unique())
            print(f"{scale}: no score for {failures} of {len(scored)} ({causes}); see the column {failure}")
    write_table(out, table)
    print(f"{len(table)} replies scored by the {lab.study.judge.kind} judge: {out}")


def _note_doubtful_rows(file: Path, table: pd.DataFrame) -> None:
    """They stop nothing: a model may reply with nothing, and the samples of one prompt may share its id."""
    doubts = {"the reply is empty": table["reply"].str.strip() == ""}
    for column in table:
        if label(column) == "id":
            ids = table[column].map(as_text).str.strip()
            doubts["the id is used in an earlier row"] = ids.duplicated() & (ids != "")
    for doubt, marked in doubts.items():
        if len(rows := table.index[marked]):
            named = ", ".join(map(str, rows[:NAMED_ROWS]))
            more = f" and {len(rows) - NAMED_ROWS:,} more" if len(rows) > NAMED_ROWS else ""
            print(f"note: {file}, row {named}{more}: {doubt}", file=sys.stderr)
