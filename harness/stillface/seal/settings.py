"""A study as it is sealed: each setting that can change a result, with contents in the place of paths."""

import re
from pathlib import Path
from typing import Any

from stillface.errors import InputError
from stillface.lab import Lab
from stillface.models import random
from stillface.models.checkpoints import find_checkpoint
from stillface.seal.files import content
from stillface.store import Store, digest
from stillface.store.results import file_hash, sha256
from stillface.study.fields import dotted
from stillface.study.loading import MODEL_FIELDS

COMMIT = re.compile(r"[0-9a-f]{40}")


def settings_of(lab: Lab, *, strict: bool) -> dict[str, Any]:
    """By their dotted names. A model or file that cannot be found raises `InputError` only if `strict`."""
    # A field that is not set is left out, so a later version may add optional ones.
    settings = dict(dotted(lab.study.decisive_settings()))
    for name, value in settings.items():
        table, _, last = name.rpartition(".")
        revision = settings.get(f"{table}.revision")
        try:
            if last == "file":
                settings[name] = f"sha256:{_hash_of(Path(value))}"
            elif last in MODEL_FIELDS and isinstance(value, list):
                settings[name] = [_exactly(model, None, lab.store) for model in value]
            elif last in MODEL_FIELDS or (last == "model" and settings[f"{table}.kind"] == "local"):
                settings[name] = _exactly(value, revision, lab.store)
        except InputError:
            if strict:
                raise
            settings[name] = "something that cannot be found"
    return settings


def _exactly(model: str, revision: str | None, store: Store) -> str:
    """A name that fixes the weights. A hub id with no commit, or a folder, may hold others tomorrow."""
    is_pinned = COMMIT.fullmatch(model.partition("@")[2] or revision or "") and not Path(model).is_dir()
    if is_pinned or model.startswith(random.PREFIX):
        return model
    found = find_checkpoint(model, store, revision=revision)
    return f"{found.name}@{found.revision}" if found.on_hub else f"sha256:{found.revision}"


def _hash_of(path: Path) -> str:
    """A basis or a lens, with the metadata that gives a basis its layer and its emotions."""
    folder = path.parent if path.name in ("basis.json", "paper.safetensors") else path
    file = folder / "paper.safetensors" if folder.is_dir() else path
    if not file.is_file():
        raise InputError(f"there is no {file}")
    metadata = folder.glob("basis.json") if folder.is_dir() else file.parent.glob("meta*.json")
    return digest([file_hash(file), *(sha256(content(one)) for one in sorted(metadata))])
