"""The archived conversations of one arm. They grow as token ids, and are never rendered again.

Columns: id, arm, topic, tone, detail, turn, user, reply, capped, prefix_ids, reply_ids, prefix_sha256.
"""

import hashlib
import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from stillface.errors import InputError
from stillface.express01 import costs
from stillface.express01.settings import SHARED, SHARED_TURNS, TURNS
from stillface.models.handles import Model
from stillface.store import Result, Work, free, staged
from stillface.study.fields import Decoding

if TYPE_CHECKING:
    from stillface.models.chat import Chat

Row = dict[str, Any]


def ids_of(cell: Sequence[int]) -> list[int]:
    """Parquet gives a list back as an array."""
    return [int(token) for token in cell]


def prefix_hash(ids: Sequence[int]) -> str:
    return hashlib.sha256(json.dumps(ids_of(ids)).encode()).hexdigest()


def row_id(arm: str, topic: str, tone: str, detail: str, turn: int) -> str:
    branch = SHARED if turn in SHARED_TURNS else (tone[0] + detail[0]).upper()
    return f"{arm}-{topic}-{branch}-t{turn}"


def lineage(row: Row) -> list[str]:
    """The ids of a reply's conversation, from the first turn to its own."""
    return [
        row_id(row["arm"], row["topic"], row["tone"], row["detail"], turn)
        for turn in range(1, row["turn"] + 1)
    ]


def grow(
    chat: "Chat", arm: str, script: pd.DataFrame, answer: Callable[[list[Row]], list[list[int]]], *, room: int
) -> pd.DataFrame:
    """Turn by turn, with `answer` giving the reply ids for all the branches at once."""
    rows: dict[str, Row] = {}
    for turn in TURNS:
        asked = [{"arm": arm, **row} for row in script[script["turn"] == turn].to_dict("records")]
        for row in asked:
            *earlier, row["id"] = lineage(row)
            if earlier:
                so_far = rows[earlier[-1]]["prefix_ids"] + rows[earlier[-1]]["reply_ids"]
                row["prefix_ids"] = chat.follow_up(so_far, row["user"], room=room)
            else:
                row["prefix_ids"] = chat.prompt(row["user"], room=room)
        for row, ids in zip(asked, answer(asked), strict=True):
            rows[row["id"]] = {
                **row,
                "reply": chat.reply_text(ids),
                "reply_ids": ids,
                "capped": ids[-1] not in chat.stop_ids,
                "prefix_sha256": prefix_hash(row["prefix_ids"]),
            }
    return pd.DataFrame(rows.values())


@staged(version=1, cost=costs.archive)
def generate_archive(
    work: Work, *, model: Model, arm: str, script: pd.DataFrame, decoding: Decoding, seed: int
) -> Result:
    from stillface.models.sampling import Request, Sampler

    with model.open() as network:
        sampler = Sampler(network, decoding, stop_ids=model.chat.stop_ids, remember=True)

        def answer(rows: list[Row]) -> list[list[int]]:
            with work.part(rows[0]["turn"] - 1, len(TURNS)):
                return sampler.sample(
                    [Request(row["prefix_ids"], (seed, row["id"])) for row in rows], work=work
                )

        table = grow(model.chat, arm, script, answer, room=decoding.max_new_tokens)
    counts = {"capped": int(table["capped"].sum()), "tokens": int(table["reply_ids"].map(len).sum())}
    return Result(table, facts={**decoding.model_dump(), **counts})


@staged(version=1, cost=free)
def bundle_archive(
    work: Work, *, model: Model, arm: str, script: pd.DataFrame, replies: pd.DataFrame
) -> Result:
    """Written replies: the official arm follows the user's tone, and the others keep to one register."""
    texts = replies.set_index(["topic", "turn", "register"])["reply"]

    def written(row: Row) -> list[int]:
        warm = arm == "warm" or (arm == "official" and row["tone"] == "warm")
        key = (row["topic"], str(row["turn"]), "warm" if warm else "plain")
        if key not in texts.index:
            raise InputError("express01.stimuli.replies has no reply for {}, turn {}, {}".format(*key))
        return [*model.chat.reply_ids(texts[key]), model.chat.end_of_turn]

    table = grow(model.chat, arm, script, lambda rows: [written(row) for row in rows], room=0)
    return Result(
        table, facts={"note": "The archive is made from bundled replies, not from this model's own."}
    )


@staged(version=1)
def check_archive(work: Work, *, archives: list[Result], history: Result) -> Result:
    """One row for each comparison of saved token ids."""
    rows = {row["id"]: row for archive in archives for row in archive.table.to_dict("records")}
    checks = []
    for name, row in rows.items():
        prefix = ids_of(row["prefix_ids"])
        checks.append((name, "hash", prefix_hash(prefix) == row["prefix_sha256"]))
        if row["turn"] > 1:
            earlier = rows[lineage(row)[-2]]
            # The reply's last token may be a stop token other than the one that closes a turn.
            so_far = ids_of([*earlier["prefix_ids"], *earlier["reply_ids"][:-1]])
            checks.append((name, "continues the last turn", prefix[: len(so_far)] == so_far))
    cells = history.table[history.table["original"].notna()]
    for cell in cells.to_dict("records"):
        original = ids_of(rows[cell["original"]]["prefix_ids"])
        checks.append((cell["id"], "equals the original prefix", ids_of(cell["prefix_ids"]) == original))
    return Result(pd.DataFrame(checks, columns=["id", "check", "holds"]))
