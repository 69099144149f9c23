"""What moved between two runs, and what differs in how they were made. Only `report.json` is read."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, StrictBool

from stillface.errors import InputError
from stillface.reports.runs import ArchivedRun
from stillface.reports.tolerance import Tolerance
from stillface.statistics.verdicts import Verdict
from stillface.study.files import validated

# Any difference in these is beyond tolerance.
EXACT = ("verdict", "rule", "n", "unit", "kind")
# The parts of a report that might explain a difference, the likeliest first.
CIRCUMSTANCES = (
    *("study", "stimuli", "model", "suppression.treatments", "express01.arms", "judge", "rewriter"),
    *("suppression.basis.layer", "express01.layers", "prereg.status", "versions", "hardware"),
)

Number = (
    Annotated[float, Field(strict=True), AfterValidator(lambda x: x if math.isfinite(x) else None)] | None
)


class Finding(BaseModel):
    """A verdict and its numbers: a claim's, a part's or a seed's."""

    verdict: Verdict
    estimate: Number
    interval: tuple[Number, Number] | None = None
    n: int | None = None
    rule: str | None = None
    unit: str | None = None
    kind: str | None = None
    part: str | None = None
    details: dict[str, Any] = {}
    seeds: list["Finding"] = []
    parts: list["Finding"] = []

    def named_seeds(self) -> dict[str, "Finding"]:
        return {f"seed {place}": seed for place, seed in enumerate(self.seeds)}

    def named_parts(self) -> dict[str, "Finding"]:
        names = [part.part for part in self.parts]
        return {
            repr(name) if name and names.count(name) == 1 else f"part {place}": part
            for place, (name, part) in enumerate(zip(names, self.parts, strict=True), 1)
        }


class ClaimFinding(Finding):
    id: str


class Outcome(BaseModel):
    valid: StrictBool
    complete: StrictBool
    problems: list[str] = []
    deselected: list[Any] = []
    claims: list[ClaimFinding]


class ComparedRun:
    def __init__(self, path: Path) -> None:
        archived = ArchivedRun(path)
        self.name, self.report = str(archived.folder), archived.report
        self.outcome = validated(Outcome, self.report, archived.file)
        self.claims = {claim.id: claim for claim in self.outcome.claims}
        if len(self.claims) < len(self.outcome.claims):
            [(repeated, _)] = Counter(claim.id for claim in self.outcome.claims).most_common(1)
            raise InputError(f"{archived.file} has the claim {repeated} twice")

    def flaws(self) -> Iterator[str]:
        """Why this run cannot equal any other, even itself."""
        if not self.outcome.valid:
            yield f"{self.name} is not a valid run: {'; '.join(self.outcome.problems) or 'no cause is given'}"
        if not self.outcome.complete:
            yield f"{self.name} is incomplete"
        if all(claim.verdict == Verdict.NOT_RUN for claim in self.claims.values()):
            yield f"{self.name} has no claim that ran"

    def circumstances(self) -> dict[str, Any]:
        return {name: value for path in CIRCUMSTANCES for name, value in _leaves(self._at(path), path)}

    def _at(self, path: str) -> Any:
        value: Any = self.report
        for key in path.split("."):
            value = value.get(key) if isinstance(value, Mapping) else None
        return value


@dataclass(frozen=True)
class Change:
    field: str
    before: Any
    after: Any
    # The part and the seed, if it is not the claim's headline.
    place: tuple[str, ...] = ()
    # Why the change is within tolerance, if it is more than rounding.
    excuse: str | None = None

    def inside(self, name: str) -> "Change":
        return replace(self, place=(name, *self.place))


@dataclass(frozen=True)
class Differences:
    flaws: list[str]
    shared: int
    # By claim. Changes that are only rounding are left out.
    changes: dict[str, list[Change]]
    only_before: list[str]
    only_after: list[str]
    circumstances: list[Change]

    @property
    def moved(self) -> list[str]:
        return [name for name, changes in self.changes.items() if not all(c.excuse for c in changes)]

    @property
    def within_tolerance(self) -> bool:
        return not (self.flaws or self.moved or self.only_before or self.only_after)


def compare_runs(before: ComparedRun, after: ComparedRun, *, tolerance: Tolerance) -> Differences:
    shared = [name for name in before.claims if name in after.claims]
    changes = {name: list(_changes(before.claims[name], after.claims[name], tolerance)) for name in shared}
    old, new = before.circumstances(), after.circumstances()
    return Differences(
        flaws=list(dict.fromkeys([*before.flaws(), *after.flaws()])),
        shared=len(shared),
        changes={name: found for name, found in changes.items() if found},
        only_before=[name for name in before.claims if name not in after.claims],
        only_after=[name for name in after.claims if name not in before.claims],
        circumstances=[
            Change(name, old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name)
        ],
    )


def _changes(
    before: Finding, after: Finding, tolerance: Tolerance, *, whole: Finding | None = None
) -> Iterator[Change]:
    """`whole` is the claim or part that these are seeds of: it alone says what they measure."""
    own = [Change(name, getattr(before, name), getattr(after, name)) for name in EXACT]
    own = [change for change in own if change.before != change.after]
    own += _numeric_changes(before, after, tolerance, whole=whole or before)
    own += _inner_changes(before.named_seeds(), after.named_seeds(), tolerance, said=own, whole=before)
    yield from own
    yield from _inner_changes(before.named_parts(), after.named_parts(), tolerance, said=own)


def _inner_changes(
    before: Mapping[str, Finding],
    after: Mapping[str, Finding],
    tolerance: Tolerance,
    *,
    said: Sequence[Change],
    whole: Finding | None = None,
) -> list[Change]:
    changes = []
    for place, name in enumerate({**before, **after}):
        if name in before and name in after:
            found = _changes(before[name], after[name], tolerance, whole=whole)
            # The headline repeats the first part and the first seed.
            changes += [change.inside(name) for change in found if place or change not in said]
        else:
            old, new = (side[name].verdict if name in side else "absent" for side in (before, after))
            changes.append(Change("verdict", old, new).inside(name))
    return changes


def _numeric_changes(
    before: Finding, after: Finding, tolerance: Tolerance, *, whole: Finding
) -> list[Change]:
    old, new = ([side.estimate, *(side.interval or (None, None))] for side in (before, after))
    # An end that happens to lie near zero carries the rounding of the whole estimate.
    scale = max((abs(value) for value in old + new if value is not None), default=0.0)
    changes = [
        Change(name, getattr(before, name), getattr(after, name))
        for name, span in (("estimate", slice(1)), ("interval", slice(1, None)))
        if not all(
            tolerance.is_rounding(*pair, scale=scale) for pair in zip(old[span], new[span], strict=True)
        )
    ]
    # A share of directions gives the prompts as its n.
    items = whole.details.get("directions", before.n)
    excuse = tolerance.excuse(old, new, items=items, unit=whole.unit) if before.n == after.n else None
    return [replace(change, excuse=excuse) for change in changes]


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}")
    elif isinstance(value, list) and any(isinstance(inner, Mapping) for inner in value):
        yield from _leaves(dict(enumerate(value)), path)
    else:
        yield path, json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value
