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
    table = read_table(file, required=["reply"], optional=["prompt"])
    check_writable(out)
    if out.exists() and out.samefile(file):
        raise InputError(f"--out is the input file, {file}; name another")
    lab = Lab(load_study(study, overrides=overrides or ()), open_store(store))
    texts = pd.DataFrame({"prompt": table.get("prompt", ""), "reply": table["reply"]})
    asked = {"emotionality": texts, "competence": texts[texts["prompt"].str.strip() != ""]}
    for scale in SCALES:
        if asked[scale].empty:
            continue
        scored = lab.table(judge_table(f"judge {scale}", judge=lab.judge, table=asked[scale], scales=[scale]))
        scored = scored.set_index(asked[scale].index)
        if scale in table:
            # Scores that were already there are often the labels to compare with.
            kept = f"{scale}_before"
            while kept in table:
                kept += "_before"
            table[kept] = table[scale]
        table[scale] = scored[scale]
        if scored[f"{scale}_failure"].notna().any():
            table[f"{scale}_failure"] = scored[f"{scale}_failure"]
    write_table(out, table)
    print(f"{len(table)} replies scored by the {lab.judge.identity['name']} judge: {out}")
