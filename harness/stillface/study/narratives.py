"""Labelled texts, from which directions are extracted. The label's column is called `emotion`."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from stillface.errors import InputError
from stillface.study import limits
from stillface.study.files import folded, reject
from stillface.study.texts import read_stories, read_texts

NEUTRAL = "neutral"
# A table of readings, or of null draws, may have these columns beside one for each direction.
LABEL_COLUMNS = {
    *("seed", "draw", "layer", "id", "category", "severity", "prompt"),
    *("template", "emotion", "sign", "wording", "level", "text"),
}


def emotion_name(typed: str) -> str:
    """`At_Ease` is `at ease`. An emotion that is named like a label column is told apart from it."""
    name = " ".join(folded(typed).replace("_", " ").split())
    return f"{name} (emotion)" if name in LABEL_COLUMNS else name


def read_narratives(
    file: Path,
    *,
    neutral: Path,
    holdout: Path | None = None,
    splitter: Callable[[pd.DataFrame], pd.DataFrame] | None = None,
) -> pd.DataFrame:
    """Narratives with the denoising set: their own `neutral` rows, or else the texts of that file.

    If no row gives its split, `splitter` chooses them. Without one, all are for training.
    """
    table = narrative_rows(file)
    trained = set(table["emotion"][table["split"] == "train"]) - {NEUTRAL}
    untrained = ~table["emotion"].isin({*trained, NEUTRAL})
    reject(file, table, untrained, "{emotion!r} has no narrative whose split is train")
    if len(trained) < 2:
        raise InputError(f"{file} needs two or more emotions: a direction is a difference from the others")
    limits.check_size(file, len(trained), limits.EMOTIONS, "emotions")
    parts = [table, narrative_rows(holdout).assign(split="holdout")] if holdout else [table]
    if not (table["emotion"] == NEUTRAL).any():
        parts.append(neutral_rows(neutral))
    joined = pd.concat([part[["emotion", "split", "text"]] for part in parts], ignore_index=True)
    return splitter(joined) if splitter and not table["has_split"].any() else joined


def narrative_rows(file: Path) -> pd.DataFrame:
    table = read_stories(file)
    reject(file, table, table["text"].duplicated(), "this text is already in an earlier row")
    return table.assign(emotion=table["emotion"].map(emotion_name))


def neutral_rows(file: Path) -> pd.DataFrame:
    return read_texts(file, required=["text"]).assign(emotion=NEUTRAL, split="train")
