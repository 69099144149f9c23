"""A report held against what the suite recomputes from the run's own tables."""

import io
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from stillface.replay.archived import ArchivedSource
from stillface.replay.differences import ABSENT, Difference, differences, table_differences
from stillface.replay.findings import Finding, doubt, note, problem, unchecked
from stillface.replay.versions import is_of_this_version, is_redecided, lasting_part
from stillface.reports.ledger import Ledger
from stillface.seal.files import code_hashes
from stillface.statistics.records import ClaimRecord, Labels, Verdict

# A line number moves with any edit, and the list of known misses is checked by itself.
UNCOMPARED = ("source", "known_miss")
# How many differences are spelt out for one claim or one group of statistics, and how many ids a note names.
NAMED = 6


@dataclass
class Recomputed:
    """The suite's own claims run too, after those of the report: they show what a report leaves out."""

    # The names of the suite's experiments, under which a report keeps their statistics.
    experiments: list[str] = field(default_factory=list)
    # Every test of the suite here, by its id.
    tests: dict[str, Labels] = field(default_factory=dict)
    # What the report's own tests reached, and what all of them did.
    reported: Ledger = field(default_factory=Ledger)
    whole: Ledger = field(default_factory=Ledger)
    # Why a test reached no verdict.
    failures: dict[str, str] = field(default_factory=dict)


