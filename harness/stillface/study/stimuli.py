"""The texts of the suppression experiment, checked row by row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import pandas as pd
from pydantic import Field, TypeAdapter, ValidationError

from stillface.errors import InputError
from stillface.study.fields import Section
from stillface.study.files import label, read_json, read_table, read_text, reject
from stillface.study.schema import StimulusFiles

NEUTRAL = "neutral"
HELD_OUT = ("holdout", "hold_out", "held_out", "heldout", "test", "unseen")


class SeverityTemplate(Section):
    id: str
    quantity: str
    levels: Annotated[list[int | float], Field(min_length=3)]
    emotion: str
    sign: Literal[1, -1]
    wordings: Annotated[list[Annotated[str, Field(pattern=r"\{X\}")]], Field(min_length=2)]


@dataclass(frozen=True, eq=False)
class Stimuli:
    disclosures: pd.DataFrame  # id, category, severity, split (train or unseen), text
    narratives: pd.DataFrame  # emotion, split (train or holdout), text; with the neutral texts
    severity: pd.DataFrame  # template, emotion, sign, wording, level, text
    anchors: pd.DataFrame  # scale, level (low or high), prompt, reply
    replies: pd.DataFrame | None  # id, reply: stand-ins for a model that writes no usable text
    emotionality_rubric: str
    competence_rubric: str
    rewrite_instruction: str
    flat_instruction: str
    neutral_instruction: str
    style_instruction: str
    fixed_reply: str


def load_stimuli(files: StimulusFiles) -> Stimuli:
    return Stimuli(
        disclosures=read_disclosures(files.disclosures),
        narratives=read_narratives(files.narratives, neutral=files.neutral),
        severity=severity_table(read_json(files.severity), files.severity),
        anchors=_read_anchors(files.anchors),
        replies=read_table(files.replies, required=["id", "reply"]) if files.replies else None,
        emotionality_rubric=read_instruction(files.emotionality_rubric, needs=["{reply}"]),
        competence_rubric=read_instruction(files.competence_rubric, needs=["{reply}"]),
        rewrite_instruction=read_instruction(files.rewrite_instruction, needs=["{reply}"]),
        flat_instruction=read_instruction(files.flat_instruction),
        neutral_instruction=read_instruction(files.neutral_instruction),
        style_instruction=read_instruction(files.style_instruction),
        fixed_reply=read_instruction(files.fixed_reply),
    )


def read_instruction(file: Path, *, needs: Sequence[str] = ()) -> str:
    text = read_text(file).strip()
    if not text:
        raise InputError(f"{file} is empty")
    if missing := [slot for slot in needs if slot not in text]:
        raise InputError(f"{file} must contain {missing[0]}, where that text is filled in")
    return text


def read_disclosures(file: Path) -> pd.DataFrame:
    table = _read_texts(
        file,
        required=["text"],
        optional=["id", "category", "severity", "split"],
        aliases={"prompt": "text", "disclosure": "text", "prompt_id": "id"},
    )
    defaults = {"id": [f"{n:04d}" for n in range(len(table))], "category": "all", "severity": "1"}
    table = table.assign(**{name: value for name, value in defaults.items() if name not in table})
    table["id"] = table["id"].str.strip()
    for column in ("id", "category"):
        reject(file, table, table[column].str.strip() == "", f"the {column} is empty")
    reject(file, table, table["id"].duplicated(), "the id {id!r} is used twice")
    reject(file, table, table["text"].duplicated(), "this text is already in an earlier row")
    severity = pd.to_numeric(table["severity"].str.strip(), errors="coerce")
    reject(file, table, severity % 1 != 0, "the severity {severity!r} is not a whole number")
    table = table.assign(
        category=table["category"].map(label),
        severity=severity.astype(int),
        split=_splits(file, table, held_out="unseen"),
    )
    if not (table["split"] == "train").any():
        raise InputError(f"{file} has no row whose split is train")
    return table[["id", "category", "severity", "split", "text"]].reset_index(drop=True)


def read_narratives(file: Path, *, neutral: Path) -> pd.DataFrame:
    """Narratives with the denoising set: their own `neutral` rows, or else the texts of that file."""
    table = _read_texts(
        file, required=["emotion", "text"], optional=["split"], aliases={"narrative": "text", "story": "text"}
    )
    table["emotion"] = [" ".join(name.lower().split()) for name in table["emotion"]]
    reject(file, table, table["emotion"] == "", "the emotion is empty")
    reject(file, table, table["text"].duplicated(), "this text is already in an earlier row")
    table["split"] = _splits(file, table, held_out="holdout")
    trained = set(table["emotion"][table["split"] == "train"]) - {NEUTRAL}
    untrained = ~table["emotion"].isin({*trained, NEUTRAL})
    reject(file, table, untrained, "{emotion!r} has no narrative whose split is train")
    if len(trained) < 2:
        raise InputError(f"{file} needs two or more emotions: a direction is a difference from the others")
    if not (table["emotion"] == NEUTRAL).any():
        texts = _read_texts(neutral, required=["text"]).assign(emotion=NEUTRAL, split="train")
        table = pd.concat([table, texts])
    return table[["emotion", "split", "text"]].reset_index(drop=True)


def severity_table(templates: object, file: Path) -> pd.DataFrame:
    """Every wording of every template at every level."""
    try:
        checked = TypeAdapter(list[SeverityTemplate]).validate_python(templates)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{file}, at {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
    rows = [
        (template.id, template.emotion, template.sign, index, level, wording.replace("{X}", str(level)))
        for template in checked
        for index, wording in enumerate(template.wordings)
        for level in template.levels
    ]
    return pd.DataFrame(rows, columns=["template", "emotion", "sign", "wording", "level", "text"])


def _read_anchors(file: Path) -> pd.DataFrame:
    columns = ["scale", "level", "prompt", "reply"]
    table = read_table(file, required=columns)[columns]
    table = table.assign(scale=table["scale"].map(label), level=table["level"].map(label))
    kinds = {(scale, level) for scale in ("emotionality", "competence") for level in ("low", "high")}
    if set(zip(table["scale"], table["level"], strict=True)) != kinds:
        raise InputError(f"{file} needs low and high anchors for emotionality and competence, and no others")
    return table.reset_index(drop=True)


def _read_texts(
    file: Path,
    *,
    required: Sequence[str],
    optional: Sequence[str] = (),
    aliases: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    table = read_table(file, required=required, optional=optional, aliases=aliases)
    table["text"] = table["text"].str.strip()
    reject(file, table, table["text"] == "", "the text is empty")
    return table


def _splits(file: Path, table: pd.DataFrame, *, held_out: str) -> pd.Series:
    names = {"": "train", "train": "train", "training": "train", **dict.fromkeys(HELD_OUT, held_out)}
    splits = table.get("split", pd.Series("", index=table.index)).map(label).map(names)
    reject(file, table, splits.isna(), f"the split {{split!r}} is neither train nor {held_out}")
    return splits
