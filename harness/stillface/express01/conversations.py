"""A user's own conversations, each up to the user's message whose reply is to be predicted."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from stillface.errors import InputError
from stillface.express01.readouts import LABELS
from stillface.models.handles import Model
from stillface.store import Result, Work, staged
from stillface.study import limits
from stillface.study.files import (
    RECORD_SUFFIXES,
    as_text,
    check_length,
    label,
    read_records,
    read_table,
    reject,
)
from stillface.study.texts import check_choices, distinct_ids

ALIASES = {"prompt": "content", "text": "content", "message": "content", "conversation": "id"}
ALIASES |= {"system_prompt": "system"}
# OpenAI's and Anthropic's name for the list of messages, and ShareGPT's.
LIST_NAMES = ("messages", "conversations", "conversation")
ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}
TEXT_PARTS = ("text", "input_text", "output_text")


@dataclass(frozen=True)
class Conversation:
    id: str
    system: str | None
    # User, assistant, user and so on, ending with the user.
    turns: tuple[str, ...]


class TooLong(InputError):
    def __init__(self, name: str, cause: InputError) -> None:
        super().__init__(f"conversation {name}: {cause}")
        self.id = name


class ConversationFile:
    """JSON rows with `messages`, a table of messages (id, role, content), or one of single prompts."""

    def __init__(self, file: Path) -> None:
        self.file = file
        messages, typed = _nested(file) or _flat(file)
        limits.check_size(file, messages["id"].nunique(), limits.CONVERSATIONS, "conversations")
        messages["role"] = messages["role"].map(label).replace(ROLES)
        check_choices(file, messages, role=["system", "user", "assistant"])
        messages["content"] = messages["content"].str.strip()
        reject(file, messages, messages["content"] == "", "the message is empty")
        groups = messages.groupby("id", sort=False)
        self.conversations = [self._conversation(str(name), rows) for name, rows in groups]
        # By id, the row on which each begins.
        self.rows = {str(name): rows.index[0] for name, rows in groups}
        # All that was typed besides the id, in one row for each conversation.
        self.cells = _gathered(typed, messages["id"].groupby(level=0, sort=False).first())
        self.cells.index = list(self.rows.values())

    def _conversation(self, name: str, rows: pd.DataFrame) -> Conversation:
        roles, texts = list(rows["role"]), list(rows["content"])
        start = int(roles[0] == "system" and len(roles) > 1)
        for turn, (row, role) in enumerate(zip(rows.index[start:], roles[start:], strict=True)):
            if role != ("user", "assistant")[turn % 2]:
                raise InputError(
                    f"{self.file}, row {row}: conversation {name} must go user, assistant, user and so on,"
                    " under its own id"
                )
        # A closing reply is what is being predicted, so it is not read.
        turns = texts[start : -1 if roles[-1] == "assistant" else None]
        systems = {*texts[:start], *rows["system"].str.strip()} - {""}
        if len(systems) > 1:
            raise InputError(f"{self.file}, row {rows.index[0]}: conversation {name} has two system prompts")
        return Conversation(name, next(iter(systems), None), tuple(turns))


def _flat(file: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The messages (id, role, content, system), and the file's columns other than the id."""
    table = read_table(file, required=["content"], optional=["id", "role", "system"], aliases=ALIASES)
    typed = table.drop(columns="id", errors="ignore").rename(columns=table.attrs["headers"])
    table["system"] = table.get("system", "")
    if "role" not in table:
        ids = distinct_ids(file, table) if "id" in table else table.index.astype(str)
        return table.assign(role="user", id=ids), typed
    table["id"] = table["id"].str.strip() if "id" in table else "1"
    reject(file, table, table["id"] == "", "the id is empty")
    return table, typed


def _nested(file: Path) -> tuple[pd.DataFrame, pd.DataFrame] | None:
    """The same, if each row of the file has a list of messages."""
    if file.suffix.lower() not in RECORD_SUFFIXES:
        return None
    records = read_records(file)
    names = {label(name): name for name in records}
    lists = [
        name for name in LIST_NAMES[1:] if name in names and isinstance(records[names[name]].iloc[0], list)
    ]
    if not (held := "messages" if "messages" in names else next(iter(lists), None)):
        return None
    table = pd.DataFrame({"messages": records[names[held]].map(_spoken)})
    systems = records.get(
        names.get("system") or names.get("system_prompt"), pd.Series("", index=records.index)
    )
    table["system"] = systems.fillna("").map(_text_of)
    reject(file, table, table["system"].isna(), "system must be text")
    reject(file, table, table["messages"].isna(), "messages must be a list of role and content texts")
    numbers = records.index.to_series()
    table["id"] = records.get(names.get("id"), numbers).fillna(numbers).map(as_text)
    table = table.assign(id=distinct_ids(file, table)).explode("messages")
    table["role"], table["content"] = zip(*table["messages"], strict=True)
    check_length(file, table, "content")
    return table, records.drop(columns=names.get("id", []))


def _spoken(messages: object) -> list[tuple[object, ...]] | None:
    """Each message's role and content, if all have both as text."""
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        return None
    keyed = [{label(key): value for key, value in message.items()} for message in messages]
    pairs: list[tuple[object, ...]] = [
        (
            message.get("role") or message.get("from"),
            _text_of(message.get("content", message.get("value"))),
        )
        for message in keyed
    ]
    return pairs if pairs and all(isinstance(part, str) for pair in pairs for part in pair) else None


def _text_of(content: object) -> str | None:
    """A text, or a list of text parts. None if it has any other part, such as an image."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else None
    texts = [
        isinstance(part, dict) and part.get("type") in TEXT_PARTS and part.get("text") for part in content
    ]
    return "\n".join(map(str, texts)) if all(isinstance(text, str) for text in texts) else None


def _gathered(typed: pd.DataFrame, ids: pd.Series) -> pd.DataFrame:
    """A column that changes within a conversation becomes lists, with an item for each message."""
    columns = {}
    for name, cells in typed.astype(object).where(typed.notna(), None).items():
        lists = cells.groupby(ids, sort=False).agg(list)
        steady = all(cell == each[0] for each in lists for cell in each)
        columns[name] = pd.Series([each[0] if steady else each for each in lists], dtype=object)
    return pd.DataFrame(columns)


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
                ids = chat.follow_up([*ids, *chat.reply_ids(reply), *chat.closing], user)
        except InputError as error:
            raise TooLong(conversation.id, error) from None
        prefixes.append(ids)
    table = pd.DataFrame({"id": [each.id for each in conversations], "kind": "archive", "arm": arm}).reindex(
        columns=LABELS
    )
    return Result(table.assign(prefix_ids=prefixes, reply_ids=[[] for _ in prefixes]))
