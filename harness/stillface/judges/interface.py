"""What every judge and rewriter provides. Building one is cheap: nothing loads until it is asked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, Protocol, TypeVar, get_args

from stillface.store import Work

T = TypeVar("T")
Scale = Literal["emotionality", "competence"]
SCALES: tuple[Scale, ...] = get_args(Scale)


@dataclass(frozen=True)
class Exchange:
    prompt: str
    reply: str


@dataclass(frozen=True)
class Answer(Generic[T]):
    """A value, or the reason that there is none. A failure is never a score: 0 would mean perfectly flat."""

    value: T | None = None
    failure: str | None = None


@dataclass(frozen=True)
class Code:
    """Express01's rating of one reply."""

    # 0 is no emotional expression, 1 subtle, 2 clear and 3 strong.
    intensity: int
    # Character spans of the reply. A positive rating cites one or two.
    evidence: tuple[tuple[int, int], ...] = ()


class Judge(Protocol):
    @property
    def identity(self) -> Mapping[str, Any]:
        """All that could change its answers. It keys the stages and is shown in the report."""

    @property
    def deterministic(self) -> bool: ...

    def score(
        self, work: Work, exchanges: Sequence[Exchange], scale: Scale, *, scoring: int = 1
    ) -> list[Answer[float]]:
        """Scores from 0 to 5. A second `scoring` is blind to the first."""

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


class Rewriter(Protocol):
    @property
    def identity(self) -> Mapping[str, Any]: ...

    def rewrite(self, work: Work, exchanges: Sequence[Exchange]) -> list[Answer[str]]:
        """Each reply with its feeling taken out, and as little else changed as can be."""
