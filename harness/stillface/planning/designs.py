"""Every stage of an experiment, found by looking through its design."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from stillface.errors import NotRun
from stillface.express01.design import Express01
from stillface.lab import Lab
from stillface.rebuilding import Rebuilding
from stillface.store import Stage, Store
from stillface.suppression.controls import Controls
from stillface.suppression.design import Suppression

EXPERIMENTS = ("suppression", "express01")


def lay_out(lab: Lab, experiments: Collection[str]) -> list[object]:
    """The designs of those experiments that the study has."""
    designs: list[object] = []
    if "suppression" in experiments:
        suppression = Suppression(lab)
        designs += [suppression, Controls(suppression), Rebuilding(lab)]
    if "express01" in experiments:
        with suppress(NotRun):
            designs.append(Express01(lab))
    return designs


def offered(design: object, *, names: Collection[str] | None = None) -> Iterator[Stage]:
    """The stages that the design's public properties hold: all, or those among `names`."""
    members = {name: member for base in type(design).__mro__[::-1] for name, member in vars(base).items()}
    for name, member in members.items():
        wanted = not name.startswith("_") and (names is None or name in names)
        if wanted and isinstance(member, property | cached_property):
            with suppress(NotRun):
                yield from stages_in(getattr(design, name))


def stages_in(value: object) -> Iterator[Stage]:
    if isinstance(value, Stage):
        yield value
    elif isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from stages_in(inner)


def inputs_of_type(stage: Stage, kind: Any) -> Iterator[Any]:
    for value in stage.inputs.values():
        values = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
        yield from (one for one in values if isinstance(one, kind))


def walk(roots: Iterable[Stage], store: Store) -> Iterator[tuple[Stage, bool]]:
    """Each stage once, after those that it rests on, and whether it is stored.

    A missing stage is left out if all that rest on it are stored, since no run would compute it.
    """
    seen: set[str] = set()
    roots = list(roots)
    stages = [stage for root in roots for stage in root.lineage(seen)]
    stored = {stage.key for stage in stages if store.has(stage)}
    wanted = {root.key for root in roots}
    for stage in reversed(stages):
        if stage.key in wanted - stored:
            wanted.update(earlier.key for earlier in stage.needs)
    return ((stage, stage.key in stored) for stage in stages if stage.key in wanted | stored)
