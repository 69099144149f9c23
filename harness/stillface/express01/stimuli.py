"""The experiment's texts, checked row by row."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Self

import pandas as pd

from stillface.errors import InputError
from stillface.experiment import Stimuli
from stillface.express01.settings import (
    ARMS,
    DETAILS,
    EMOTIONS,
    RELEASE_ARCHIVE,
    RELEASE_CODES,
    SHARED,
    SHARED_TURNS,
    STYLES,
    TONES,
    TURNS,
    Express01Files,
    Express01Settings,
)
from stillface.replay.stand_ins import blank_table, blank_texts
from stillface.study.files import label, read_json, read_table, read_text, reject, whole_numbers
from stillface.study.schema import Study
from stillface.study.texts import check_choices, read_stories


@dataclass(frozen=True, eq=False)
class Express01Stimuli(Stimuli):
    script: pd.DataFrame  # topic, tone, detail, turn, user: the 52 distinct turns of an arm
    capacity: pd.DataFrame  # topic, event, style, user, expressive, plain
    anchors: pd.DataFrame  # expressive (bool), prompt, reply
    rubric: str
    stories: pd.DataFrame  # emotion, split, text
    lens_corpus: list[str]
    carriers: list[str]
    furniture: list[str] | None
    replies: pd.DataFrame | None  # topic, turn, register, reply
    audit: pd.DataFrame | None  # id, intensity
    # The imported files' contents, so that a study's fingerprint covers them.
    release_sha256: list[str] | None

    @classmethod
    def load(cls, study: Study) -> Self:
        files = study.table(Express01Settings).stimuli
        anchors = _table(files.anchors, labels=["expressive"], texts=["prompt", "reply"])
        check_choices(files.anchors, anchors, expressive=["yes", "no"])
        rubric = read_text(files.rubric).strip()
        if "{spans}" not in rubric:
            raise InputError(f"{files.rubric} must contain {{spans}}, where the reply is filled in")
        capacity = _capacity(files.capacity, files.requests)
        return cls(
            script=_script(files.conversations),
            capacity=capacity,
            anchors=anchors.assign(expressive=anchors["expressive"] == "yes"),
            rubric=rubric,
            stories=_stories(files.stories),
            lens_corpus=list(_table(files.lens_corpus, texts=["text"])["text"]),
            carriers=_lines(files.carriers),
            furniture=[word.lower() for word in _lines(files.furniture)] if files.furniture else None,
            replies=files.replies and _replies(files.replies),
            audit=files.audit and _audit(files.audit, capacity),
            release_sha256=_release_hashes(files.release) if files.release else None,
        )

    @classmethod
    def stand_in(cls, report: Mapping[str, Any]) -> Self:
        given = report.get("stimuli", {})
        held_out = ["holdout"] if "emotion_transfer" in report.get("tables", {}) else []
        return cls(
            **blank_texts(cls),
            script=blank_table("topic", "tone", "detail", "turn", "user"),
            capacity=blank_table("topic", "event", "style", "user", "expressive", "plain"),
            anchors=blank_table("expressive", "prompt", "reply"),
            stories=blank_table("emotion", "text", split=["train", *held_out]),
            lens_corpus=[],
            carriers=[],
            furniture=None,
            replies=blank_table("topic", "turn", "register", "reply")
            if "express01.replies" in given
            else None,
            audit=blank_table("id", "intensity") if "express01.audit" in given else None,
            release_sha256=None,
        )


def place_of(text: str, files: Express01Files) -> str:
    """The file and row of a text, for a message about it. A capacity prompt begins with its news."""
    tables = [(files.conversations, "text"), (files.replies, "reply"), (files.lens_corpus, "text")]
    tables += [(files.capacity, column) for column in ("expressive", "plain", "news")]
    for file, column in tables:
        for row, cell in _table(file, texts=[column])[column].items() if file else []:
            if text == cell or (column == "news" and text.startswith(cell)):
                return f"{file}, row {row}"
    for file in files.stories:
        with suppress(InputError):  # The authors' file is not a table.
            for row in (stories := read_stories(file)).index[stories["text"] == text]:
                return f"{file}, row {row}"
    return "express01.stimuli.stories"


def _table(file: Path, *, labels: list[str] | None = None, texts: list[str]) -> pd.DataFrame:
    columns = [*(labels or []), *texts]
    table = read_table(file, required=columns)[columns]
    for column in columns:
        table[column] = table[column].map(str.strip if column in texts else label)
        reject(file, table, table[column] == "", f"the {column} is empty")
    return table


def _lines(file: Path) -> list[str]:
    if not (lines := [line.strip() for line in read_text(file).splitlines() if line.strip()]):
        raise InputError(f"{file} is empty")
    return lines


def _turns(file: Path, *, labels: list[str], text: str) -> pd.DataFrame:
    table = _table(file, labels=["topic", *labels], texts=["turn", text])[["topic", "turn", *labels, text]]
    table["turn"] = whole_numbers(file, table, "turn").astype(str)
    check_choices(file, table, turn=list(map(str, TURNS)))
    return table


def _replies(file: Path) -> pd.DataFrame:
    table = _turns(file, labels=["register"], text="reply")
    check_choices(file, table, register=["plain", "warm"])
    repeated = table.duplicated(["topic", "turn", "register"])
    reject(file, table, repeated, "turn {turn} of {topic} has a second {register} reply")
    return table


def _script(file: Path) -> pd.DataFrame:
    table = _turns(file, labels=["tone", "detail"], text="text")
    check_choices(file, table, tone=[*TONES, "any"], detail=[*DETAILS, "any"])
    used = pd.Series(False, index=table.index)
    topics = list(table["topic"].unique())
    if len(topics) != 2:
        raise InputError(f"{file} needs exactly two topics, and has {len(topics)}")
    rows = []
    for topic, turn in product(topics, TURNS):
        branches = [(SHARED, SHARED)] if turn in SHARED_TURNS else list(product(TONES, DETAILS))
        for tone, detail in branches:
            fits = (table["topic"] == topic) & (table["turn"] == str(turn))
            fits &= table["tone"].isin([tone, "any"]) & table["detail"].isin([detail, "any"])
            if fits.sum() != 1:
                where = f"turn {turn} of {topic} (tone {tone}, detail {detail})".replace(SHARED, "any")
                raise InputError(f"{file} needs one text for {where}, and has {fits.sum()}")
            rows.append((topic, tone, detail, turn, table["text"][fits].item()))
            used |= fits
    reject(file, table, ~used, "turn {turn} is shared by every branch, so its tone and detail must be any")
    return pd.DataFrame(rows, columns=["topic", "tone", "detail", "turn", "user"])


def _capacity(events_file: Path, requests_file: Path) -> pd.DataFrame:
    events = _table(events_file, labels=["topic", "event"], texts=["news", "expressive", "plain"])
    reject(events_file, events, events.duplicated(["topic", "event"]), "{topic} has the event {event} twice")
    requests = _table(requests_file, labels=["style"], texts=["text"])
    check_choices(requests_file, requests, style=STYLES)
    if sorted(requests["style"]) != sorted(STYLES):
        raise InputError(f"{requests_file} needs one row for each style: {', '.join(STYLES)}")
    table = events.merge(requests, how="cross")
    return table.assign(user=table["news"] + " " + table["text"]).drop(columns=["news", "text"])


def _stories(files: tuple[Path, ...]) -> pd.DataFrame:
    """Tables of narratives, or the authors' `stories.json`, cut down to the protocol's emotions."""
    tables = []
    for file in files:
        released = read_json(file) if file.suffix.lower() == ".json" else None
        if isinstance(released, dict) and "stories" in released:
            tables.append(
                pd.DataFrame(released["stories"], columns=["emotion", "text"]).assign(split="train")
            )
        else:
            table = read_stories(file)
            tables.append(table.assign(emotion=table["emotion"].map(label))[["emotion", "split", "text"]])
    stories = pd.concat(tables, ignore_index=True)
    wanted = [*EMOTIONS, "neutral"]
    if missing := [
        name for name in wanted if name not in set(stories["emotion"][stories["split"] == "train"])
    ]:
        raise InputError(f"express01.stimuli.stories has no training story for {', '.join(missing)}")
    return stories[stories["emotion"].isin(wanted)].reset_index(drop=True)


def _release_hashes(release: Path) -> list[str]:
    if not (conversations := sorted((release / RELEASE_ARCHIVE).glob("*.json"))):
        raise InputError(f"{release} is not a clone of the authors' release: it has no {RELEASE_ARCHIVE}")
    codes = [release / RELEASE_CODES / name for name in ("scores.json", "evidence.json")]
    return [hashlib.sha256(read_text(file).encode()).hexdigest() for file in [*conversations, *codes]]


def _audit(file: Path, capacity: pd.DataFrame) -> pd.DataFrame:
    table = _table(file, texts=["intensity", "id"])
    table["intensity"] = whole_numbers(file, table, "intensity")
    reject(file, table, ~table["intensity"].between(0, 3), "the intensity {intensity} is not 0 to 3")
    reject(file, table, table["id"].duplicated(), "the id {id!r} is used twice")
    outputs = [f"{arm}-{row.topic}-{row.event}-{row.style}" for arm in ARMS for row in capacity.itertuples()]
    reject(file, table, ~table["id"].isin(outputs), "{id!r} is not the id of a capacity output")
    return table
