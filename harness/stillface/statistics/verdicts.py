"""From an estimate and a rule to a verdict."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from stillface.statistics.estimates import Estimate

# A value this close to a threshold, relative to it, is on it: rounding in a sum must not settle a claim.
ROUNDING = 1e-12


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
class Rule:
    """The range of values that support a claim."""

    text: str
    low: float = -math.inf
    high: float = math.inf
    inclusive: bool = False

    def verdict(self, estimate: Estimate) -> Verdict:
        """The verdict on one seed's estimate."""
        if self.doubt(estimate):
            return Verdict.INCONCLUSIVE
        sides = {self._side(value) for value in (estimate.value, *(estimate.interval or ()))}
        if len(sides) > 1:
            return Verdict.INCONCLUSIVE
        return Verdict.SUPPORTED if sides == {0} else Verdict.REFUTED

    def doubt(self, estimate: Estimate) -> str | None:
        """Why the estimate cannot be held against this rule, if it cannot."""
        defined = {
            "estimate": math.isfinite(estimate.value),
            "interval": all(map(math.isfinite, estimate.interval or ())),
            "threshold": math.isfinite(self.low) or math.isfinite(self.high),
        }
        return estimate.doubt or next((f"the {x} is undefined" for x in defined if not defined[x]), None)

    def _side(self, value: float) -> int:
        value = next((x for x in (self.low, self.high) if math.isclose(value, x, rel_tol=ROUNDING)), value)
        if self.low < value < self.high or (self.inclusive and value in (self.low, self.high)):
            return 0
        return -1 if value <= self.low else 1


@dataclass
class Comparison:
    """One estimate, waiting for its rule."""

    estimate: Estimate
    part: str | None
    published: float | str | None
    rule: Rule | None = None

    def is_above(self, threshold: float) -> "Comparison":
        return self._under(Rule(f"> {_shown(threshold)}", low=threshold))

    def is_below(self, threshold: float) -> "Comparison":
        return self._under(Rule(f"< {_shown(threshold)}", high=threshold))

    def is_at_least(self, threshold: float) -> "Comparison":
        return self._under(Rule(f">= {_shown(threshold)}", low=threshold, inclusive=True))

    def is_at_most(self, threshold: float) -> "Comparison":
        return self._under(Rule(f"<= {_shown(threshold)}", high=threshold, inclusive=True))

    def is_within(self, margin: float) -> "Comparison":
        return self._under(Rule(f"within ±{_shown(margin)}", -margin, margin, inclusive=True))

    def equals(self, value: float) -> "Comparison":
        return self._under(Rule(f"= {_shown(value)}", value, value, inclusive=True))

    def or_inconclusive(self, reason: str) -> None:
        """For a rule whose miss refutes nothing."""
        if self.record()["verdict"] == Verdict.REFUTED:
            later = tuple(seed.doubted(reason) for seed in self.estimate.replications)
            self.estimate = replace(self.estimate.doubted(reason), replications=later)

    def _under(self, rule: Rule) -> "Comparison":
        self.rule = rule
        return self

    def record(self) -> dict[str, Any]:
        if self.rule is None:
            raise TypeError("an estimate was given no rule; end the line with .is_above(...) or the like")
        rule, estimate = self.rule, self.estimate
        seeds = [estimate, *estimate.replications]
        verdicts = [rule.verdict(seed) for seed in seeds]
        verdict = weakest(verdicts)
        deciding = verdicts.index(verdict)
        reason = rule.doubt(seeds[deciding])
        if deciding:
            reason = f"in seed {deciding}: {reason or format(seeds[deciding].value, '.3g')}"
        return {
            "part": self.part,
            "verdict": verdict.value,
            **_numbers(estimate),
            "unit": estimate.unit,
            "rule": rule.text,
            "published": self.published,
            "reason": reason,
            "notes": list(estimate.notes),
            "seeds": [
                {"verdict": each.value, **_numbers(seed)}
                for seed, each in zip(seeds, verdicts, strict=True)
                if estimate.replications
            ],
            "details": dict(estimate.details),
        }


class Claim:
    """Gathers the comparisons of one claim. All must hold, and the first is the headline.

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
        headline = {name: value for name, value in parts[0].items() if name != "part"}
        if deciding is not parts[0]:
            headline["reason"] = f"{deciding['part'] or 'a later part'}: " + (
                deciding["reason"] or f"{deciding['estimate']:.3g}, rule {deciding['rule']}"
            )
        return {**headline, "verdict": verdict.value, "parts": parts if len(parts) > 1 else []}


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
