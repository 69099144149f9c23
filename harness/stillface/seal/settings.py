"""A study as it is sealed: each setting that can change a result, with contents in the place of paths."""

import re
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any

from stillface.errors import InputError
from stillface.lab import Lab
from stillface.models import random
from stillface.models.checkpoints import find_checkpoint
from stillface.seal.files import content, files_under
from stillface.store import Store, digest
from stillface.store.results import file_hash, sha256
from stillface.study.fields import NAMES_A_MODEL, dotted, type_at, types_in
from stillface.study.judging import SERVED

COMMIT = re.compile(r"[0-9a-f]{40}")
TEXTS = (".csv", ".json", ".jsonl", ".md", ".tsv", ".txt")


def settings_of(lab: Lab, *, strict: bool) -> dict[str, Any]:
    """By their dotted names. A model or file that cannot be found raises `InputError` only if `strict`."""
    # A field that is not set is left out, so a later version may add optional ones.
    settings = dict(dotted(lab.study.decisive_settings()))
    if lab.study.leave_out:
        settings["leave_out"] = sorted(lab.study.leave_out)
    for name, value in settings.items():
        types = types_in(reduce(type_at, name.split("."), type(lab.study)))
        revision, kind = (
            settings.get(f"{name.rpartition('.')[0]}.{field}") for field in ("revision", "kind")
        )
        exactly: Callable[[str], str]
        if Path in types:
            exactly = _contents_of
        elif NAMES_A_MODEL in types and kind not in SERVED:
            exactly = partial(_weights_of, revision=revision, store=lab.store)
        else:
            continue
        try:
            settings[name] = list(map(exactly, value)) if isinstance(value, list) else exactly(value)
        except InputError:
            if strict:
                raise
            settings[name] = "something that cannot be found"
    return settings


def _weights_of(model: str, *, revision: str | None, store: Store) -> str:
    """A name that fixes the weights. A hub id with no commit, or a folder, may hold others tomorrow."""
    is_pinned = COMMIT.fullmatch(model.partition("@")[2] or revision or "") and not Path(model).is_dir()
    if is_pinned or model.startswith(random.PREFIX):
        return model
    found = find_checkpoint(model, store, revision=revision)
    return f"{found.name}@{found.revision}" if found.on_hub else f"sha256:{found.revision}"


def _contents_of(given: str) -> str:
    """A file or folder. A basis or a lens has metadata beside it, which gives its layer and its names."""
    path = Path(given)
    folder = path.parent if path.name in ("basis.json", "paper.safetensors") else path
    if (folder / "paper.safetensors").is_file():
        file, metadata = folder / "paper.safetensors", folder.glob("basis.json")
    elif path.is_file():
        file, metadata = path, path.parent.glob("meta*.json")
    elif path.is_dir():
        return f"sha256:{digest({name: file_hash(path / name) for name in sorted(files_under(path, '.'))})}"
    else:
        raise InputError(f"there is no {path}")
    # A text's line ends are left to whoever checks it out.
    own = sha256(content(file)) if file.suffix in TEXTS else file_hash(file)
    return f"sha256:{digest([own, *(sha256(content(one)) for one in sorted(metadata))])}"
