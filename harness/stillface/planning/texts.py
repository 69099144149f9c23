"""Lengths in tokens, guessed from characters so that no tokenizer loads."""

from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

CHARACTERS_PER_TOKEN = 4
# A chat template's markers around one turn.
TURN_TOKENS = 12


@dataclass(frozen=True)
class Replies:
    """A number of exchanges, and their mean lengths in tokens."""

    count: int
    prompt: float
    reply: float

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Replies":
        return cls(len(table), mean_tokens(table["prompt"]), mean_tokens(table["reply"]))


def mean_tokens(texts: Iterable[str]) -> float:
    lengths = [tokens_in(text) for text in texts]
    return sum(lengths) / max(1, len(lengths))


def tokens_in(text: str | None) -> float:
    return len(text or "") / CHARACTERS_PER_TOKEN
