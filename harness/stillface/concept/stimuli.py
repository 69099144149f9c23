"""The experiment's texts, checked row by row."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from stillface.concept.settings import ConceptFiles, ConceptSettings
from stillface.errors import InputError
from stillface.experiment import Stimuli
from stillface.judges.scales import read_anchors
from stillface.replay.stand_ins import blank_table
from stillface.study import limits
from stillface.study.files import label, reject
from stillface.study.narratives import NEUTRAL, emotion_name
from stillface.study.schema import Study
from stillface.study.texts import distinct_ids, read_instruction, read_texts, splits

# The label of texts that show none of the concepts. No direction is named after it.
NONE = "none"
SAME_AS_NONE = (NONE, NEUTRAL, "other")
POLES = ["positive", "negative"]


@dataclass(frozen=True, eq=False)
class ConceptStimuli(Stimuli):
    prompts: pd.DataFrame  # id, category, prompt
    # Directions come from the first two, or else from the third.
    instructions: pd.DataFrame | None  # concept, positive, negative
    questions: pd.DataFrame | None  # prompt, split
    texts: pd.DataFrame | None  # concept, split, text, and perhaps the prompt that each text answers
    pairs: pd.DataFrame | None  # prompt, reply, and perhaps sham
    rubric: str | None
    anchors: pd.DataFrame | None  # prompt, reply, level

    @classmethod
    def load(cls, study: Study) -> Self:
        settings = study.table(ConceptSettings)
        files, from_replies = settings.stimuli, settings.directions_from == "replies"
        source = _needed(files, "instructions" if from_replies else "texts")
        labelled = _read_instructions(source) if from_replies else _read_labelled(source)
        if settings.name not in (names := sorted(set(labelled["concept"]) - {NONE})):
            raise InputError(
                f"{source} has no row whose concept is {settings.name}, only {', '.join(names)}; write"
                " your own texts there, or change concept.name"
            )
        return cls(
            prompts=_read_prompts(files.prompts),
            instructions=labelled if from_replies else None,
            questions=_read_questions(_needed(files, "questions")) if from_replies else None,
            texts=None if from_replies else labelled,
            pairs=_read_pairs(files.pairs) if files.pairs and not study.treatment.is_given else None,
            rubric=read_instruction(files.rubric, needs=["{reply}"]) if files.rubric else None,
            anchors=read_anchors(_needed(files, "anchors"), settings.name) if files.rubric else None,
        )

    @classmethod
    def stand_in(cls, report: Mapping[str, Any]) -> Self:
        def blank(name: str, *columns: str, **split: Any) -> pd.DataFrame | None:
            return blank_table(*columns, **split) if f"concept.{name}" in report.get("stimuli", {}) else None

        sham = ["sham"] if "sham_readings" in report.get("tables", {}) else []
        return cls(
            prompts=blank_table("id", "category", "prompt"),
            instructions=blank("instructions", "concept", *POLES),
            questions=blank("questions", "prompt", split=["train", "holdout"]),
            texts=blank("texts", "concept", "text", split=["train", "holdout"]),
            pairs=blank("pairs", "prompt", "reply", *sham),
            rubric="{reply}" if "concept.rubric" in report.get("stimuli", {}) else None,
            anchors=blank("anchors", "prompt", "reply", "level"),
        )


def place_of(text: str, files: ConceptFiles) -> str:
    """The file and row of a text, for a message about it."""
    readers = {"prompts": _texts, "questions": _texts, "texts": _labelled_rows, "pairs": _pair_rows}
    for field, read in readers.items():
        if (file := getattr(files, field)) and (rows := (read(file) == text).any(axis=1)).any():
            return f"{file}, row {rows.idxmax()}"
    return "concept.stimuli"


def _needed(files: ConceptFiles, field: str) -> Path:
    if not (file := getattr(files, field)):
        raise InputError(f"this study needs a file of {field}; name it as concept.stimuli.{field}")
    return file


def _texts(file: Path) -> pd.DataFrame:
    aliases = {"text": "prompt", "question": "prompt"}
    table = read_texts(
        file, required=["prompt"], optional=["id", "category", "split"], aliases=aliases, texts=["prompt"]
    )
    limits.check_size(file, len(table), limits.DISCLOSURES, "prompts")
    reject(file, table, table["prompt"].duplicated(), "this prompt is already in an earlier row")
    return table


def _read_prompts(file: Path) -> pd.DataFrame:
    table = _texts(file)
    ids = distinct_ids(file, table) if "id" in table else [f"{row:04d}" for row in range(len(table))]
    categories = table["category"].map(label).replace("", "all") if "category" in table else "all"
    return table.assign(id=ids, category=categories)[["id", "category", "prompt"]].reset_index(drop=True)


def _read_questions(file: Path) -> pd.DataFrame:
    table = _texts(file).assign(concept="")
    return table.assign(split=_splits(file, table))[["prompt", "split"]].reset_index(drop=True)


def _read_instructions(file: Path) -> pd.DataFrame:
    table = read_texts(file, required=["concept", *POLES], texts=["concept", *POLES])
    table["concept"] = table["concept"].map(emotion_name)
    reject(file, table, table["concept"].isin(SAME_AS_NONE), "a concept cannot be called {concept!r}")
    reject(file, table, table["positive"] == table["negative"], "the two instructions are the same")
    reject(file, table, table.duplicated(POLES), "these instructions are already in an earlier row")
    alone = table.groupby("concept")["concept"].transform("size") < 2
    reject(file, table, alone, "{concept!r} needs a second pair of instructions, to test its direction on")
    return table[["concept", *POLES]].reset_index(drop=True)


def _labelled_rows(file: Path) -> pd.DataFrame:
    aliases = {"label": "concept", "reply": "text"}
    return read_texts(
        file,
        required=["concept", "text"],
        optional=["prompt", "split"],
        aliases=aliases,
        texts=["concept", "text"],
    )


def _read_labelled(file: Path) -> pd.DataFrame:
    table = _labelled_rows(file)
    table["concept"] = table["concept"].map(emotion_name).replace(dict.fromkeys(SAME_AS_NONE, NONE))
    columns = ["concept", "split", "text", *(["prompt"] if "prompt" in table else [])]
    reject(file, table, table.duplicated(columns[2:]), "this text is already in an earlier row")
    if "prompt" in table:
        reject(file, table, table["prompt"].str.strip() == "", "the prompt is empty")
    if table["concept"].nunique() < 2:
        raise InputError(
            f"{file} needs texts without the concept too, labelled {NONE}: a direction is a difference"
        )
    return table.assign(split=_splits(file, table))[columns].reset_index(drop=True)


def _splits(file: Path, table: pd.DataFrame) -> pd.Series:
    """As the file gives them. If it gives none, every second prompt, or text of each concept, is held out."""
    if "split" in table and (table["split"].str.strip() != "").any():
        found = splits(file, table, held_out="holdout")
    else:
        # Replies to one prompt stay together.
        places = (
            pd.Series(pd.factorize(table["prompt"])[0], table.index)
            if "prompt" in table
            else table.groupby("concept").cumcount()
        )
        found = (places % 2).map({0: "train", 1: "holdout"})
    for name, own in found.groupby(table["concept"]):
        if (own == "train").sum() < 2 or not (own == "holdout").any():
            whose = f" of {name}" if name else ""
            raise InputError(f"{file} needs two rows{whose} whose split is train, and one that is held out")
    return found


def _pair_rows(file: Path) -> pd.DataFrame:
    return read_texts(file, required=["prompt", "reply"], optional=["sham"], texts=["prompt", "reply"])


def _read_pairs(file: Path) -> pd.DataFrame:
    table = _pair_rows(file)
    if "sham" in table:
        table["sham"] = table["sham"].str.strip()
        reject(file, table, table["sham"] == "", "the sham is empty; fill it in, or drop that column")
    return table.filter(["prompt", "reply", "sham"]).reset_index(drop=True)
