"""`stillface judge`."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import pandas as pd
from typer import Argument, Option

from stillface.cli.options import Overrides, StoreFolder, StudyName, at_home, open_store
from stillface.errors import InputError
from stillface.judges.interface import Scale
from stillface.judges.scales import read_anchors, read_scale
from stillface.judges.stages import judge_anchors, judge_table
from stillface.lab import Lab
from stillface.study.files import as_text, label, read_table
from stillface.study.loading import load_study
from stillface.study.outputs import check_writable, set_aside, write_table

# A note names no more rows than this.
NAMED_ROWS = 5
# In a run's folder, the tables of judged replies.
RUN_TABLES = "tables/*_replies.parquet"


def judge(
    file: Annotated[
        Path,
        Argument(callback=at_home, help="A table with `reply` and optionally `prompt`, or a run's folder."),
    ],
    out: Annotated[Path, Option(metavar="FILE", callback=at_home, help="The same rows with their scores.")],
    name: Annotated[
        str | None, Option("--scale", metavar="NAME", help="Only this scale: the study's, or a new one.")
    ] = None,
    rubric: Annotated[
        Path | None, Option(metavar="FILE", callback=at_home, help="A new scale's text, with a {reply} slot.")
    ] = None,
    span: Annotated[
        str | None, Option("--range", metavar="LOW-HIGH", help="A new scale's range; default: 0-5.")
    ] = None,
    anchors: Annotated[
        Path | None,
        Option(metavar="FILE", callback=at_home, help="The scale's anchors: level, prompt, reply."),
    ] = None,
    gate: Annotated[bool, Option(help="Stop if the judge does not put the anchors in order.")] = True,
    study: StudyName = None,
    overrides: Overrides = None,
    store: StoreFolder = None,
) -> None:
    """Add `emotionality` and, given `prompt`, `competence` to each row, or a scale of your own.

    Where the rows have scores already, it says how far the two judges agree.
    """
    table = _replies_of_run(file) if file.is_dir() else _replies_in(file)
    check_writable(out, table, sources=[file, *filter(None, [rubric, anchors])])
    lab = Lab(load_study(study, overrides=overrides or ()), open_store(store))
    texts = pd.DataFrame({"prompt": table.get("prompt", ""), "reply": table["reply"]})
    # Competence is about what was asked, so it cannot be judged without the prompt.
    rows = {"competence": texts[texts["prompt"].str.strip() != ""]}
    scales = [one for one in _scales(lab, name, rubric, span, anchors) if len(rows.get(one.name, texts))]
    if not scales:
        raise InputError(f"{file} has no prompts, which {name} needs")
    if not file.is_dir():
        _note_doubtful_rows(file, table)
    for scale in scales if gate else ():
        _check_anchors(lab, scale)
    for scale in scales:
        table = _with_scores(lab, table, rows.get(scale.name, texts), replace(scale, anchors=None))
    write_table(out, table)
    print(f"{len(table)} replies scored by the {lab.study.judge.kind} judge: {out}")


def _replies_in(file: Path) -> pd.DataFrame:
    return read_table(file, required=["reply"], optional=["prompt"])


def _replies_of_run(folder: Path) -> pd.DataFrame:
    """One under the other, with a `table` column that says where each came from."""
    if not (files := sorted(folder.glob(RUN_TABLES))):
        raise InputError(f"{folder} has no {RUN_TABLES}; give the folder of one run, or a table")
    tables = [_replies_in(file).assign(table=file.stem).astype(object) for file in files]
    return pd.concat(tables, ignore_index=True)


def _scales(
    lab: Lab, name: str | None, rubric: Path | None, span: str | None, anchors: Path | None
) -> list[Scale]:
    known = {scale.name: scale for scale in lab.anchored_scales}
    if name is None:
        if rubric or span or anchors:
            raise InputError("--rubric, --range and --anchors describe one scale; name it with --scale")
        return list(known.values())
    if rubric is None:
        if span or name not in known:
            raise InputError(f"the study has {' and '.join(known)}; another scale or range needs --rubric")
        return [replace(known[name], anchors=read_anchors(anchors, name)) if anchors else known[name]]
    if lab.study.judge.kind in ("none", "offline", "test"):
        raise InputError(
            f"the {lab.study.judge.kind} judge reads no rubric; set judge.kind to local, openai or claude"
        )
    if not (ends := re.fullmatch(r"(\d{1,9})-(\d{1,9})", span or "0-5")):
        raise InputError(f"--range={span} is not two whole numbers, such as 1-7")
    return [read_scale(name, rubric, low=int(ends[1]), high=int(ends[2]), anchors=anchors)]


def _check_anchors(lab: Lab, scale: Scale) -> None:
    if scale.anchors is None:
        print(f"note: {scale.name} has no --anchors, so the judge is unchecked on it", file=sys.stderr)
        return
    checked = lab.table(judge_anchors(f"{scale.name} anchors", judge=lab.judge, scales=[scale]))
    if not checked["in_order"].all():
        scores = checked.groupby("level")["score"]
        raise InputError(
            f"the judge does not put the anchors of {scale.name} in order: a low one scores"
            f" {scores.max()['low']:g}, and a high one {scores.min()['high']:g}; use another judge or rubric,"
            " or give --no-gate"
        )


def _with_scores(lab: Lab, table: pd.DataFrame, asked: pd.DataFrame, scale: Scale) -> pd.DataFrame:
    name, failure = scale.name, f"{scale.name}_failure"
    scored = lab.table(judge_table(f"judge {name}", judge=lab.judge, table=asked, scales=[scale]))
    scored = scored.set_index(asked.index)
    # A corpus's earlier scores are those of its rewrites, and not of its replies.
    if name in table and "rewrite" not in table:
        from stillface.judges.agreement import agreement

        if found := agreement(table[name], scored[name]):
            print(f"{name}, against the earlier scores: {found}")
    table = set_aside(table, [name, failure]).assign(**{name: scored[name]})
    if failures := scored[failure].notna().sum():
        table[failure] = scored[failure]
        causes = ", ".join(scored[failure].dropna().unique())
        print(f"{name}: no score for {failures} of {len(scored)} ({causes}); see the column {failure}")
    return table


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
