"""The answer in plain words. Each sentence follows from verdicts, and none is said without them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stillface.experiment import Experiment
from stillface.reports.page.evidence import Evidence, Finding, altered
from stillface.statistics.records import ClaimRecord, Verdict


@dataclass(frozen=True)
class Answer:
    # By experiment.
    findings: dict[str, list[Finding]]
    # What no sentence can speak for, such as a user's own claim. Each is listed with its verdict.
    others: list[ClaimRecord]

    def lead(self, experiment: str) -> list[str]:
        return [finding.short for finding in self.findings.get(experiment, ()) if finding.short]


def answer(
    experiments: Sequence[Experiment], report: Mapping[str, Any], claims: Sequence[ClaimRecord]
) -> Answer:
    """A run that is not valid has an empty one."""
    if not report["valid"]:
        return Answer({}, [])
    changed = altered(report)
    asked = {
        one.name: [ask(Evidence(one.name, report, claims)) for ask in one.findings] for one in experiments
    }
    findings = {name: [*filter(None, found)] for name, found in asked.items() if any(found)}
    told = {claim.id for found in findings.values() for finding in found for claim in finding.claims}
    others = [
        claim
        for claim in claims
        if claim.is_counted
        and claim.id not in told
        and (claim.experiment not in findings or claim.id in changed or claim.primary)
        and claim.verdict != Verdict.NOT_RUN
    ]
    return Answer(findings, others)
