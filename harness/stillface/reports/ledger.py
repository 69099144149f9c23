"""All that a run has reached, gathered from any number of workers, and the report that follows from it."""

from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from stillface.reports.lines import verdict_line
from stillface.reports.seal import seal_notes, settled
from stillface.statistics.records import ClaimRecord, Verdict

# A kind, a name and a value. Entries ride on test reports, so they reach the controller from any worker.
Entry = tuple[str, str, Any]


def verdict_entry(claim: ClaimRecord, *, place: int | None = None) -> Entry:
    """`place` is that of its test in the session. A gate that its fixture reached has none."""
    return "verdict", claim.id, {"claim": claim.model_dump(mode="json"), "place": place}


def is_of_a_test(entry: Entry) -> bool:
    """Whether it is a test's own verdict."""
    return entry[0] == "verdict" and entry[2]["place"] is not None


@dataclass
class Ledger:
    about: dict[str, Any] = field(default_factory=dict)
    claims: dict[str, ClaimRecord] = field(default_factory=dict)
    # Where each claim's test comes in the session.
    places: dict[str, int] = field(default_factory=dict)
    stages: dict[str, dict[str, Any]] = field(default_factory=dict)
    tables: dict[str, bytes] = field(default_factory=dict)
    statistics: dict[str, Any] = field(default_factory=dict)
    # Why the run is not valid.
    problems: list[str] = field(default_factory=list)
    bad_input: bool = False
    peak_memory_gb: float = 0.0

    def enter(self, kind: str, name: str, value: Any) -> None:
        if kind == "about":
            self.about = value
        elif kind == "verdict":
            self.reach(ClaimRecord.model_validate(value["claim"]), place=value["place"])
        elif kind == "stage" and (name not in self.stages or not value["cached"]):
            self.stages[name] = value
        elif kind == "table" and self.tables.setdefault(name, value) != value:
            self.invalidate(f"two different tables are archived as {name}")
        elif kind == "statistics":
            self.statistics[name] = value
        elif kind == "memory":
            self.peak_memory_gb = max(self.peak_memory_gb, value)
        elif kind in ("problem", "bad input"):
            self.bad_input |= kind == "bad input"
            self.invalidate(value)

    def reach(self, claim: ClaimRecord, *, place: int | None = None) -> None:
        if place is None:
            self.claims.setdefault(claim.id, claim)
        else:
            self.claims[claim.id], self.places[claim.id] = claim, place
        if claim.is_failed_gate:
            self.invalidate(f"gate failed: {verdict_line(claim, aligned=False)}")

    def invalidate(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)

    @property
    def ran_a_claim(self) -> bool:
        """Gates count only if nothing but gates was selected."""
        selected = [self.claims[name] for name in self.places if self.claims[name].kind != "exploratory"]
        selected = [claim for claim in selected if claim.kind != "gate"] or selected
        return any(claim.verdict != Verdict.NOT_RUN for claim in selected)

    @property
    def has_new_miss(self) -> bool:
        counted = (claim for claim in self.claims.values() if claim.kind != "exploratory")
        return any(claim.is_miss and not claim.known_miss for claim in counted)

    def noted(self, name: str) -> ClaimRecord:
        """A claim, marked if it is not as it was sealed."""
        claim = self.claims[name]
        return claim.changed(notes=(*claim.notes, *seal_notes(claim, self.about.get("prereg", {}))))

    def final_claims(self) -> list[ClaimRecord]:
        """The primary claims first, and otherwise in the order of the tests."""

        def place(name: str) -> tuple[bool, int, str]:
            return not self.claims[name].primary, self.places.get(name, -1), name

        return [self.noted(name) for name in sorted(self.claims, key=place)]

    def report(self) -> dict[str, Any]:
        report: dict[str, Any] = {
            "valid": not self.problems,
            "problems": self.problems,
            "peak_memory_gb": round(self.peak_memory_gb, 2),
            "prereg": {"status": "unsealed"},
            "claims": [claim.model_dump(mode="json") for claim in self.final_claims()],
            **self.about,
        }
        report["prereg"] = settled(report["prereg"], list(self.claims.values()))
        if (promised := report.pop("promised", None)) is not None:
            accounted_for = {*self.claims, *report.get("deselected", [])}
            report["unreached"] = [name for name in promised if name not in accounted_for]
        # Sorted, so that a section precedes its parts whichever worker reported first.
        for name, value in sorted(self.statistics.items()):
            *path, last = name.split(".")
            reduce(lambda section, key: section.setdefault(key, {}), path, report)[last] = value
        return {**report, "stages": list(self.stages.values())}
