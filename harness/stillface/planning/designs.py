"""The stages that a study's experiments list, and which of them a run would compute."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from stillface.errors import NotRun
from stillface.experiment import Design
from stillface.lab import Lab
from stillface.store import Stage, Store


def lay_out(lab: Lab, names: Collection[str] | None = None) -> list[Design]:
    """The designs of the study's experiments: all, or those with these names."""
    designs = []
    for experiment in lab.study.included:
        if names is None or experiment.name in names:
            with suppress(NotRun):
                designs.append(experiment.design(lab))
    return designs


def stages_of(designs: Iterable[Design], fixtures: Collection[str] | None = None) -> list[Stage]:
    """All that they list, or those that tests with these fixtures can ask for."""
    listed = (design.stages() if fixtures is None else design.stages_for(fixtures) for design in designs)
    return [stage for stages in listed for stage in stages]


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
