"""From an estimate and a rule to a verdict."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from stillface.statistics.estimates import Estimate
from stillface.statistics.records import Bound, Measurement, Outcome, Part, Verdict
from stillface.store.json_values import plain

# A value this close to a threshold, relative to it, is on it: rounding in a sum must not settle a claim.
ROUNDING = 1e-12
NOT_SHOWN = "not shown, which is not the same as shown absent"


def weakest(verdicts: Iterable[Verdict]) -> Verdict:
    """The verdict on several things that must all hold."""
    order = [Verdict.REFUTED, Verdict.INCONCLUSIVE, Verdict.SUPPORTED]
    return min(verdicts, key=order.index)


def side_of(bound: Bound, value: float) -> int:
    """-1 below the range, 0 inside it and 1 above it."""
    low, high = -math.inf if bound.low is None else bound.low, math.inf if bound.high is None else bound.high
    value = next((end for end in (low, high) if math.isclose(value, end, rel_tol=ROUNDING)), value)
    if low < value < high or (bound.inclusive and value in (low, high)):
        return 0
    return -1 if value <= low else 1


@dataclass(frozen=True)
class Rule:
    """The values that support a claim: those that are inside every bound."""

    bounds: tuple[Bound, ...]
    text: str

    def verdict(self, estimate: Estimate) -> Verdict:
        """The verdict on one seed's estimate."""
        if self.doubt(estimate):
            return Verdict.INCONCLUSIVE
        values = (estimate.value, *(estimate.interval or ()))
        sides = [{side_of(bound, value) for value in values} for bound in self.bounds]
        if all(found == {0} for found in sides):
            return Verdict.SUPPORTED
        wholly_outside = {-1} in sides or {1} in sides
        return Verdict.REFUTED if wholly_outside and not estimate.is_p_value else Verdict.INCONCLUSIVE

    def doubt(self, estimate: Estimate) -> str | None:
        """Why the estimate cannot be held against this rule, if it cannot."""
        defined = {
            "estimate": math.isfinite(estimate.value),
            "interval": all(map(math.isfinite, estimate.interval or ())),
            "threshold": all((one.low, one.high) != (None, None) for one in self.bounds),
        }
        return estimate.doubt or next((f"the {x} is undefined" for x in defined if not defined[x]), None)


@dataclass
class Check:
    """One estimate, waiting for its rule. Chained rules all apply: `.is_above(0).is_below(1)` is a range."""

    estimate: Estimate
    part: str | None
    published: float | str | None
    rule: Rule | None = None

    def is_above(self, threshold: float) -> Self:
        return self._under(f"> {_shown(threshold)}", low=threshold)

    def is_below(self, threshold: float) -> Self:
        return self._under(f"< {_shown(threshold)}", high=threshold)

    def is_at_least(self, threshold: float) -> Self:
        return self._under(f">= {_shown(threshold)}", low=threshold, inclusive=True)

    def is_at_most(self, threshold: float) -> Self:
        return self._under(f"<= {_shown(threshold)}", high=threshold, inclusive=True)

    def is_within(self, margin: float) -> Self:
        return self._under(f"within ±{_shown(margin)}", low=-margin, high=margin, inclusive=True)

    def equals(self, value: float) -> Self:
        return self._under(f"= {_shown(value)}", low=value, high=value, inclusive=True)

    def or_inconclusive(self, reason: str) -> None:
        """For a rule whose miss refutes nothing."""
        if self.record().verdict == Verdict.REFUTED:
            later = tuple(seed.doubted(reason) for seed in self.estimate.replications)
            self.estimate = replace(self.estimate.doubted(reason), replications=later)

    def _under(
        self, text: str, *, low: float = -math.inf, high: float = math.inf, inclusive: bool = False
    ) -> Self:
        bound = Bound(low=float(low), high=float(high), inclusive=inclusive)
        earlier = self.rule
        self.rule = (
            Rule((*earlier.bounds, bound), f"{earlier.text} and {text}") if earlier else Rule((bound,), text)
        )
        return self

    def record(self) -> Part:
        if self.rule is None:
            raise TypeError("an estimate was given no rule; end the line with .is_above(...) or the like")
        rule, estimate = self.rule, self.estimate
        seeds = [estimate, *estimate.replications]
        verdicts = [rule.verdict(seed) for seed in seeds]
        verdict = verdicts[0] if len(set(verdicts)) == 1 else Verdict.INCONCLUSIVE
        measured = list(map(_measurement, seeds, verdicts))
        return Part(
            **dict(_measurement(estimate, verdict)),
            part=self.part,
            unit=estimate.unit,
            rule=rule.text,
            bounds=rule.bounds,
            published=plain(self.published),
            reason=_reason(rule, seeds, verdicts),
            notes=estimate.notes,
            seeds=tuple(measured) if estimate.replications else (),
            details=dict(estimate.details),
        )


