"""Finding a checkpoint or an adapter, and naming its exact contents, without loading it."""

import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from stillface import hub
from stillface.errors import InputError, first_line
from stillface.models import random
from stillface.store import Result, Store, Work, digest, staged
from stillface.store.results import file_hash
from stillface.study.adapters import ADAPTER_CONFIG, check_is_peft, point_to_checkpoints
from stillface.study.files import read_json

# All that a model needs besides its weights.
SMALL_FILES = ("*.json", "*.jinja", "*.txt", "*.model", "*.py")
WEIGHT_FILES = ("*.safetensors", "*.bin")
# Formats that people take for PEFT's or transformers', by a file that gives each away.
OTHER_FORMATS = {"*.gguf": "GGUF", "adapters.safetensors": "MLX", "adapters.npz": "MLX", "*.onnx": "ONNX"}

Stamps = dict[str, list[int]]


@dataclass(frozen=True)
class Checkpoint:
    """The files of a model or of a PEFT adapter, at one exact revision. `find_checkpoint` makes one."""

    name: str
    folder: Path
    # The hub's commit, or a hash of the folder. It covers the tokenizer, so with a text it fixes the ids.
    revision: str
    on_hub: bool = False
    # Each file's size and time of change when a folder was hashed.
    stamps: Stamps | None = field(default=None, compare=False)

    def check_unchanged(self) -> None:
        """Raise `InputError` if the files have changed since they were hashed. Call it after reading them."""
        if self.stamps and _stamps(self.folder) != self.stamps:
            raise InputError(
                f"{self.name} has changed since the run began; copy it to a folder that training does not"
                " write to, and run again"
            )

    @property
    def identity(self) -> str:
        """What stands for the checkpoint in a stage's key."""
        return self.revision

    @property
    def is_adapter(self) -> bool:
        """Whether it is a PEFT adapter, and not a whole model."""
        return (self.folder / ADAPTER_CONFIG).is_file()

    @property
    def has_tokenizer(self) -> bool:
        """Whether a tokenizer was saved with it."""
        return (self.folder / "tokenizer_config.json").is_file()

    @property
    def config(self) -> dict[str, Any]:
        """An adapter's settings, or a model's (those of its text part, if it is multimodal)."""
        config = read_json(self.folder / (ADAPTER_CONFIG if self.is_adapter else "config.json"))
        return config.get("text_config") or config

    @property
    def quantization(self) -> dict[str, Any]:
        """How the saved weights are quantised. A multimodal config says so outside its text part."""
        whole = {} if self.is_adapter else read_json(self.folder / "config.json")
        return whole.get("quantization_config") or self.config.get("quantization_config") or {}

    @property
    def depth(self) -> int:
        """The number of transformer blocks."""
        return self._size("num_hidden_layers", "n_layer", "n_layers", "num_layers")

    @property
    def width(self) -> int:
        """The size of the residual stream."""
        return self._size("hidden_size", "n_embd", "d_model", "n_embed")

    def _size(self, *names: str) -> int:
        config = self.config
        # Nemotron-H gives only the kind of each block.
        kinds = config.get("layers_block_type") or config.get("hybrid_override_pattern") or ()
        size = next(filter(None, map(config.get, names)), len(kinds) * ("n_layer" in names))
        if not size or config.get("is_encoder_decoder"):
            cause = "it has an encoder" if size else f"its config has no {names[0]}"
            raise InputError(f"{self.name} is not a decoder that can be read: {cause}")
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
        checkpoint = _from_folder(name, store)
    elif Path(name).is_file():
        kind = next(
            (f"in {kind} format" for pattern, kind in OTHER_FORMATS.items() if Path(name).match(pattern)), ""
        )
        raise InputError(f"{name} is {kind or 'a file'}; give the folder that transformers or PEFT saved")
    else:
        checkpoint = _from_hub(name, revision)
    if not checkpoint.is_adapter and not (checkpoint.folder / "config.json").is_file():
        raise InputError(f"{name} is not a model or an adapter: it has no config.json or {ADAPTER_CONFIG}")
    if checkpoint.is_adapter:
        check_is_peft(name, checkpoint.config)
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


def _from_folder(name: str, store: Store) -> Checkpoint:
    folder = Path(name)
    if not (folder / "config.json").is_file() and not (folder / ADAPTER_CONFIG).is_file():
        point_to_checkpoints(folder)
    if not any(file for pattern in WEIGHT_FILES for file in folder.glob(pattern)):
        other = next((kind for pattern, kind in OTHER_FORMATS.items() if any(folder.glob(pattern))), None)
        found = f"; it is in {other} format" if other else ""
        raise InputError(f"{folder} holds no weights ({' or '.join(WEIGHT_FILES)}){found}")
    # Large weights take a minute to hash, so that is done again only when a file has been touched.
    stamps = _stamps(folder)
    revision = store.get(hash_files(f"hash {folder.name}", stamps=stamps)).facts["sha256"]
    checkpoint = Checkpoint(name, folder, revision, stamps=stamps)
    checkpoint.check_unchanged()
    return checkpoint


def _stamps(folder: Path) -> Stamps:
    files = sorted(file for pattern in (*SMALL_FILES, *WEIGHT_FILES) for file in folder.glob(pattern))
    return {str(file.absolute()): [file.stat().st_size, file.stat().st_ctime_ns] for file in files}


@staged(version=1)
def hash_files(work: Work, *, stamps: dict[str, list[int]]) -> Result:
    """One hash of these files. Their sizes and times are the key, so an untouched folder is hashed once."""
    hashes = {Path(file).name: file_hash(Path(file)) for file in work.track(list(stamps))}
    return Result(facts={"sha256": digest(hashes)})
