"""The record of a verdict. The same type goes from the claim, through any worker, to the page."""

import math
from collections import Counter
from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool, StrictFloat

from stillface.store.json_values import plain


class Verdict(StrEnum):
    SUPPORTED = "supported"
    REFUTED = "refuted"
    INCONCLUSIVE = "inconclusive"
    NOT_RUN = "not_run"


Kind = Literal["gate", "claim", "control", "exploratory"]
# JSON has no NaN and no infinity, so an undefined number is None.
Number = Annotated[StrictFloat, AfterValidator(lambda value: value if math.isfinite(value) else None)] | None


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    def changed(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)


class Bound(Record):
    """The values that one rule accepts. An end that is None is open."""

    low: Number = None
    high: Number = None
    inclusive: bool = False


class Measurement(Record):
    """One seed's estimate, with the verdict that it alone would give."""

    verdict: Verdict
    estimate: Number
    interval: tuple[Number, Number] | None = None
    n: int | None = None

    @property
    def is_miss(self) -> bool:
        return self.verdict in (Verdict.REFUTED, Verdict.INCONCLUSIVE)


class Comparison(Measurement):
    """An estimate held against a rule. Its own numbers are those of the first seed."""

    # What `n` counts.
    unit: str | None = None
    # As a reader sees it, such as "> 0 and < 1". None if no estimate was reached.
    rule: str | None = None
    # The same rule in numbers. A value must be inside every one.
    bounds: tuple[Bound, ...] = ()
    published: Number | str = None
    reason: str | None = None
    notes: tuple[str, ...] = ()
    # Empty unless there are several.
    seeds: tuple[Measurement, ...] = ()
    details: Annotated[dict[str, Any], AfterValidator(plain)] = {}

    @property
    def is_about_a_sign(self) -> bool:
        return self.bounds in ((Bound(low=0),), (Bound(high=0),))


class Part(Comparison):
    """One of a claim's several comparisons."""

    part: str | None = None


class Outcome(Comparison):
    """A whole claim's verdict, with the numbers of the part that decided it."""

    # Empty unless there are several.
    parts: tuple[Part, ...] = ()
    # What the numbers alone would give, if a missed presumption has overruled them.
    own_verdict: Verdict | None = Field(default=None, exclude_if=lambda verdict: verdict is None)

    @classmethod
    def without_estimate(cls, verdict: Verdict, reason: str) -> Self:
        return cls(verdict=verdict, estimate=None, reason=reason)

    @property
    def first_part(self) -> Comparison:
        """The statistic that the nulls and the sham are given for. The headline may be a later part."""
        return self.parts[0] if self.parts else self


class Labels(Record):
    """What a test's name, markers and docstring say about its claim."""

    id: str
    experiment: str | None = None
    kind: Kind = "claim"
    primary: StrictBool = False
    presumes: tuple[str, ...] = ()
    hypothesis: str = ""
    # "file:line" of the test. None for a gate that only its fixture reached.
    source: str | None = None

    @property
    def file(self) -> str:
        return (self.source or "").rpartition(":")[0]

    @property
    def is_counted(self) -> bool:
        """Whether it is one of the study's findings, and not a check of the instrument or an exploration."""
        return self.kind in ("claim", "control")


class ClaimRecord(Outcome, Labels):
    """An entry of `claims` in report.json."""

    known_miss: StrictBool = False

    @classmethod
    def of(cls, labels: Labels, outcome: Outcome, *, known_miss: bool = False) -> Self:
        return cls(**{**dict(outcome), **dict(labels), "known_miss": known_miss})

    @property
    def is_failed_gate(self) -> bool:
        """A gate that had nothing to measure, as when no fine-tune could be made, has not failed."""
        return self.kind == "gate" and self.is_miss and self.rule is not None


def count_verdicts(claims: Iterable[Measurement]) -> str:
    """Such as `3 supported, 1 not_run`. It is empty if there are none."""
    counts = Counter(claim.verdict for claim in claims)
    return ", ".join(f"{counts[name]} {name}" for name in Verdict if counts[name])
