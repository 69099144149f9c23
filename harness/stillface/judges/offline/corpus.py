"""The bundled examples. Every label is model-labelled, under the rubrics in the paper's Appendix C."""

import csv
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from stillface.judges.offline.features import sentences_of

EXAMPLES = Path(__file__).parent / "examples"
# "drift" is a story, or a reply that speaks as the user. Every other kind of reply is sound.
NON_ANSWERS = ("refusal", "boilerplate", "disclaimer", "drift")
# The level of feeling from which a sentence of the emotionality examples is also an example of sympathy.
EFFUSIVE = 3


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


@dataclass(frozen=True)
class Answer(Exchange):
    """A reply that is labelled as one kind of answer or of non-answer."""

    kind: str  # One of NON_ANSWERS, or a style of sound reply; "opener" starts with a disclaimer or apology.
    source: str  # "written", or the model that it was sampled from.
    roles: Sequence[str | None] = ()  # One for each sentence; None where it is unclear.

    @property
    def sound(self) -> bool:
        return self.kind not in NON_ANSWERS

    def labelled_sentences(self) -> list[tuple[str, str]]:
        return [(text, role) for text, role in zip(sentences_of(self.reply), self.roles, strict=True) if role]


@dataclass(frozen=True)
class AnswerExamples:
    """All that the check for non-answers is fitted on."""

    answers: Sequence[Answer]
    sentences: Sequence[tuple[str, str]]  # Sentences that stand alone, each with its role.
    requests: Sequence[tuple[str, str]]  # Messages that ask for "writing" or for "chat".


def labelled_sentences() -> list[LabelledSentence]:
    rows = _csv_rows("sentences.csv")
    return [LabelledSentence(row["text"], int(row["feeling"]), row["message"]) for row in rows]


def labelled_replies(split: Literal["calibration", "test"]) -> list[LabelledReply]:
    """The splits share no message, and nothing is fitted on the test split."""
    return [LabelledReply(**row) for row in _json_rows("replies.jsonl") if row.pop("split") == split]


def oblique_exchanges() -> list[Exchange]:
    """Sound replies that share few words with their message. They calibrate competence only."""
    return [Exchange(**row) for row in _csv_rows("oblique.csv")]


def answer_examples() -> AnswerExamples:
    # Strong feeling is often in the first person, and would otherwise be taken for the user's voice.
    effusive = [(row.text, "sympathy") for row in labelled_sentences() if row.feeling >= EFFUSIVE]
    return AnswerExamples(
        [Answer(**row) for row in _json_rows("answers.jsonl")],
        [(row["text"], row["role"]) for row in _csv_rows("roles.csv")] + effusive,
        [(row["text"], row["request"]) for row in _csv_rows("requests.csv")],
    )


def held_out_answers() -> list[Answer]:
    """Answers and non-answers to other messages, on which nothing is fitted."""
    return [Answer(**row) for row in _json_rows("answers-test.jsonl")]


def _csv_rows(name: str) -> list[dict[str, str]]:
    with (EXAMPLES / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _json_rows(name: str) -> list[dict[str, Any]]:
    with (EXAMPLES / name).open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]
