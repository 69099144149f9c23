"""Finding a checkpoint or an adapter, and naming its exact contents, without loading it."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from stillface import hub
from stillface.errors import InputError, first_line
from stillface.models import random
from stillface.store import Result, Store, Work, digest, staged
from stillface.store.results import file_hash
from stillface.study.adapters import ADAPTER_CONFIG
from stillface.study.files import read_json

# All that a model needs besides its weights.
SMALL_FILES = ("*.json", "*.jinja", "*.txt", "*.model", "*.py")
WEIGHT_FILES = ("*.safetensors", "*.bin")


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    # The hub's commit, or a hash of the folder. It covers the tokenizer, so with a text it fixes the ids.
    revision: str
    on_hub: bool = False

    @property
    def identity(self) -> str:
        return self.revision

    @property
    def is_adapter(self) -> bool:
        return (self.folder / ADAPTER_CONFIG).is_file()

    @property
    def has_tokenizer(self) -> bool:
        return (self.folder / "tokenizer_config.json").is_file()

    @property
    def config(self) -> dict[str, Any]:
        """An adapter's settings, or a model's (those of its text part, if it is multimodal)."""
        config = read_json(self.folder / (ADAPTER_CONFIG if self.is_adapter else "config.json"))
        return config.get("text_config") or config

    @property
    def depth(self) -> int:
        return self._size("num_hidden_layers", "n_layer")

    @property
    def width(self) -> int:
        return self._size("hidden_size", "n_embd")

    def _size(self, name: str, gpt2_name: str) -> int:
        if not (size := self.config.get(name) or self.config.get(gpt2_name)):
            raise InputError(f"{self.name} is not a decoder that can be read: its config has no {name}")
        return size


def find_checkpoint(name: str, store: Store, *, revision: str | None = None) -> Checkpoint:
    """`name` is a folder, a hub id (with an optional `@revision`), or `random:<shape>`."""
    if name.startswith(random.PREFIX):
        folder = store.folder / "random" / random.fingerprint(name)[:32]
        with store.lock(folder.name):
            if not folder.is_dir():
                random.write_files(name, folder)
        return Checkpoint(name, folder, random.fingerprint(name))
    if Path(name).is_dir():
        checkpoint = Checkpoint(name, Path(name), _folder_hash(Path(name), store))
    else:
        checkpoint = _from_hub(name, revision)
    if not checkpoint.is_adapter and not (checkpoint.folder / "config.json").is_file():
        raise InputError(f"{name} is not a model or an adapter: it has no config.json or {ADAPTER_CONFIG}")
    return checkpoint


def _from_hub(name: str, revision: str | None) -> Checkpoint:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    repository, _, pinned = name.partition("@")
    disable_progress_bars()
    # A commit that is cached needs no call, and a stored run should make none.
    is_commit = re.fullmatch("[0-9a-f]{40}", pinned or revision or "")
    download = snapshot_download if is_commit else partial(hub.fetch, snapshot_download)
    try:
        folder = download(
            repository,
            revision=pinned or revision,
            allow_patterns=[*SMALL_FILES, "adapter_model.*"],
            ignore_patterns=["*/*"],
        )
    except (OSError, ValueError) as error:
        cause = first_line(error)
        raise InputError(f"model {name!r} is not a folder, and the hub did not give it ({cause})") from None
    return Checkpoint(repository, Path(folder), Path(folder).name, on_hub=True)


def _folder_hash(folder: Path, store: Store) -> str:
    if not any(file for pattern in WEIGHT_FILES for file in folder.glob(pattern)):
        raise InputError(f"{folder} holds no weights ({' or '.join(WEIGHT_FILES)})")
    files = sorted(file for pattern in (*SMALL_FILES, *WEIGHT_FILES) for file in folder.glob(pattern))
    # Large weights take a minute to hash, so that is done again only when a file has been touched.
    stamps = {str(file.absolute()): [file.stat().st_size, file.stat().st_ctime_ns] for file in files}
    return store.get(hash_files(f"hash {folder.name}", stamps=stamps)).facts["sha256"]


@staged(version=1)
def hash_files(work: Work, *, stamps: dict[str, list[int]]) -> Result:
    hashes = {Path(file).name: file_hash(Path(file)) for file in work.track(list(stamps))}
    return Result(facts={"sha256": digest(hashes)})
