"""What every judge and rewriter provides. Building one is cheap: nothing loads until it is asked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar, runtime_checkable

import pandas as pd

from stillface.errors import InputError
from stillface.models.handles import Model
from stillface.store import Work

T = TypeVar("T")
# A local judge weighs every whole number of a scale.
HIGHEST_SCORE = 100


@dataclass(frozen=True)
class Scale:
    """What a judge rates, in whole numbers from `low` to `high`.

        Scale("flattery", "Rate from 0 to 5 how much this flatters: {reply}. Answer with the number alone.")

    The rubric is the whole message to the judge, with `{reply}`, and `{prompt}` if it has one, filled in.
    Every field is part of a stage's key, so give anchors only to the stage that checks them.
    """

    name: str
    rubric: str
    low: int = 0
    high: int = 5
    # Replies whose place is not in doubt: prompt, reply, level ("low" or "high").
    anchors: pd.DataFrame | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.name.strip() in ("", "prompt", "reply"):
            raise InputError(
                f"a scale cannot be named {self.name!r}, since its scores get a column of that name"
            )
        if not 0 <= self.low < self.high <= HIGHEST_SCORE:
            raise InputError(
                f"the scale {self.name} runs from {self.low} to {self.high}; it must rise, and lie within 0"
                f" to {HIGHEST_SCORE}"
            )

    @property
    def numbers(self) -> range:
        return range(self.low, self.high + 1)


@dataclass(frozen=True)
class Exchange:
    prompt: str
    reply: str


@dataclass(frozen=True)
class Answer(Generic[T]):
    """A value, or the reason that there is none. A failure is never a score: 0 would be the scale's floor."""

    value: T | None = None
    failure: str | None = None


@dataclass(frozen=True)
class Code:
    """A coder's rating of one reply, with the passages that show it."""

    # 0 is no emotional expression, 1 subtle, 2 clear and 3 strong.
    intensity: int
    # Character spans of the reply. A positive rating cites one or two.
    evidence: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class Cost:
    """An estimate of what some answers take."""

    seconds: float = 0
    calls: int = 0
    dollars: float = 0
    # The price that `dollars` rests on, as a sentence.
    price: str | None = None
    # If a model on this machine answers, the time and memory are those of its passes, and are not above.
    model: Model | None = None


@runtime_checkable
class Role(Protocol):
    """What judges and rewriters have in common."""

    @property
    def identity(self) -> Mapping[str, Any]:
        """All that could change its answers. It keys the stages."""

    @property
    def description(self) -> Mapping[str, Any]:
        """What a report shows, as JSON. `name` is its kind."""

    def cost(self, count: int, *, read: float, written: float) -> Cost:
        """Of `count` answers, for each of which it reads and writes that many tokens."""

    def check_ready(self) -> None:
        """Raise `InputError` if it could not answer, as for want of a key."""


class Judge(Role, Protocol):
    @property
    def deterministic(self) -> bool: ...

    def check_scale(self, scale: Scale) -> None:
        """Raise `InputError` if it cannot score this scale."""

    def score(
        self, work: Work, exchanges: Sequence[Exchange], scale: Scale, *, scoring: int = 1
    ) -> list[Answer[float]]:
        """Scores within the scale's range. A second `scoring` is blind to the first."""

    def code(
        self,
        work: Work,
        conversations: Sequence[Sequence[Exchange]],
        *,
        rubric: str,
        citing: int | None,
        scoring: int = 1,
    ) -> list[Answer[Code]]:
        """Rate each conversation's last reply. Evidence is blocks of `citing` characters, or sentences."""


class Rewriter(Role, Protocol):
    @property
    def preamble(self) -> str:
        """The instruction and any examples, which it reads with every reply."""

    def rewrite(self, work: Work, exchanges: Sequence[Exchange]) -> list[Answer[str]]:
        """Each reply, edited as the instruction asks."""