class Audit:
    def __init__(self, source: ArchivedSource, recomputed: Recomputed, root: Path) -> None:
        self.source, self.report, self.recomputed = source, source.record, recomputed
        self.claims = {claim.id: claim for claim in source.run.claims}
        # As they were written, since a field that an older report lacks must not pass for a stated default.
        self.written = {claim["id"]: claim for claim in self.report["claims"]}
        self.selection = self.report.get("selection", {"claims": [], "files": {}})
        here = code_hashes(root, (test.file for test in recomputed.tests.values()))
        self.changed = [name for name, hashed in self.selection["files"].items() if here.get(name) != hashed]
        self.same_version = is_of_this_version(self.report)
        # Other code may describe more than the run's did.
        self.same_code = not self.changed and self.same_version
        self.obstacles = {
            name: cause for name, claim in self.claims.items() if (cause := self._obstacle(claim))
        }

    def findings(self) -> Iterator[Finding]:
        if self.changed:
            yield note(f"the claims or fixtures here are not those that the run used: {_some(self.changed)}")
        if not self.same_version:
            made_by = self.report["versions"]["stillface"]
            yield note(f"the run was made by stillface {made_by}, and this is {version('stillface')}")
        yield from self._blocked()
        redecided = []
        for name, claim in self.claims.items():
            if name not in self.obstacles and (found := self._found(claim)):
                if not self.same_version and is_redecided(claim, found):
                    redecided.append(f"{name} ({claim.verdict}, now {found.verdict})")
                    found = found.changed(verdict=claim.verdict)
                yield from self._claim(claim, found)
        if redecided:
            yield unchecked(f"the rules for these verdicts have changed since: {', '.join(redecided)}")
        yield from self._left_out()
        yield from self._tables()
        yield from self._statistics()
        recomputed = self.recomputed.reported.claims
        stated = [name for name, claim in recomputed.items() if claim.reason in self.source.taken_as_stated]
        if stated := [name for name in stated if name in self.claims]:
            yield unchecked(
                f"these have no estimate and no tables, so they are taken as stated: {_some(stated)}"
            )

    def _found(self, stated: ClaimRecord) -> ClaimRecord | None:
        name, reported, whole = stated.id, self.recomputed.reported, self.recomputed.whole
        if _is_gate_alone(stated):
            return whole.noted(name) if name in whole.claims else None
        return reported.noted(name) if name in reported.claims else None

    def _obstacle(self, stated: ClaimRecord) -> str | None:
        """Why a claim cannot be recomputed."""
        if found := self._found(stated):
            return found.reason if found.rule is None and stated.rule is not None else None
        if _is_gate_alone(stated):
            return "no fixture here reaches such a gate"
        return self.recomputed.failures.get(stated.id, "the suite here has no such claim; see --suite")

    def _blocked(self) -> Iterator[Finding]:
        """By cause, since one damaged table can stop every claim."""
        groups: dict[tuple[str, bool], list[str]] = {}
        for name, cause in self.obstacles.items():
            groups.setdefault((cause, self._is_exploratory(name)), []).append(name)
        for (cause, exploratory), names in groups.items():
            yield doubt(f"{_some(names)} cannot be recomputed: {cause}", is_problem=not exploratory)

    def _is_exploratory(self, name: str) -> bool:
        return all(
            labels and labels.kind == "exploratory"
            for labels in (self.claims[name], self.recomputed.tests.get(name))
        )

    def _claim(self, stated: ClaimRecord, found: ClaimRecord) -> Iterator[Finding]:
        name, skipped = stated.id, set(UNCOMPARED)
        if _is_gate_alone(stated):
            skipped |= Labels.model_fields.keys() - {"id", "kind"}
        if found.rule is None:
            skipped.add("reason")
        if self.same_version and stated.file in self.changed and stated.hypothesis != found.hypothesis:
            skipped.add("hypothesis")
            yield note(Difference(f"{name}.hypothesis", stated.hypothesis, found.hypothesis))
        theirs, ours = self.written[name], found.model_dump(mode="json")
        if not self.same_version:
            theirs, ours = lasting_part(theirs), lasting_part(ours)
        ours = {key: value for key, value in ours.items() if key not in skipped}
        yield from self._listed(
            name, differences({key: theirs[key] for key in ours if key in theirs}, ours, name)
        )

    def _left_out(self) -> Iterator[Finding]:
        """Claims that the suite here has, or that the run selected, and that the report does not give."""
        tests, report = self.recomputed.tests, self.report
        declared = {*report.get("deselected", []), *report.get("unreached", [])}
        reached = [name for name in self.recomputed.reported.claims if name not in self.claims]
        if newer := [name for name in reached if not self.same_version and not self._verdict(name)]:
            yield unchecked(f"the run is older than these gates: {_some(newer)}")
            reached = [name for name in reached if name not in newer]
        absent = [
            name for name in {**tests, **dict.fromkeys(self.selection["claims"])} if name not in self.claims
        ]
        # A test that crashed, or that a gate stopped, leaves no record.
        finished = report["complete"] and report["valid"]
        removed = [name for name in absent if finished and self._was_run(name, declared)]
        for name in dict.fromkeys([*reached, *removed]):
            yield problem(f"{name} belongs to this run, and is not in its report{self._would_be(name)}")
        rest = [name for name in absent if name not in (*reached, *removed)]
        if rest := [name for name in rest if name not in tests or tests[name].kind != "gate"]:
            yield note(f"a partial run: {len(rest)} of the suite's claims are not in it ({_some(rest)})")
        if known := [f"{name} ({self._verdict(name)})" for name in rest if self._verdict(name)]:
            yield note(f"left out, though the run's tables decide them: {', '.join(known)}")

    def _was_run(self, name: str, declared: Collection[str]) -> bool:
        if name in self.selection["claims"]:
            return True
        test = self.recomputed.tests[name]
        if {name, name.partition("[")[0]} & {*declared} or not test.is_counted:
            return False
        # A report lists what it leaves out, unless it is an older one whose tests were chosen by path.
        if "selection" in self.report:
            return test.file in self.selection["files"] and test.file not in self.changed
        return test.file in (claim.file for claim in self.claims.values())

    def _verdict(self, name: str) -> str | None:
        found = self.recomputed.whole.claims.get(name)
        return found.verdict if found and found.verdict != Verdict.NOT_RUN and found.rule else None

    def _would_be(self, name: str) -> str:
        return f"; it recomputes as {verdict}" if (verdict := self._verdict(name)) else ""

    def _tables(self) -> Iterator[Finding]:
        listed, reported, whole = self.report["tables"], self.recomputed.reported, self.recomputed.whole
        for name in sorted(self.source.withheld):
            yield problem(f"the run computed the table {name} and its claims need it, but it is not listed")
        for name in sorted(reported.tables.keys() - listed.keys()):
            yield Finding(f"the table {name} is not in the report", is_problem=self.same_code)
        for name in sorted(listed.keys() & whole.tables.keys() - self.source.read):
            if (archived := self.source.archived(name)) is not None:
                found = table_differences(archived, pd.read_parquet(io.BytesIO(whole.tables[name])))
                yield from self._listed(
                    listed[name]["file"], (f"{listed[name]['file']}: {text}" for text in found)
                )
        if unused := sorted(listed.keys() - whole.tables.keys()):
            text = (
                f"no claim here reads or recomputes these tables, so only their hashes hold: {_some(unused)}"
            )
            yield from self._unexplained(text)

    def _statistics(self) -> Iterator[Finding]:
        reported, whole = self.recomputed.reported.statistics, self.recomputed.whole.statistics
        nested = Ledger(statistics=whole).report()
        for section in dict.fromkeys(
            [*self.recomputed.experiments, *(name.partition(".")[0] for name in whole)]
        ):
            stated = self.report.get(section, {} if isinstance(nested.get(section), dict) else ABSENT)
            found = nested.get(section, {} if isinstance(stated, dict) else ABSENT)
            groups: dict[str, list[Difference]] = {}
            for difference in differences(stated, found, section):
                if difference.recomputed is ABSENT:
                    yield from self._unexplained(str(difference))
                elif difference.stated is not ABSENT or any(_overlap(difference.path, n) for n in reported):
                    groups.setdefault(".".join(difference.path.split(".")[:3]), []).append(difference)
            for name, group in groups.items():
                yield from self._listed(name, group)

    def _unexplained(self, text: str) -> Iterator[Finding]:
        """A table or statistic that nothing here gives. A crashed or blocked test may have left it."""
        blocked = [name for name in self.obstacles if name in self.recomputed.tests]
        if not all(map(self._is_exploratory, blocked)):
            return
        crashed = any(self._is_exploratory(name) for name, claim in self.claims.items() if not claim.rule)
        yield doubt(text, is_problem=self.report["valid"] and not (crashed or blocked))

    def _listed(self, subject: str, found: Iterable[Difference | str]) -> Iterator[Finding]:
        findings = [
            Finding(str(one), is_problem=isinstance(one, str) or one.stated is not ABSENT or self.same_code)
            for one in found
        ]
        findings.sort(key=lambda finding: not finding.is_problem)
        yield from findings[:NAMED]
        if rest := findings[NAMED:]:
            yield Finding(f"{subject}: {len(rest)} more differences", is_problem=rest[0].is_problem)


def _is_gate_alone(claim: ClaimRecord) -> bool:
    """Its fixture reached it, and its test did not run."""
    return claim.kind == "gate" and claim.source is None


def _overlap(path: str, other: str) -> bool:
    return f"{path}.".startswith(f"{other}.") or f"{other}.".startswith(f"{path}.")


def _some(names: Collection[str]) -> str:
    return ", ".join(list(names)[:NAMED]) + (f" and {len(names) - NAMED} more" if len(names) > NAMED else "")