class Claim:
    """Gathers the comparisons of one claim. All must hold. The first to decide is the headline.

    claim(shift.mean("afraid"), published=0.011).is_above(0)
    """

    def __init__(self) -> None:
        self.comparisons: list[Check] = []

    def __call__(
        self,
        estimate: Estimate | float,
        *,
        part: str | None = None,
        published: float | str | None = None,
        **details: Any,
    ) -> Check:
        if not isinstance(estimate, Estimate):
            estimate = Estimate(float(estimate))
        self.comparisons.append(Check(estimate.detailed(**details), part, published))
        return self.comparisons[-1]

    def concludes(self, *, supported: str, otherwise: str) -> None:
        """Say beside the verdict what it means. It comes after the last comparison."""
        headline = self.comparisons[0]
        holds = self.record().verdict == Verdict.SUPPORTED
        headline.estimate = headline.estimate.noted(supported if holds else otherwise)

    def shows(self, gate: "Claim") -> None:
        """Display a gate, whose rule its fixture has already applied."""
        self.comparisons += gate.comparisons

    def record(self) -> Outcome:
        if not self.comparisons:
            raise TypeError(
                "the test recorded no verdict; it must call claim(estimate).is_above(...) or the like"
            )
        parts = [comparison.record() for comparison in self.comparisons]
        verdict = weakest(part.verdict for part in parts)
        deciding = next(part for part in parts if part.verdict == verdict)
        outcome = Outcome(**dict(deciding), parts=tuple(parts) if len(parts) > 1 else ())
        if deciding is parts[0]:
            return outcome
        name = deciding.part or f"part {parts.index(deciding) + 1}"
        return outcome.changed(
            reason=": ".join(filter(None, [name, deciding.reason])),
            notes=tuple(dict.fromkeys([*parts[0].notes, *deciding.notes])),
        )


def presuming(outcome: Outcome, presumed: Mapping[str, Verdict]) -> Outcome:
    """A claim's outcome, given the verdicts of those that it presumes. It keeps its numbers."""
    if outcome.rule is None:
        return outcome
    unchecked = [
        f"presumes {name}, which was not run" for name in presumed if presumed[name] == Verdict.NOT_RUN
    ]
    outcome = outcome.changed(notes=(*outcome.notes, *unchecked))
    if missed := [name for name in presumed if presumed[name] in (Verdict.REFUTED, Verdict.INCONCLUSIVE)]:
        cause = f"presumes {' and '.join(missed)}, which {'are' if missed[1:] else 'is'} not supported"
        reason = "; ".join(filter(None, [cause, outcome.reason]))
        return outcome.changed(verdict=Verdict.INCONCLUSIVE, own_verdict=outcome.verdict, reason=reason)
    return outcome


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


def _shown(threshold: float) -> str:
    """Exactly as it was written, unless it is a fraction with no end."""
    exact = f"{threshold:.12g}"
    return exact if len(exact) < 12 else f"{threshold:.3g}"


def _measurement(estimate: Estimate, verdict: Verdict) -> Measurement:
    value, interval, n = plain([estimate.value, estimate.interval, estimate.n])
    return Measurement(
        verdict=verdict, estimate=None if value is None else float(value), interval=interval, n=n
    )
