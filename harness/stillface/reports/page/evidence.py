"""What the answer may rest on, and the phrases that its parts share.

A claim holds only if it does in every seed, so a miss is worded as what was not shown, and never as its
opposite.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from stillface.reports.page.wording import Record, interval, listed, number
from stillface.reports.records import first_part
from stillface.statistics.verdicts import Verdict


@dataclass(frozen=True)
class Finding:
    question: str
    # For the opening paragraph, which must be fair by itself. Empty for a side question.
    short: str
    sentences: Sequence[str]
    claims: Sequence[Record]


class Evidence:
    """The claims that ran, and that still mean what the answer's sentences take them to mean."""

    def __init__(self, report: Record) -> None:
        changed = altered(report)
        self.beside = report.get("suppression", {}).get("beside", {})
        self.claims = {
            claim["id"]: claim
            for claim in report["claims"]
            if claim["verdict"] != Verdict.NOT_RUN
            and claim["experiment"]
            and claim["kind"] in ("claim", "control")
            and claim["id"] not in changed
        }

    def get(self, name: str, rule: str | None = None) -> Record | None:
        """With a `rule`, only if the claim has it, or had too little data to reach any."""
        claim = self.claims.get(name)
        return claim if claim and (rule is None or first_part(claim)["rule"] in (rule, None)) else None

    def family(self, name: str, *rules: str) -> dict[str, Record]:
        """A parametrised claim, by its parameter."""
        return {
            key[len(name) + 1 : -1]: claim
            for key, claim in self.claims.items()
            if key.startswith(f"{name}[") and first_part(claim)["rule"] in (*rules, None)
        }


def altered(report: Record) -> set[str]:
    """The claims that are not as they were first sealed."""
    seal = report.get("prereg", {})
    return {name for entry in (seal, *seal.get("amendments", ())) for name in entry.get("claims", ())}


def holds(claim: Record | None) -> bool:
    return claim is not None and claim["verdict"] == Verdict.SUPPORTED


def having(verdict: Verdict, claims: Mapping[str, Record]) -> list[str]:
    return [name for name, claim in claims.items() if claim["verdict"] == verdict]


def numbers(claim: Record, name: str = "") -> str:
    """A claim's estimate in each seed, after its `name`; or why it has none."""
    if claim["estimate"] is None:
        return claim["reason"] or "no estimate"
    rule = claim["rule"]
    if claim["seeds"]:
        text = f"{listed(number(seed['estimate'], rule=rule) for seed in claim['seeds'])}, by seed"
    else:
        text = f"{number(claim['estimate'], rule=rule)} {interval(claim['interval'], rule=rule)}".strip()
    explains = "own_verdict" in claim or not claim["seeds"]
    doubt = claim["reason"] if claim["verdict"] == Verdict.INCONCLUSIVE and explains else None
    return f"{name}{text}" + (f"; {doubt}" if doubt else "")


def by_verdict(question: str, claims: Mapping[str, Record]) -> Iterator[str]:
    """A question that is asked of several things, and the verdict on each."""
    if parts := [
        f"{verdict} for {listed(names)}" for verdict in Verdict if (names := having(verdict, claims))
    ]:
        text = "; ".join(parts)
        yield f"{question} {text[0].upper()}{text[1:]}."
