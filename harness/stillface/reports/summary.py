"""The lines that close a run in the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stillface.experiment import Experiment
from stillface.reports.ledger import Ledger
from stillface.reports.lines import number
from stillface.reports.page.answer import answer
from stillface.reports.runs import frozen_inputs
from stillface.reports.seal import seal_lines
from stillface.statistics.records import ClaimRecord, Verdict, count_verdicts


def beside_controls(report: Mapping[str, Any], experiments: Sequence[Experiment]) -> dict[str, Any]:
    """By claim, what its statistic gives under the nulls and the sham. Recorded as `NAME.beside`."""
    sections = (report.get(experiment.name, {}) for experiment in experiments)
    return {claim: found for section in sections for claim, found in section.get("beside", {}).items()}


def beside_table(claims: Sequence[ClaimRecord], beside: Mapping[str, Any]) -> Iterator[str]:
    def null(spread: Mapping[str, Any] | None) -> str:
        return "{} [{}, {}]".format(*map(number, (spread["median"], *spread["range"]))) if spread else "-"

    rows = [
        (
            claim.id,
            number(claim.first_part.estimate),
            null(beside[claim.id].get("random")),
            null(beside[claim.id].get("shuffled")),
            number(beside[claim.id].get("sham", {}).get("estimate")),
        )
        for claim in claims
        if claim.id in beside and claim.verdict != Verdict.NOT_RUN
    ]
    if rows:
        rows.insert(
            0, ("beside the controls", "estimate", "random bases [95%]", "shuffled labels [95%]", "sham")
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def summary_lines(ledger: Ledger, experiments: Sequence[Experiment], *, complete: bool) -> Iterator[str]:
    claims, report = ledger.final_claims(), ledger.report()
    yield from beside_table(claims, beside_controls(report, experiments))
    yield from seal_lines(report)
    for findings in answer(experiments, report, claims).findings.values():
        yield from (finding.warning for finding in findings if finding.warning)
    if frozen := frozen_inputs(report):
        yield f"frozen inputs, not computed in this run: {', '.join(frozen)}"
    parts = [count_verdicts(claims) or "no verdicts"]
    if known := sum(claim.is_miss and claim.known_miss for claim in claims):
        parts.append(f"known misses for this study: {known}")
    if not complete:
        parts.append("incomplete")
    if "judge" in ledger.about:
        parts.append(f"judge: {ledger.about['judge']['name']}")
    yield "; ".join(parts)
