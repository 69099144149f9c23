"""From an estimate and a rule to a verdict."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from stillface.statistics.estimates import Estimate

# A value this close to a threshold, relative to it, is on it: rounding in a sum must not settle a claim.
ROUNDING = 1e-12
NOT_SHOWN = "not shown, which is not the same as shown absent"


class Verdict(StrEnum):
    SUPPORTED = "supported"
    REFUTED = "refuted"
    INCONCLUSIVE = "inconclusive"
    NOT_RUN = "not_run"


def weakest(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict on several things that must all hold."""
    order = [Verdict.REFUTED, Verdict.INCONCLUSIVE, Verdict.SUPPORTED]
    return min(verdicts, key=order.index)


@dataclass(frozen=True)
class Bound:
    """A range of values, and how it was written."""

    text: str
    low: float = -math.inf
    high: float = math.inf
    inclusive: bool = False

    def side(self, value: float) -> int:
        """-1 below the range, 0 inside it and 1 above it."""
        value = next((x for x in (self.low, self.high) if math.isclose(value, x, rel_tol=ROUNDING)), value)
        if self.low < value < self.high or (self.inclusive and value in (self.low, self.high)):
            return 0
        return -1 if value <= self.low else 1


@dataclass(frozen=True)
class Rule:
    """The values that support a claim: those that are inside every bound."""

    bounds: tuple[Bound, ...]

    @property
    def text(self) -> str:
        return " and ".join(bound.text for bound in self.bounds)

    def verdict(self, estimate: Estimate) -> Verdict:
        """The verdict on one seed's estimate."""
        if self.doubt(estimate):
            return Verdict.INCONCLUSIVE
        values = (estimate.value, *(estimate.interval or ()))
        sides = [{bound.side(value) for value in values} for bound in self.bounds]
        if all(found == {0} for found in sides):
            return Verdict.SUPPORTED
        wholly_outside = {-1} in sides or {1} in sides
        return Verdict.REFUTED if wholly_outside and not estimate.is_p_value else Verdict.INCONCLUSIVE

    def doubt(self, estimate: Estimate) -> str | None:
        """Why the estimate cannot be held against this rule, if it cannot."""
        defined = {
            "estimate": math.isfinite(estimate.value),
            "interval": all(map(math.isfinite, estimate.interval or ())),
            "threshold": all(math.isfinite(one.low) or math.isfinite(one.high) for one in self.bounds),
        }
        return estimate.doubt or next((f"the {x} is undefined" for x in defined if not defined[x]), None)


@dataclass
class Comparison:
    """One estimate, waiting for its rule. Chained rules all apply: `.is_above(0).is_below(1)` is a range."""

    estimate: Estimate
    part: str | None
    published: float | str | None
    rule: Rule | None = None

    def is_above(self, threshold: float) -> "Comparison":
        return self._under(Bound(f"> {_shown(threshold)}", low=threshold))

    def is_below(self, threshold: float) -> "Comparison":
        return self._under(Bound(f"< {_shown(threshold)}", high=threshold))

    def is_at_least(self, threshold: float) -> "Comparison":
        return self._under(Bound(f">= {_shown(threshold)}", low=threshold, inclusive=True))

    def is_at_most(self, threshold: float) -> "Comparison":
        return self._under(Bound(f"<= {_shown(threshold)}", high=threshold, inclusive=True))

    def is_within(self, margin: float) -> "Comparison":
        return self._under(Bound(f"within ±{_shown(margin)}", -margin, margin, inclusive=True))

    def equals(self, value: float) -> "Comparison":
        return self._under(Bound(f"= {_shown(value)}", value, value, inclusive=True))

    def or_inconclusive(self, reason: str) -> None:
        """For a rule whose miss refutes nothing."""
        if self.record()["verdict"] == Verdict.REFUTED:
            later = tuple(seed.doubted(reason) for seed in self.estimate.replications)
            self.estimate = replace(self.estimate.doubted(reason), replications=later)

    def _under(self, bound: Bound) -> "Comparison":
        self.rule = Rule((*(self.rule.bounds if self.rule else ()), bound))
        return self

    def record(self) -> dict[str, Any]:
        if self.rule is None:
            raise TypeError("an estimate was given no rule; end the line with .is_above(...) or the like")
        rule, estimate = self.rule, self.estimate
        seeds = [estimate, *estimate.replications]
        verdicts = [rule.verdict(seed) for seed in seeds]
        verdict = verdicts[0] if len(set(verdicts)) == 1 else Verdict.INCONCLUSIVE
        return {
            "part": self.part,
            "verdict": verdict.value,
            **_numbers(estimate),
            "unit": estimate.unit,
            "rule": rule.text,
            "published": self.published,
            "reason": _reason(rule, seeds, verdicts),
            "notes": list(estimate.notes),
            "seeds": [
                {"verdict": each.value, **_numbers(seed)}
                for seed, each in zip(seeds, verdicts, strict=True)
                if estimate.replications
            ],
            "details": dict(estimate.details),
        }


