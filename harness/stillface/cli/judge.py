"""`stillface judge`."""

from pathlib import Path
from typing import Annotated

import pandas as pd
from typer import Argument, Option

from stillface.cli.options import DEFAULT_STORE, Overrides, StoreFolder, StudyName, open_store
from stillface.errors import InputError
from stillface.judges.interface import SCALES
from stillface.judges.stages import judge_table
from stillface.lab import Lab
from stillface.study.files import check_writable, read_table, write_table
from stillface.study.loading import load_study


def judge(
    file: Annotated[Path, Argument(help="A table with a `reply` column, and optionally `prompt`.")],
    out: Annotated[Path, Option(metavar="FILE", help="The same rows with their scores.")],
    study: StudyName = None,
    overrides: Overrides = None,
    store: StoreFolder = DEFAULT_STORE,
) -> None:
    """Add `emotionality` and, given `prompt`, `competence` to each row, from 0 to 5."""
    out = out.expanduser()  # The shell leaves the ~ of --out=~/scored.csv alone.
    table = read_table(file, required=["reply"], optional=["prompt"])
    check_writable(out, source=file)
    lab = Lab(load_study(study, overrides=overrides or ()), open_store(store))
    texts = pd.DataFrame({"prompt": table.get("prompt", ""), "reply": table["reply"]})
    asked = {"emotionality": texts, "competence": texts[texts["prompt"].str.strip() != ""]}
    for scale in SCALES:
        if asked[scale].empty:
            continue
        scored = lab.table(judge_table(f"judge {scale}", judge=lab.judge, table=asked[scale], scales=[scale]))
        scored = scored.set_index(asked[scale].index)
        failure = f"{scale}_failure"
        table = _set_aside(_set_aside(table, scale), failure).assign(**{scale: scored[scale]})
        if failures := scored[failure].notna().sum():
            table[failure] = scored[failure]
            print(f"{scale}: no score for {failures} of {len(scored)}; see the column {failure}")
    try:
        write_table(out, table)
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}; the scores are kept in the store") from None
    print(f"{len(table)} replies scored by the {lab.judge.identity['name']} judge: {out}")


def _set_aside(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """Scores that were already there are often the labels to compare with."""
    kept = column
    while kept in table:
        kept += "_before"
    return table.rename(columns={column: kept})
