"""What the answer may rest on, and the phrases that its parts share.

A claim holds only if it does in every seed, so a miss is worded as what was not shown, and never as its
opposite.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stillface.reports.page.wording import interval, listed, number
from stillface.statistics.records import Bound, ClaimRecord, Comparison, Verdict

# What a sentence takes a claim's rule to say. A suite's owner may have changed the rule since it was written.
Meaning = Callable[[Comparison], bool]
# The loosest level at which a sentence may say that something beat its null.
CONVENTIONAL_LEVEL = 0.05


def rises(claim: Comparison) -> bool:
    return claim.bounds == (Bound(low=0),)


def falls(claim: Comparison) -> bool:
    return claim.bounds == (Bound(high=0),)


def is_significant(claim: Comparison) -> bool:
    return any(bound.high is not None and bound.high <= CONVENTIONAL_LEVEL for bound in claim.bounds)


@dataclass(frozen=True)
class Finding:
    """The answer to one question, in sentences that follow from verdicts."""

    question: str
    # For the opening paragraph, which must be fair by itself. Empty for a side question.
    short: str
    sentences: Sequence[str]
    claims: Sequence[ClaimRecord]
    # A line that the terminal shows too, because other verdicts would mislead without it.
    warning: str = ""


class Evidence:
    """An experiment's claims that ran, and that are still as they were first sealed."""

    def __init__(self, experiment: str, report: Mapping[str, Any], claims: Sequence[ClaimRecord]) -> None:
        changed = altered(report)
        # What the experiment's fixtures recorded beside the verdicts.
        self.statistics = report.get(experiment, {})
        self.claims = {
            claim.id: claim
            for claim in claims
            if claim.verdict != Verdict.NOT_RUN
            and claim.experiment == experiment
            and claim.is_counted
            and claim.id not in changed
        }

    def get(self, name: str, *meanings: Meaning) -> ClaimRecord | None:
        """With `meanings`, only if the claim's rule has one of them, or too little data to reach any."""
        if not (claim := self.claims.get(name)) or not (meanings and claim.rule):
            return claim
        return claim if any(meaning(claim.first_part) for meaning in meanings) else None

    def family(self, name: str, *meanings: Meaning) -> dict[str, ClaimRecord]:
        """A parametrised claim, by its parameter."""
        members = (key for key in self.claims if key.startswith(f"{name}["))
        return {key[len(name) + 1 : -1]: claim for key in members if (claim := self.get(key, *meanings))}


def altered(report: Mapping[str, Any]) -> set[str]:
    """The claims that are not as they were first sealed."""
    seal = report.get("prereg", {})
    return {name for entry in (seal, *seal.get("amendments", ())) for name in entry.get("claims", ())}


def holds(claim: ClaimRecord | None) -> bool:
    return claim is not None and claim.verdict == Verdict.SUPPORTED


def having(verdict: Verdict, claims: Mapping[str, ClaimRecord]) -> list[str]:
    return [name for name, claim in claims.items() if claim.verdict == verdict]


def numbers(claim: ClaimRecord, name: str = "") -> str:
    """A claim's estimate in each seed, after its `name`; or why it has none."""
    if claim.estimate is None:
        return claim.reason or "no estimate"
    signed = claim.is_about_a_sign
    if claim.seeds:
        text = f"{listed(number(seed.estimate, signed=signed) for seed in claim.seeds)}, by seed"
    else:
        text = f"{number(claim.estimate, signed=signed)} {interval(claim.interval, signed=signed)}".strip()
    explains = claim.own_verdict or not claim.seeds
    doubt = claim.reason if claim.verdict == Verdict.INCONCLUSIVE and explains else None
    return f"{name}{text}" + (f"; {doubt}" if doubt else "")


def by_verdict(question: str, claims: Mapping[str, ClaimRecord]) -> Iterator[str]:
    """A question that is asked of several things, and the verdict on each."""
    if parts := [
        f"{verdict} for {listed(names)}" for verdict in Verdict if (names := having(verdict, claims))
    ]:
        text = "; ".join(parts)
        yield f"{question} {text[0].upper()}{text[1:]}."
