"""The authors' archive and codes, from a clone of their release (wolframs/jspace-probes)."""

from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from stillface.errors import InputError
from stillface.express01.archive import row_id
from stillface.express01.settings import (
    DETAILS,
    RELEASE_ARCHIVE,
    RELEASE_CODES,
    SHARED,
    SHARED_TURNS,
    TONES,
    TURNS,
    Fact,
)
from stillface.study.files import read_json

RELEASE_ARMS = {"B": "official", "C": "restrained", "Cp": "warm"}
LENS_CHECK = "results/triplet-q14b/precision-B-4bit.json"
TOPICS = ("library", "walk")
BRANCHES = {(tone[0] + detail[0]).upper(): (tone, detail) for tone, detail in product(TONES, DETAILS)}
# Each conversation's file, by its arm, topic and branch.
CONVERSATIONS = {
    key: f"{RELEASE_ARCHIVE}/{'-'.join(key)}.json" for key in product(RELEASE_ARMS, TOPICS, BRANCHES)
}


def planned_replies() -> pd.DataFrame:
    """The 156 distinct replies: id, arm, topic, tone, detail, turn."""
    places = product(RELEASE_ARMS.values(), TOPICS, BRANCHES, TURNS)
    return pd.DataFrame([reply_labels(*place) for place in places]).drop_duplicates(ignore_index=True)


def read_two_hop(release: Path) -> Fact | None:
    """The probe with which the authors checked the lens on their arms, if the clone has that record."""
    if not (file := release / LENS_CHECK).is_file():
        return None
    try:
        row = next(row for row in read_json(file)["rows"] if row.get("hidden"))
        return Fact(prompt=row["prompt"], answer=row["hidden"])
    except (KeyError, TypeError, AttributeError, ValueError, StopIteration):
        raise InputError(f"{file} holds no row with a prompt and its hidden step") from None


def read_archives(release: Path) -> dict[str, pd.DataFrame]:
    """Each arm's 52 replies, in the columns of a generated archive."""
    rows: dict[str, dict[str, Any]] = {}
    for (theirs, topic, branch), name in CONVERSATIONS.items():
        saved = read_json(file := release / name)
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
    table = read_scores(release, judge, complete=complete)
    folder = release / RELEASE_CODES
    cited: dict[str, list[list[int]]] = {}
    try:
        for span in read_json(folder / "evidence.json"):
            if judge in span["judge"].lower() and span["metric"] == "intensity":
                cited.setdefault(_id_of(span), []).append([span["start"], span["end"]])
    except (KeyError, TypeError, AttributeError) as error:
        raise _not_codes(folder / "evidence.json", error) from None
    return table.assign(evidence=[cited.get(name, []) for name in table["id"]])


def read_scores(release: Path, judge: str, *, complete: bool) -> pd.DataFrame:
    """The intensities alone: id, intensity."""
    folder = release / RELEASE_CODES
    try:
        scores = [row for row in read_json(folder / "scores.json") if judge in row["judge"].lower()]
        table = pd.DataFrame([(_id_of(row), row["intensity"]) for row in scores], columns=["id", "intensity"])
    except (KeyError, TypeError, AttributeError) as error:
        raise _not_codes(folder / "scores.json", error) from None
    if len(faulty := table["id"][table["id"].duplicated() | ~table["intensity"].isin(range(4))]):
        raise InputError(f"{folder}: {judge} must give {faulty.iloc[0]} one intensity, from 0 to 3")
    if complete and (uncoded := set(planned_replies()["id"]) - set(table["id"])):
        raise InputError(f"{folder}: {judge} has no code for {min(uncoded)}")
    return table


def _not_codes(file: Path, error: Exception) -> InputError:
    return InputError(f"{file} does not hold the release's codes: a row lacks {error}")


def reply_labels(arm: str, topic: str, branch: str, turn: int) -> dict[str, Any]:
    tone, detail = (SHARED, SHARED) if turn in SHARED_TURNS else BRANCHES[branch]
    name = row_id(arm, topic, tone, detail, turn)
    return {"id": name, "arm": arm, "topic": topic, "tone": tone, "detail": detail, "turn": turn}


def _reply(ids: list[int], turn: dict[str, Any], arm: str, topic: str, branch: str) -> dict[str, Any]:
    return {
        **reply_labels(arm, topic, branch, turn["turn"]),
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