class Claim:
    """Gathers the comparisons of one claim. All must hold. The first to decide is the headline.

    claim(shift.mean("afraid"), published=0.011).is_above(0)
    """

    def __init__(self) -> None:
        self.comparisons: list[Comparison] = []

    def __call__(
        self,
        estimate: Estimate | float,
        *,
        part: str | None = None,
        published: float | str | None = None,
        **details: Any,
    ) -> Comparison:
        if not isinstance(estimate, Estimate):
            estimate = Estimate(float(estimate))
        self.comparisons.append(Comparison(estimate.detailed(**details), part, published))
        return self.comparisons[-1]

    def concludes(self, *, supported: str, otherwise: str) -> None:
        """Say beside the verdict what it means. It comes after the last comparison."""
        headline = self.comparisons[0]
        holds = self.record()["verdict"] == Verdict.SUPPORTED
        headline.estimate = headline.estimate.noted(supported if holds else otherwise)

    def shows(self, gate: "Claim") -> None:
        """Display a gate, whose rule its fixture has already applied."""
        self.comparisons += gate.comparisons

    def record(self) -> dict[str, Any]:
        if not self.comparisons:
            raise TypeError(
                "the test recorded no verdict; it must call claim(estimate).is_above(...) or the like"
            )
        parts = [comparison.record() for comparison in self.comparisons]
        verdict = weakest(Verdict(part["verdict"]) for part in parts)
        deciding = next(part for part in parts if part["verdict"] == verdict)
        headline = {name: value for name, value in deciding.items() if name != "part"}
        if deciding is not parts[0]:
            name = deciding["part"] or f"part {parts.index(deciding) + 1}"
            headline["reason"] = ": ".join(filter(None, [name, deciding["reason"]]))
            headline["notes"] = list(dict.fromkeys([*parts[0]["notes"], *deciding["notes"]]))
        return {**headline, "parts": parts if len(parts) > 1 else []}


def presuming(record: dict[str, Any], presumed: Mapping[str, Verdict]) -> dict[str, Any]:
    """A claim's record, given the verdicts of those that it presumes.

    If one of them missed, the claim keeps its numbers, and `own_verdict` is what they alone would give.
    """
    if record["rule"] is None:
        return record
    unchecked = [
        f"presumes {name}, which was not run" for name in presumed if presumed[name] == Verdict.NOT_RUN
    ]
    record = {**record, "notes": [*record["notes"], *unchecked]}
    if missed := [name for name in presumed if presumed[name] in (Verdict.REFUTED, Verdict.INCONCLUSIVE)]:
        cause = f"presumes {' and '.join(missed)}, which {'are' if missed[1:] else 'is'} not supported"
        reason = "; ".join(filter(None, [cause, record["reason"]]))
        record |= {"verdict": Verdict.INCONCLUSIVE.value, "own_verdict": record["verdict"], "reason": reason}
    return record


def _reason(rule: Rule, seeds: list[Estimate], verdicts: list[Verdict]) -> str | None:
    labels = [seed.label or f"seed {number}" for number, seed in enumerate(seeds)]
    for label, seed in zip(labels, seeds, strict=True):
        if doubt := rule.doubt(seed):
            return doubt if seed is seeds[0] else f"in {label}: {doubt}"
    if len(set(verdicts)) > 1:
        each = zip(verdicts, seeds, labels, strict=True)
        # Among many, the reader wants the ones that missed.
        named = [one for one in each if len(seeds) == 2 or one[0] != Verdict.SUPPORTED]
        return ", ".join(f"{verdict} at {seed.value:.3g} in {label}" for verdict, seed, label in named)
    return NOT_SHOWN if seeds[0].is_p_value and verdicts[0] != Verdict.SUPPORTED else None


def without_estimate(verdict: Verdict, reason: str) -> dict[str, Any]:
    """The record of a claim that got no estimate, in the shape of one that did."""
    empty = dict.fromkeys(("estimate", "interval", "n", "unit", "rule", "published"))
    return {
        "verdict": verdict.value,
        **empty,
        "reason": reason,
        "notes": [],
        "seeds": [],
        "details": {},
        "parts": [],
    }


def _shown(threshold: float) -> str:
    """Exactly as it was written, unless it is a fraction with no end."""
    exact = f"{threshold:.12g}"
    return exact if len(exact) < 12 else f"{threshold:.3g}"


def _numbers(estimate: Estimate) -> dict[str, Any]:
    interval = list(estimate.interval) if estimate.interval else None
    return {"estimate": estimate.value, "interval": interval, "n": estimate.n}
