"""What a report says about itself, and whether that follows from its claims."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from stillface.replay.findings import Finding, note, problem, unchecked
from stillface.replay.versions import is_of_this_version
from stillface.reports import known_misses
from stillface.reports.ledger import Ledger
from stillface.reports.runs import ArchivedRun

# Those of a run that is not valid.
INVALID_EXITS = range(2, 6)


class Shape(BaseModel):
    model_config = ConfigDict(strict=True)


class StatedTable(Shape):
    file: str
    sha256: str


class StatedStage(Shape):
    name: str
    facts: dict[str, Any]


class StatedStudy(Shape):
    name: str
    sha256: str


class Selection(Shape):
    claims: list[str]
    files: dict[str, str]


class StatedRelease(Shape):
    release: str
    experiment: str


class StatedReport(Shape):
    """The fields that a verification relies on."""

    valid: bool
    complete: bool
    exit_code: int
    problems: list[str]
    study: StatedStudy
    stages: list[StatedStage]
    tables: dict[str, StatedTable]
    files: dict[str, str] = {}
    deselected: list[str] = []
    unreached: list[str] = []
    prereg: dict[str, Any] = {}
    stimuli: dict[str, str] = {}
    versions: dict[str, str] = {}
    selection: Selection = Selection(claims=[], files={})
    replay: StatedRelease = StatedRelease(release="", experiment="")


def check_outcome(run: ArchivedRun) -> Iterator[Finding]:
    report, claims, exit_code = run.report, run.claims, run.report["exit_code"]
    for name, count in Counter(claim.id for claim in claims).items():
        if count > 1:
            yield problem(f"{name} is in the report {count} times")
    ledger = Ledger(claims={claim.id: claim for claim in claims})
    ledger.places = {claim.id: place for place, claim in enumerate(claims) if claim.source}
    causes = [f"the gate {claim.id} failed" for claim in claims if claim.is_failed_gate]
    causes += ["the report lists problems"] if report["problems"] else []
    causes += [] if ledger.ran_a_claim else ["no preregistered claim ran"]
    # Only -x ends a valid run early, and only at a new miss.
    causes += [] if report["complete"] or ledger.has_new_miss else ["the run is incomplete"]
    if report["valid"] and causes:
        yield problem(f"valid is true, though {causes[0]}")
    elif not report["valid"] and not report["problems"]:
        yield problem("valid is false, though the report lists no problem")
    if causes and exit_code not in INVALID_EXITS:
        yield problem(f"exit_code is {exit_code}, and must be from 2 to 5, since {causes[0]}")
    elif not causes and exit_code != (follows := int(ledger.has_new_miss)):
        yield problem(f"exit_code is {exit_code}, and {follows} follows from the verdicts")
    if causes:
        yield note(f"this is not a valid run ({causes[0]}), so its verdicts settle nothing")


def check_known_misses(run: ArchivedRun, root: Path) -> Iterator[Finding]:
    """A run may be older than the list, so a miss that it does not excuse is never wrong."""
    listed = known_misses.known_misses(root, run.report["study"]["sha256"], ever=True)
    if not is_of_this_version(run.report):
        # A study's hash covers the fields that its version had, and the list is this version's.
        if any(claim.known_miss for claim in run.claims):
            yield unchecked("its known misses, and so its exit code, are another version's")
        return
    for claim in run.claims:
        if claim.known_miss and claim.id not in listed:
            text = f"{claim.id}.known_miss is true, and {known_misses.FILE} does not list it for this study"
            yield Finding(text, is_problem=claim.is_miss)
