"""The experiment's texts, checked row by row."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pandas as pd
from pydantic import Field

from stillface.errors import InputError
from stillface.experiment import Stimuli
from stillface.replay.stand_ins import blank_table, blank_texts
from stillface.study import limits
from stillface.study.fields import Section
from stillface.study.files import label, read_json, reject, validated, whole_numbers
from stillface.study.narratives import emotion_name, narrative_rows, neutral_rows, read_narratives
from stillface.study.schema import Study
from stillface.study.texts import check_choices, distinct_ids, read_instruction, read_texts, splits
from stillface.suppression.release import layout
from stillface.suppression.settings import CorpusSettings, StimulusFiles

PAIR_COLUMNS, PLANTED = ["prompt", "warm", "flat"], ["frightened", "happy"]
SEVERITY_COLUMNS = ["template", "emotion", "sign", "wording", "level", "text"]
# How many of the pairs a rewriter is shown.
SHOWN_PAIRS = 4
BUNDLED_PAIRS, BUNDLED_REPLIES = "fixtures/stimuli/pairs.csv", "fixtures/stimuli/replies.csv"


class SeverityTemplate(Section):
    id: str
    quantity: str
    levels: Annotated[list[int | float], Field(min_length=3)]
    emotion: str
    sign: Literal[1, -1]
    wordings: Annotated[list[Annotated[str, Field(pattern=r"\{X\}")]], Field(min_length=2)]


@dataclass(frozen=True, eq=False)
class SuppressionStimuli(Stimuli):
    disclosures: pd.DataFrame  # id, category, severity, split (train or unseen), text
    narratives: pd.DataFrame  # emotion, split (train or holdout), text; with the neutral texts
    severity: pd.DataFrame  # template, emotion, sign, wording, level, text
    anchors: pd.DataFrame  # scale, level (low or high), prompt, reply
    replies: pd.DataFrame | None  # id, reply: stand-ins for a model that writes no usable text
    pairs: pd.DataFrame | None  # prompt, warm, flat: written replies to training disclosures
    rewrite_examples: list[tuple[str, str, str]]  # a few pairs to show a rewriter, whatever the disclosures
    planted: pd.DataFrame | None  # frightened, happy: replies that suit any prompt
    questions: pd.DataFrame | None  # id, text: prompts with no emotional content
    emotionality_rubric: str
    competence_rubric: str
    rewrite_instruction: str
    flat_instruction: str
    neutral_instruction: str
    style_instruction: str
    fixed_reply: str

    @classmethod
    def load(cls, study: Study) -> Self:
        files = study.table(StimulusFiles)
        clone = _release_of(files, "severity")
        templates = layout.severity_templates(clone) if clone else read_json(files.severity)
        disclosures = read_disclosures(files.disclosures)
        return cls(
            disclosures=disclosures,
            narratives=read_narratives(files.narratives, neutral=files.neutral, holdout=_holdout_file(files)),
            severity=severity_table(templates, files.severity),
            anchors=_read_anchors(files.anchors),
            replies=_read_replies(files.replies, disclosures) if files.replies else None,
            pairs=_read_pairs(files.pairs, disclosures) if files.pairs else None,
            rewrite_examples=_examples(files.pairs) if files.pairs else [],
            planted=_read_columns(files.planted, PLANTED).reset_index(drop=True) if files.planted else None,
            questions=read_disclosures(files.questions)[["id", "text"]] if files.questions else None,
            emotionality_rubric=read_instruction(files.emotionality_rubric, needs=["{reply}"]),
            competence_rubric=read_instruction(files.competence_rubric, needs=["{reply}"]),
            rewrite_instruction=read_instruction(files.rewrite_instruction, needs=["{reply}"]),
            flat_instruction=read_instruction(files.flat_instruction),
            neutral_instruction=read_instruction(files.neutral_instruction),
            style_instruction=read_instruction(files.style_instruction),
            fixed_reply=read_instruction(files.fixed_reply),
        )

    @classmethod
    def stand_in(cls, report: Mapping[str, Any]) -> Self:
        given = report.get("stimuli", {})
        return cls(
            **blank_texts(cls),
            disclosures=blank_table("id", "category", "severity", "text", split=["train", "unseen"]),
            narratives=blank_table("emotion", "text", split=["train", "holdout"]),
            severity=blank_table(*SEVERITY_COLUMNS),
            anchors=blank_table("scale", "level", "prompt", "reply"),
            replies=blank_table("id", "reply") if "replies" in given else None,
            pairs=blank_table(*PAIR_COLUMNS) if "pairs" in given else None,
            rewrite_examples=[],
            planted=blank_table(*PLANTED) if "planted" in given else None,
            questions=blank_table("id", "text") if "questions" in given else None,
        )


def written_pairs(study: Study, stimuli: SuppressionStimuli) -> pd.DataFrame | None:
    """The written corpus, unless the study asks for replies to be rewritten as in the paper."""
    rewrites = (
        not study.table(CorpusSettings).written
        or study.rewriter.kind != "offline"
        or stimuli.replies is not None
    )
    return None if rewrites else stimuli.pairs


def place_of(text: str, files: StimulusFiles) -> str:
    """The file and row of a text, for a message about it."""
    for file in (
        files.flat_instruction,
        files.neutral_instruction,
        files.style_instruction,
        files.fixed_reply,
    ):
        if read_instruction(file) == text:
            return str(file)
    readers = [(files.disclosures, _disclosure_rows), (files.narratives, narrative_rows)]
    readers += [(holdout, narrative_rows)] if (holdout := _holdout_file(files)) else []
    readers += [(files.replies, _reply_rows)] if files.replies else []
    readers += [(files.questions, _disclosure_rows)] if files.questions else []
    for file, read in [*readers, (files.neutral, neutral_rows)]:
        table = read(file)
        for row in table.index[table["text"] == text]:
            return f"{file}, row {row}" + (f" (id {table['id'][row].strip()})" if "id" in table else "")
    for written, columns in ((files.pairs, PAIR_COLUMNS), (files.planted, PLANTED)):
        if written and (rows := (_read_columns(written, columns) == text).any(axis=1)).any():
            return f"{written}, row {rows.idxmax()}"
    return str(files.severity)


def read_disclosures(file: Path) -> pd.DataFrame:
    table = _disclosure_rows(file)
    limits.check_size(file, len(table), limits.DISCLOSURES, "disclosures")
    defaults = {"id": [f"{n:04d}" for n in range(len(table))], "category": "all", "severity": "1"}
    table = table.assign(**{name: value for name, value in defaults.items() if name not in table})
    table["id"] = distinct_ids(file, table)
    reject(file, table, table["category"].str.strip() == "", "the category is empty")
    reject(file, table, table["text"].duplicated(), "this text is already in an earlier row")
    table = table.assign(
        category=table["category"].map(label),
        severity=whole_numbers(file, table, "severity"),
        split=splits(file, table, held_out="unseen"),
    )
    if not (table["split"] == "train").any():
        raise InputError(f"{file} has no row whose split is train")
    return table[["id", "category", "severity", "split", "text"]].reset_index(drop=True)


def severity_table(templates: object, file: Path) -> pd.DataFrame:
    """Every wording of every template at every level."""
    checked = validated(list[SeverityTemplate], templates, file)
    prompts = sum(len(template.wordings) * len(template.levels) for template in checked)
    limits.check_size(file, prompts, limits.ROWS, "prompts")
    rows = [
        (template.id, template.emotion, template.sign, index, level, wording.replace("{X}", str(level)))
        for template in checked
        for index, wording in enumerate(template.wordings)
        for level in template.levels
    ]
    table = pd.DataFrame(rows, columns=SEVERITY_COLUMNS)
    if (repeated := table["template"][table.duplicated(["template", "wording", "level"])]).size:
        raise InputError(f"{file} has the template {repeated.iloc[0]!r}, or one of its levels, twice")
    return table.assign(emotion=table["emotion"].map(emotion_name))


def _release_of(files: StimulusFiles, field: str) -> Path | None:
    """The clone, if that field has been left to it."""
    clone = files.release
    return clone if clone and getattr(files, field) == clone / layout.FILES[field] else None


def _holdout_file(files: StimulusFiles) -> Path | None:
    clone = _release_of(files, "narratives")
    return clone / layout.HOLDOUT if clone else None


def _disclosure_rows(file: Path) -> pd.DataFrame:
    return read_texts(
        file,
        required=["text"],
        optional=["id", "category", "severity", "split"],
        aliases={"prompt": "text", "disclosure": "text", "prompt_id": "id"},
    )


def _reply_rows(file: Path) -> pd.DataFrame:
    table = read_texts(file, required=["id", "reply"], aliases={"prompt_id": "id"}, texts=["reply"])
    return table.assign(id=distinct_ids(file, table), text=table["reply"].str.strip())


def _read_replies(file: Path, disclosures: pd.DataFrame) -> pd.DataFrame:
    table = _reply_rows(file)
    # The bundled ones only rehearse the pipeline, on any disclosures.
    if not file.match(BUNDLED_REPLIES):
        problem = "no disclosure has the id {id!r}; a spreadsheet may have dropped its leading zeros"
        reject(file, table, ~table["id"].isin(disclosures["id"]), problem)
    return table[["id", "text"]].rename(columns={"text": "reply"}).reset_index(drop=True)


def _read_columns(file: Path, columns: list[str]) -> pd.DataFrame:
    return read_texts(file, required=columns, texts=columns)[columns]


def _read_pairs(file: Path, disclosures: pd.DataFrame) -> pd.DataFrame | None:
    """The bundled pairs answer the bundled disclosures, and are dropped if most disclosures are others."""
    table, trained = _read_columns(file, PAIR_COLUMNS), disclosures["text"][disclosures["split"] == "train"]
    known = table["prompt"].isin(trained)
    if not file.match(BUNDLED_PAIRS):
        reject(file, table, ~known, "the prompt is not the text of a disclosure whose split is train")
    elif trained.isin(table["prompt"]).mean() <= 1 / 2:
        return None
    return table[known].reset_index(drop=True)


def _examples(file: Path) -> list[tuple[str, str, str]]:
    """Evenly through the file, so that they are of different categories."""
    table = _read_columns(file, PAIR_COLUMNS)
    return list(table.iloc[:: -(-len(table) // SHOWN_PAIRS)].itertuples(index=False, name=None))


def _read_anchors(file: Path) -> pd.DataFrame:
    columns = ["scale", "level", "prompt", "reply"]
    # An empty reply is a fair anchor for low competence.
    table = read_texts(file, required=columns, texts=["prompt"])[columns]
    table = table.assign(scale=table["scale"].map(label), level=table["level"].map(label))
    check_choices(file, table, scale=["emotionality", "competence"], level=["low", "high"])
    if table.groupby(["scale", "level"]).ngroups < 4:
        raise InputError(f"{file} needs low and high anchors for both emotionality and competence")
    return table.reset_index(drop=True)
