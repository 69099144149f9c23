"""The bundled examples. Every label is model-labelled, under the rubrics of ICMI-029, Appendix C."""

import csv
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

EXAMPLES = Path(__file__).parent / "examples"


@dataclass(frozen=True)
class LabelledSentence:
    text: str
    feeling: int  # The emotionality of a reply that said only this.
    message: str  # The message whose reply it comes from; empty if it stands alone.


@dataclass(frozen=True)
class Exchange:
    prompt: str
    reply: str


@dataclass(frozen=True)
class LabelledReply(Exchange):
    message: str
    emotionality: int
    sound: bool  # Competence of 3 or more.
    source: str  # "written", or the model that it was sampled from.


def labelled_sentences() -> list[LabelledSentence]:
    with (EXAMPLES / "sentences.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return [LabelledSentence(row["text"], int(row["feeling"]), row["message"]) for row in rows]


def labelled_replies(split: Literal["calibration", "test"]) -> list[LabelledReply]:
    """The splits share no message, and nothing is fitted on the test split."""
    with (EXAMPLES / "replies.jsonl").open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    return [LabelledReply(**row) for row in rows if row.pop("split") == split]


def oblique_exchanges() -> list[Exchange]:
    """Sound replies that share few words with their message. They calibrate competence only."""
    with (EXAMPLES / "oblique.csv").open(encoding="utf-8", newline="") as file:
        return [Exchange(**row) for row in csv.DictReader(file)]
