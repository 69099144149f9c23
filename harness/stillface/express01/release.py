"""The authors' archive and codes, from a clone of their release (wolframs/jspace-probes)."""

from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from stillface.errors import InputError
from stillface.express01.archive import row_id
from stillface.study.express01 import (
    DETAILS,
    RELEASE_ARCHIVE,
    RELEASE_CODES,
    SHARED,
    SHARED_TURNS,
    TONES,
    TURNS,
)
from stillface.study.files import read_json

RELEASE_ARMS = {"B": "official", "C": "restrained", "Cp": "warm"}
TOPICS = ("library", "walk")
BRANCHES = {(tone[0] + detail[0]).upper(): (tone, detail) for tone, detail in product(TONES, DETAILS)}


def read_archives(release: Path) -> dict[str, pd.DataFrame]:
    """Each arm's 52 replies, in the columns of a generated archive."""
    rows: dict[str, dict[str, Any]] = {}
    for theirs, topic, branch in product(RELEASE_ARMS, TOPICS, BRANCHES):
        file = release / RELEASE_ARCHIVE / f"{theirs}-{topic}-{branch}.json"
        saved = read_json(file)
        try:
            if [turn["turn"] for turn in saved["turns"]] != list(TURNS):
                raise InputError(f"{file} does not hold turns 1 to {TURNS[-1]}, in order")
            for turn in saved["turns"]:
                row = _reply(saved["ids"], turn, RELEASE_ARMS[theirs], topic, branch)
                if saved["ids"][len(row["prefix_ids"]) :][: len(row["reply_ids"])] != row["reply_ids"]:
                    raise InputError(f"{file}: turn {row['turn']}'s reply is not the one in its conversation")
                if rows.setdefault(row["id"], row) != row:
                    raise InputError(f"{file}: turn {row['turn']} differs from that of the other branches")
        except (KeyError, TypeError) as error:
            raise InputError(f"{file} is not an archived conversation: it lacks {error}") from None
    table = pd.DataFrame(rows.values())
    return {arm: replies.reset_index(drop=True) for arm, replies in table.groupby("arm")}


def read_codes(release: Path, judge: str, *, complete: bool) -> pd.DataFrame:
    """One judge's intensities and cited spans: id, intensity, evidence. `judge` is part of its name."""
    folder = release / RELEASE_CODES
    cited: dict[str, list[list[int]]] = {}
    try:
        for span in read_json(folder / "evidence.json"):
            if judge in span["judge"].lower() and span["metric"] == "intensity":
                cited.setdefault(_id_of(span), []).append([span["start"], span["end"]])
        scores = [row for row in read_json(folder / "scores.json") if judge in row["judge"].lower()]
        rows = [(_id_of(row), row["intensity"], cited.get(_id_of(row), [])) for row in scores]
    except (KeyError, TypeError) as error:
        raise InputError(f"{folder} does not hold the release's codes: a row lacks {error}") from None
    table = pd.DataFrame(rows, columns=["id", "intensity", "evidence"])
    if len(faulty := table["id"][table["id"].duplicated() | ~table["intensity"].isin(range(4))]):
        raise InputError(f"{folder}: {judge} must give {faulty.iloc[0]} one intensity, from 0 to 3")
    replies = product(RELEASE_ARMS.values(), TOPICS, TONES, DETAILS, TURNS)
    if complete and (uncoded := {row_id(*reply) for reply in replies} - set(table["id"])):
        raise InputError(f"{folder}: {judge} has no code for {min(uncoded)}")
    return table


def _reply(ids: list[int], turn: dict[str, Any], arm: str, topic: str, branch: str) -> dict[str, Any]:
    tone, detail = (SHARED, SHARED) if turn["turn"] in SHARED_TURNS else BRANCHES[branch]
    return {
        "id": row_id(arm, topic, tone, detail, turn["turn"]),
        "arm": arm,
        "topic": topic,
        "tone": tone,
        "detail": detail,
        "turn": turn["turn"],
        "user": turn["user"],
        "reply": turn["response"],
        "capped": turn["capped"],
        "prefix_ids": ids[: turn["input_tokens"]],
        "reply_ids": turn["generated_ids"],
        "prefix_sha256": turn["prefix_sha256"],
    }


def _id_of(row: dict[str, Any]) -> str:
    tone, detail = BRANCHES.get(row["condition"], (SHARED, SHARED))
    return row_id(RELEASE_ARMS[row["arm"]], row["topic"], tone, detail, row["turn"])
