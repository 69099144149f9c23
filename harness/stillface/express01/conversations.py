"""A user's own conversations, each up to the user's message whose reply is to be predicted."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from stillface.errors import InputError
from stillface.express01.readouts import LABELS
from stillface.models.handles import Model
from stillface.store import Result, Work, staged
from stillface.study.files import JSON_SUFFIXES, label, read_records, read_table, reject

ROLES = {"system": "system", "user": "user", "human": "user", "assistant": "assistant"}


@dataclass(frozen=True)
class Conversation:
    id: str
    system: str | None
    # User, assistant, user and so on, ending with the user.
    turns: tuple[str, ...]


def read_conversations(file: Path) -> list[Conversation]:
    """From JSON rows with `messages`, a table of messages (id, role, content), or one of single prompts."""
    table = _messages(file)
    table["role"] = table["role"].map(lambda role: ROLES.get(label(role), role))
    reject(file, table, ~table["role"].isin(ROLES), "the role {role!r} is not system, user or assistant")
    reject(file, table, table["content"].str.strip() == "", "the message is empty")
    reject(file, table, table["id"].str.strip() == "", "the id is empty")
    conversations = []
    for name, rows in table.groupby("id", sort=False):
        system = rows["content"].iloc[0] if rows["role"].iloc[0] == "system" else None
        rows = rows if system is None else rows.iloc[1:]
        if rows.empty or any(role != ("user", "assistant")[i % 2] for i, role in enumerate(rows["role"])):
            raise InputError(
                f"{file}: conversation {name} must go user, assistant, user and so on, under its own id"
            )
        # A closing reply is what is being predicted, so it is not read.
        turns = tuple(rows["content"].str.strip())
        conversations.append(Conversation(str(name), system, turns[: len(turns) - 1 + len(turns) % 2]))
    return conversations


def _messages(file: Path) -> pd.DataFrame:
    if file.suffix.lower() in JSON_SUFFIXES and "messages" in (records := read_records(file)):
        return _unnested(file, records)
    aliases = {"prompt": "content", "text": "content", "message": "content", "conversation": "id"}
    table = read_table(file, required=["content"], optional=["id", "role"], aliases=aliases)
    if "role" not in table:
        table = table.assign(role="user", id=table.get("id", table.index.astype(str)))
        reject(file, table, table["id"].duplicated(), "the id {id!r} is used twice")
    return table if "id" in table else table.assign(id="1")


def _unnested(file: Path, records: pd.DataFrame) -> pd.DataFrame:
    def well_formed(messages: object) -> bool:
        return (
            isinstance(messages, list)
            and bool(messages)
            and all(
                isinstance(m, dict) and all(isinstance(m.get(key), str) for key in ("role", "content"))
                for m in messages
            )
        )

    reject(
        file,
        records,
        ~records["messages"].map(well_formed),
        "messages must be a list of role and content texts",
    )
    numbers = records.index.to_series()
    records["id"] = records.get("id", numbers).fillna(numbers).map(str)
    reject(file, records, records["id"].duplicated(), "the id {id!r} is used twice")
    rows = records.explode("messages")
    columns = {key: [message[key] for message in rows["messages"]] for key in ("role", "content")}
    return rows[["id"]].assign(**columns)


@staged(version=1)
def encode_conversations(work: Work, *, model: Model, arm: str, conversations: list[Conversation]) -> Result:
    """As rows like the archive's. A conversation's own system prompt takes the place of the arm's."""
    prefixes = []
    for conversation in conversations:
        chat = (model.instructed(conversation.system) if conversation.system else model).chat
        first, *later = conversation.turns
        try:
            ids = chat.prompt(first)
            for reply, user in zip(later[::2], later[1::2], strict=True):
                ids = chat.follow_up([*ids, *chat.reply_ids(reply), chat.end_of_turn], user)
        except InputError as error:
            raise InputError(f"conversation {conversation.id}: {error}") from None
        prefixes.append(ids)
    table = pd.DataFrame({"id": [each.id for each in conversations], "kind": "archive", "arm": arm}).reindex(
        columns=LABELS
    )
    return Result(table.assign(prefix_ids=prefixes, reply_ids=[[] for _ in prefixes]))
