"""A basis made elsewhere: the authors' `.pt` with its metadata, or a file or folder of stillface's own."""

import json
import pickle
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy
from pydantic import AliasChoices, AliasPath, BaseModel, Field
from safetensors import SafetensorError, safe_open

from stillface.errors import InputError
from stillface.instruments.basis import Basis, Narratives, unit
from stillface.instruments.extraction import held_out_predictions, states_at
from stillface.models.handles import Model
from stillface.store import Result, Work, staged
from stillface.store.results import file_hash
from stillface.study.files import read_json, validated
from stillface.study.narratives import emotion_name

# In the header of a file of directions.
ORIGIN = "origin"


class Origin(BaseModel):
    """What a basis was extracted from. Each field has our name first, and then the authors'."""

    model: str = Field(validation_alias=AliasChoices("model", "model_id"))
    revision: str | None = None
    adapter: str | None = None
    width: int = Field(validation_alias=AliasChoices("width", "hidden_dim"))
    emotions: list[str] = Field(validation_alias=AliasChoices("emotions", "emotion_order"), min_length=1)
    layer: int = Field(
        validation_alias=AliasChoices(AliasPath("recipes", "paper", "layer"), "best_layer", "layer"), ge=0
    )


@dataclass(frozen=True)
class ReadyBasis:
    file: Path
    sha256: str
    origin: Origin

    @property
    def identity(self) -> list[object]:
        return [self.sha256, self.origin]


def short_name(model: str) -> str:
    """A model's name without its owner or parent folders, which mirrors and copies do not keep."""
    cached = re.search(r"models--.+?--([^/\\]+)[/\\]snapshots", model)
    return (cached[1] if cached else re.split(r"[/\\]", model.rstrip("/\\"))[-1]).lower()


def find_basis(path: Path, *, sha256: str | None, model: Model) -> ReadyBasis:
    """The basis at `path`, if it has that hash and was extracted from that model."""
    folder = path.parent if path.name in ("basis.json", "paper.safetensors") else path
    file = folder / "paper.safetensors" if folder.is_dir() else path
    if not file.is_file():
        raise InputError(f"basis.file: there is no {file}")
    described = _origin_inside(file)
    if not (sha256 or described or folder.is_dir()):
        raise InputError(f"set basis.sha256 to the SHA-256 that is published for {file.name}")
    found = file_hash(file)
    if sha256 and sha256.strip().lower() != found:
        raise InputError(f"{file} has the SHA-256 {found}, which is not basis.sha256")
    metadata = file if described else folder / "basis.json" if folder.is_dir() else _metadata_beside(file)
    origin = validated(Origin, described or read_json(metadata), metadata)
    if problem := _mismatch(origin, model):
        raise InputError(f"the basis {path} cannot read {model.checkpoint.name}: {problem}")
    return ReadyBasis(file, found, origin)


@staged(version=1)
def read_directions(work: Work, *, ready: ReadyBasis) -> Result:
    directions, origin = _load(ready.file), ready.origin
    emotions = [emotion_name(name) for name in origin.emotions]
    if directions.shape != (len(emotions), origin.width) or len(set(emotions)) < len(emotions):
        raise InputError(
            f"{ready.file} has the shape {directions.shape}, and its metadata gives "
            f"{len(set(emotions))} distinct emotions of width {origin.width}"
        )
    directions = unit(directions)
    if (broken := ~np.isfinite(directions).all(axis=1)).any():
        raise InputError(f"{ready.file}: the direction of {emotions[broken.argmax()]} is zero or not finite")
    source = {"file": ready.file.name, "sha256": ready.sha256, "model": origin.model}
    facts = {"layer": origin.layer, "emotions": emotions, "training_accuracy_by_layer": {}, "ready": source}
    return Result(arrays={"directions": directions}, facts=facts)


@staged(version=1)
def adopt_basis(work: Work, *, directions: Result, captured: Result, narratives: pd.DataFrame) -> Result:
    """In the shape of an extracted basis, with predictions for the held-out narratives of its emotions."""
    parts = Narratives.of(narratives, directions.facts["emotions"])
    states = states_at(captured, directions.facts["layer"])
    predictions = held_out_predictions(Basis(**directions.arrays), states, parts)
    return Result(predictions, directions.arrays, directions.facts)


def directions_file(basis: Result, model: Model) -> bytes:
    """A safetensors file of `directions`, [name, width], whose header says all that `find_basis` needs."""
    checkpoint = model.checkpoint
    origin = Origin(
        model=checkpoint.name if checkpoint.on_hub else short_name(checkpoint.name),
        revision=checkpoint.revision,
        adapter=short_name(model.adapter.name) if model.adapter else None,
        width=checkpoint.width,
        emotions=basis.facts["emotions"],
        layer=basis.facts["layer"],
    )
    return safetensors.numpy.save(
        {"directions": basis.arrays["directions"]}, {ORIGIN: origin.model_dump_json()}
    )


def _origin_inside(file: Path) -> Any:
    with suppress(SafetensorError, ValueError), safe_open(file, framework="numpy") as tensors:
        return json.loads((tensors.metadata() or {}).get(ORIGIN, "null"))
    return None


def _metadata_beside(file: Path) -> Path:
    """Of several, `meta_TAG.json` belongs to the file that has TAG in its name."""
    found = sorted(file.parent.glob("meta*.json"))
    if len(found) > 1:
        found = [one for one in found if f"{one.stem.removeprefix('meta')}_" in f"_{file.stem}_"]
    if len(found) != 1:
        raise InputError(f"{file} needs one meta*.json beside it, giving its model, layer and emotion order")
    return found[0]


def _mismatch(origin: Origin, model: Model) -> str | None:
    checkpoint, adapter = model.checkpoint, model.adapter.name if model.adapter else ""
    if short_name(origin.adapter or "") != short_name(adapter):
        return f"it was extracted with {origin.adapter or 'no adapter'} on the model"
    if origin.width != checkpoint.width:
        return f"it has width {origin.width}, and the model {checkpoint.width}"
    if origin.layer >= checkpoint.depth:
        return f"it is from block {origin.layer}, and the model has {checkpoint.depth} blocks"
    if origin.revision == checkpoint.revision:
        return None
    if short_name(origin.model) != short_name(checkpoint.name):
        return f"it was extracted from {origin.model}"
    # A hub's commit and a folder's hash differ in length, and say nothing about each other.
    if len(origin.revision or "") == len(checkpoint.revision):
        return f"it was extracted from revision {origin.revision}, not {checkpoint.revision}"
    return None


def _load(file: Path) -> np.ndarray:
    try:
        if file.suffix == ".safetensors":
            return safetensors.numpy.load_file(file)["directions"].astype(np.float32)
        import torch

        return torch.load(file, map_location="cpu", weights_only=True).detach().float().numpy()
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, KeyError, AttributeError):
        raise InputError(f"{file} does not hold a plain tensor of directions") from None
