"""What a stage will take. Lengths in tokens are guessed from characters, so that no tokenizer loads."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

CHARACTERS_PER_TOKEN = 4
# A chat template's markers around one turn.
TURN_TOKENS = 12


@dataclass(frozen=True)
class Load:
    """Time, peak memory in bytes, and paid calls."""

    seconds: float = 0
    memory: float = 0
    calls: int = 0
    dollars: float = 0

    def __add__(self, other: "Load") -> "Load":
        """One after the other."""
        return Load(
            self.seconds + other.seconds,
            max(self.memory, other.memory),
            self.calls + other.calls,
            self.dollars + other.dollars,
        )


@dataclass(frozen=True)
class Replies:
    """A number of exchanges, and their mean lengths in tokens."""

    count: int
    prompt: float
    reply: float

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Replies":
        return cls(len(table), mean_tokens(table["prompt"]), mean_tokens(table["reply"]))

    @classmethod
    def pooled(cls, parts: Sequence["Replies"]) -> "Replies":
        count = sum(part.count for part in parts)
        prompts, replies = sum(p.count * p.prompt for p in parts), sum(p.count * p.reply for p in parts)
        return cls(count, prompts / max(1, count), replies / max(1, count))


def mean_tokens(texts: Iterable[str]) -> float:
    lengths = [tokens_in(text) for text in texts]
    return sum(lengths) / max(1, len(lengths))


def tokens_in(text: str | None) -> float:
    return len(text or "") / CHARACTERS_PER_TOKEN
