"""Frozen inputs: results that ship with the suite, so that a first run need not compute them.

Each is filed under its recipe, a hash of all that went into it but the machine and the libraries. So one is
used only for the very model, texts and settings that made it. It enters a run as a stage of its own, whose
key is the files' hash, so nothing that rests on it is mistaken for a result computed from scratch.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from stillface.errors import InputError
from stillface.models.handles import Model
from stillface.store import Result, Stage, Work, digest, staged
from stillface.store.costs import Replies
from stillface.store.results import read_manifest, read_result, write_result

# The fact that holds a frozen result's provenance.
FROZEN = "frozen"


@dataclass(frozen=True)
class FrozenInput:
    folder: Path
    recipe: str
    # A hash of the files and the facts.
    identity: str

    def read(self) -> Result:
        if (result := read_result(self.folder)) is None:
            raise _damaged(self.folder)
        return replace(result, arrays=_unpacked(result.arrays))


@staged(version=1, replies=lambda stage, _: Replies.of(stage.inputs["source"].read().table))
def load_frozen(work: Work, *, source: FrozenInput) -> Result:
    return source.read()


def find_frozen(folder: Path) -> dict[str, FrozenInput]:
    """The inputs in a folder, by recipe."""
    found = []
    for file in sorted(folder.glob("*/result.json")):
        if (manifest := read_manifest(file.parent)) is None:
            raise _damaged(file.parent)
        found.append(FrozenInput(file.parent, manifest["facts"][FROZEN]["recipe"], digest(manifest)))
    return {one.recipe: one for one in found}


def write_frozen(folder: Path, stage: Stage, result: Result, *, provenance: Mapping[str, Any]) -> None:
    facts = {**result.facts, FROZEN: {"recipe": recipe_of(stage), **provenance}}
    write_result(
        folder / re.sub(r"\W+", "-", stage.name), Result(result.table, _packed(result.arrays), facts)
    )


def recipe_of(stage: Stage) -> str:
    """Like a stage's key, but the same on every machine, and whether or not earlier stages are frozen."""
    if stage.kind is load_frozen:
        return stage.inputs["source"].recipe
    return digest([stage.kind.name, stage.kind.version, _portable(dict(sorted(stage.inputs.items())))])


def _portable(value: Any) -> Any:
    if isinstance(value, Stage):
        return recipe_of(value)
    if isinstance(value, Model):
        identity = value.identity
        return _portable([identity[name] for name in ("checkpoint", "adapter", "system", "settings")])
    if isinstance(value, dict):
        return {name: _portable(inner) for name, inner in value.items()}
    return list(map(_portable, value)) if isinstance(value, list | tuple) else value


def _packed(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A lens is the one large array, so it is rounded to 8 bits. Its diagonal would dwarf a row's scale."""
    if "J" not in arrays:
        return arrays
    lens = arrays["J"].astype(np.float32)
    rest = lens * (1 - np.eye(lens.shape[1], dtype=np.float32))
    scales = np.abs(rest).max(axis=2, keepdims=True) / 127
    steps = np.round(rest / np.where(scales > 0, scales, 1)).astype(np.int8)
    return {"steps": steps, "scales": scales, "diagonals": lens.diagonal(axis1=1, axis2=2)}


def _unpacked(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    if "steps" not in arrays:
        return arrays
    diagonals = arrays["diagonals"][:, :, None] * np.eye(arrays["steps"].shape[1], dtype=np.float32)
    return {"J": (arrays["steps"] * arrays["scales"] + diagonals).astype(np.float16)}


def _damaged(folder: Path) -> InputError:
    return InputError(f"the frozen input {folder} is damaged; restore it, or delete it to have it computed")
