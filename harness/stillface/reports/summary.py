"""The lines that close a run in the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stillface.reports.ledger import Ledger, Record
from stillface.reports.lines import number
from stillface.reports.records import POSITIVE_CONTROL, count_verdicts, first_part, frozen_inputs, is_miss
from stillface.reports.seal import seal_lines
from stillface.statistics.verdicts import Verdict


def beside_controls(claims: Sequence[Record], beside: Mapping[str, Any]) -> Iterator[str]:
    """Each paper claim's estimate, and what the same statistic gives where nothing is emotional."""

    def null(figures: Mapping[str, Any] | None) -> str:
        return "{} [{}, {}]".format(*map(number, (figures["median"], *figures["range"]))) if figures else "-"

    rows = [
        (
            claim["id"],
            number(first_part(claim)["estimate"]),
            null(beside[claim["id"]].get("random")),
            null(beside[claim["id"]].get("shuffled")),
            number(beside[claim["id"]].get("sham", {}).get("estimate")),
        )
        for claim in claims
        if claim["id"] in beside and claim["verdict"] != Verdict.NOT_RUN
    ]
    if rows:
        rows.insert(
            0, ("beside the controls", "estimate", "random bases [95%]", "shuffled labels [95%]", "sham")
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def summary_lines(ledger: Ledger, *, complete: bool) -> Iterator[str]:
    claims, report = ledger.final_claims(), ledger.report()
    yield from beside_controls(claims, report.get("suppression", {}).get("beside", {}))
    yield from seal_lines(report)
    if any(claim["id"] == POSITIVE_CONTROL and is_miss(claim) for claim in claims):
        yield f"{POSITIVE_CONTROL} is not supported, so it means little that a shift does not beat its nulls"
    if frozen := frozen_inputs(report):
        yield f"frozen inputs, not computed in this run: {', '.join(frozen)}"
    parts = [count_verdicts(claims) or "no verdicts"]
    if known := sum(is_miss(claim) and claim["known_miss"] for claim in claims):
        parts.append(f"known misses for this study: {known}")
    if not complete:
        parts.append("incomplete")
    if "judge" in ledger.about:
        parts.append(f"judge: {ledger.about['judge']['name']}")
    yield "; ".join(parts)
