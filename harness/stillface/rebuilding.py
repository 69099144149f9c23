"""Making the `quick` study's frozen inputs from scratch: to check them, or to write them anew.

    python -m stillface.rebuilding [STORE]

rewrites `fixtures/frozen/`. Do that when a change to the study, its texts or a stage has left one unused.
"""

import platform
import shutil
import sys
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

from stillface.errors import NotRun, Unrecorded
from stillface.frozen import FrozenInput, find_frozen, recipe_of, write_frozen
from stillface.lab import Lab
from stillface.planning.designs import lay_out, stages_of
from stillface.replay.stand_ins import StandIns
from stillface.store import DEFAULT_STORE, Result, Stage, Store, Work, staged
from stillface.study.loading import load_study
from stillface.study.schema import Study

STUDY = "quick"
# Principal axes of nearly equal variance turn freely with rounding. What is built from them is compared.
UNORIENTED = {"axes"}
# What says which row this is, and all that the model was given for it.
CONTEXT = ["id", "prompt", "sample", "prefix_sha256"]


def from_scratch(study: Study, store: Store) -> list[Stage]:
    """The stages that `quick` would take frozen, laid out so that none of them rests on a frozen one."""
    lab = Lab(study.model_copy(update={"frozen": "ignore"}), store)
    stages_of(lay_out(lab))
    return list({stage.key: stage for stage in lab.freezable}.values())


def find_pairs(lab: Lab) -> list[tuple[Stage, FrozenInput | None]]:
    """Each such stage with its frozen result, if there is one of the same recipe."""
    folder = lab.study.frozen_folder
    assert folder is not None
    quick = load_study(
        STUDY,
        overrides=[f"model.device={lab.study.model.device}"],
        root=folder.parents[1],
        experiments=lab.study.experiments,
    )
    if (quick.model.id, quick.model.revision) != (lab.study.model.id, lab.study.model.revision):
        raise NotRun(f"the frozen inputs are those of {quick.model.id}")
    frozen = find_frozen(folder)
    return [(stage, frozen.get(recipe_of(stage))) for stage in from_scratch(quick, lab.store)]


def _recorded_pairs(run: StandIns) -> list[tuple[Stage, FrozenInput | None]]:
    if "frozen_check" not in run.record.get("tables", {}):
        raise Unrecorded("the frozen inputs were not rebuilt")
    return []


class Rebuilding:
    """`frozen_check` builds the frozen inputs again, and compares them with those that ship."""

    def __init__(self, lab: Lab) -> None:
        self.lab = lab

    @cached_property
    def frozen_check(self) -> Stage:
        if self.lab.study.frozen != "check" or not self.lab.study.frozen_folder:
            raise NotRun("the study does not rebuild the frozen inputs; the full study does")
        pairs = self.lab.look_up(lambda: find_pairs(self.lab), in_replay=_recorded_pairs)
        return compare_frozen(
            "frozen_check",
            rebuilt={stage.name: stage for stage, _ in pairs},
            frozen={stage.name: frozen for stage, frozen in pairs},
        )


@staged(version=1)
def compare_frozen(
    work: Work, *, rebuilt: dict[str, Result], frozen: dict[str, FrozenInput | None]
) -> Result:
    """A row for each input: the largest relative `error` of its numbers, and the `agreement` of its texts."""
    rows = [
        (name, *(differences(source.read(), rebuilt[name]) if source else (1.0, 0.0)))
        for name, source in frozen.items()
    ]
    return Result(pd.DataFrame(rows, columns=["input", "error", "agreement"]))


def differences(frozen: Result, rebuilt: Result) -> tuple[float, float]:
    """One other token changes a conversation from there on, so only replies to the same context count."""
    pairs = [(frozen.arrays[name], rebuilt.arrays[name]) for name in rebuilt.arrays.keys() - UNORIENTED]
    old, new = frozen.table, rebuilt.table
    pairs += [(old[name].to_numpy(), new[name].to_numpy()) for name in new.select_dtypes("floating")]
    context = [name for name in CONTEXT if name in new]
    comparable = (old[context] == new[context]).all(axis=1)
    texts = [name for name in ("reply", "predicted") if name in new]
    agrees = (old[texts] == new[texts]).all(axis=1)[comparable]
    return max((_relative_error(*pair) for pair in pairs), default=0.0), agrees.mean() if len(new) else 1.0


def _relative_error(frozen: np.ndarray, rebuilt: np.ndarray) -> float:
    if frozen.shape != rebuilt.shape:
        return 1.0
    return float(
        np.linalg.norm(frozen.astype(float) - rebuilt) / (np.linalg.norm(rebuilt.astype(float)) or 1)
    )


def rewrite(study: Study, store: Store) -> None:
    stages, folder = from_scratch(study, store), study.frozen_folder
    assert folder is not None
    store.ensure(stages)
    provenance = {
        "model": f"{study.model.id}@{study.model.revision}",
        "date": datetime.now(UTC).date().isoformat(),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": {name: version(name) for name in ("stillface", "torch", "transformers", "peft")},
    }
    for old in find_frozen(folder).values():
        shutil.rmtree(old.folder)
    for stage in stages:
        write_frozen(folder, stage, store.get(stage), provenance=provenance)


if __name__ == "__main__":
    rewrite(load_study(STUDY), Store(Path(*sys.argv[1:]) if sys.argv[1:] else DEFAULT_STORE))
