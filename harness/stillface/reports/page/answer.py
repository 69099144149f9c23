"""The answer in plain words. Each sentence follows from verdicts, and none is said without them."""

from dataclasses import dataclass

from stillface.reports.page import express01, suppression
from stillface.reports.page.evidence import Evidence, Finding, altered
from stillface.reports.page.wording import Record
from stillface.statistics.verdicts import Verdict

QUESTIONS = {"suppression": suppression.QUESTIONS, "express01": express01.QUESTIONS}


@dataclass(frozen=True)
class Answer:
    # By experiment.
    findings: dict[str, list[Finding]]
    # What no sentence can speak for, such as a user's own claim. Each is listed with its verdict.
    others: list[Record]

    def lead(self, experiment: str) -> list[str]:
        return [finding.short for finding in self.findings.get(experiment, ()) if finding.short]


def answer(report: Record) -> Answer:
    """A run that is not valid has an empty one."""
    if not report["valid"]:
        return Answer({}, [])
    evidence, changed = Evidence(report), altered(report)
    asked = {name: [question(evidence) for question in questions] for name, questions in QUESTIONS.items()}
    findings = {name: [*filter(None, found)] for name, found in asked.items() if any(found)}
    told = {claim["id"] for found in findings.values() for finding in found for claim in finding.claims}
    others = [
        claim
        for claim in report["claims"]
        if claim["kind"] in ("claim", "control")
        and claim["id"] not in told
        and (claim["experiment"] not in findings or claim["id"] in changed or claim["primary"])
        and claim["verdict"] != Verdict.NOT_RUN
    ]
    return Answer(findings, others)
