"""What moved between two runs, and what differs in how they were made. Only `report.json` is read."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, StrictBool

from stillface.errors import InputError
from stillface.experiment import RESERVED
from stillface.reports.runs import ArchivedRun
from stillface.reports.tolerance import Tolerance
from stillface.statistics.records import Comparison, Measurement, Verdict
from stillface.study.files import validated

# Any difference in these is beyond tolerance.
EXACT = ("verdict", "rule", "n", "unit", "kind")
# The parts of a report that might explain a difference, the likeliest first.
CIRCUMSTANCES = ("study", "stimuli", "model", "judge", "rewriter", "prereg.status", "versions", "hardware")
# Likewise, of the statistics that any experiment records under its name.
OF_AN_EXPERIMENT = ("treatments", "arms", "basis.layer", "layers")


class Ending(BaseModel):
    valid: StrictBool
    complete: StrictBool
    problems: list[str] = []
    deselected: list[Any] = []


class ComparedRun:
    def __init__(self, path: Path) -> None:
        archived = ArchivedRun(path)
        self.name, self.report = str(archived.folder), archived.report
        self.outcome = validated(Ending, self.report, archived.file)
        self.claims = {claim.id: claim for claim in archived.claims}
        if len(self.claims) < len(archived.claims):
            [(repeated, _)] = Counter(claim.id for claim in archived.claims).most_common(1)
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
        experiments = [name for name in self.report if name not in RESERVED]
        paths = [*CIRCUMSTANCES, *(f"{name}.{path}" for name in experiments for path in OF_AN_EXPERIMENT)]
        return {name: value for path in paths for name, value in _leaves(self._at(path), path)}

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
    before: Measurement, after: Measurement, tolerance: Tolerance, *, whole: Comparison | None = None
) -> Iterator[Change]:
    """`whole` is the claim or part that these are seeds of: it alone says what they measure."""
    whole = before if isinstance(before, Comparison) else whole
    assert whole is not None
    own = [Change(name, getattr(before, name, None), getattr(after, name, None)) for name in EXACT]
    own = [change for change in own if change.before != change.after]
    own += _numeric_changes(before, after, tolerance, whole=whole)
    own += _inner_changes(_seeds(before), _seeds(after), tolerance, said=own, whole=whole)
    yield from own
    yield from _inner_changes(_parts(before), _parts(after), tolerance, said=own)


def _seeds(record: Measurement) -> dict[str, Measurement]:
    return {f"seed {place}": seed for place, seed in enumerate(getattr(record, "seeds", ()))}


def _parts(record: Measurement) -> dict[str, Measurement]:
    parts = getattr(record, "parts", ())
    names = [part.part for part in parts]
    return {
        repr(part.part) if part.part and names.count(part.part) == 1 else f"part {place}": part
        for place, part in enumerate(parts, 1)
    }


def _inner_changes(
    before: Mapping[str, Measurement],
    after: Mapping[str, Measurement],
    tolerance: Tolerance,
    *,
    said: Sequence[Change],
    whole: Comparison | None = None,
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
    before: Measurement, after: Measurement, tolerance: Tolerance, *, whole: Comparison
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
