"""A result on disk: a folder of Parquet, safetensors and JSON, written whole or not at all."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy

from stillface.errors import InputError

FORMAT = 1
MANIFEST, TABLE, ARRAYS = "result.json", "table.parquet", "arrays.safetensors"
DRAFT = ".draft"


@dataclass(frozen=True, eq=False)
class Result:
    """What a stage returns: `Result(table)`, with arrays and a few facts if it has them."""

    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    # Small JSON values. The report shows them beside the stage.
    facts: dict[str, Any] = field(default_factory=dict)


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def file_hash(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def whole_folder(folder: Path) -> Iterator[Path]:
    """A draft that takes the place of `folder` once the block has finished.

    No system call swaps two folders, so the old one waits at `set_aside(folder)` until the new one is in.
    """
    draft = folder.with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}{DRAFT}")
    draft.mkdir(parents=True)
    try:
        yield draft
        if folder.exists():
            shutil.rmtree(set_aside(folder), ignore_errors=True)
            folder.rename(set_aside(folder))
        draft.rename(folder)
        shutil.rmtree(set_aside(folder), ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def set_aside(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.previous")


def write_result(folder: Path, result: Result) -> None:
    with whole_folder(folder) as draft:
        if len(result.table.columns):
            result.table.to_parquet(draft / TABLE, index=False)
        if result.arrays:
            arrays = {name: np.asarray(array, order="C") for name, array in result.arrays.items()}
            safetensors.numpy.save_file(arrays, draft / ARRAYS)
        # As they will be read back, so that the checksum holds. NumPy's numbers become plain ones.
        facts = json.loads(json.dumps(result.facts, default=_plain))
        contents = {"facts": facts, "files": {file.name: file_hash(file) for file in draft.iterdir()}}
        manifest = {"format": FORMAT, **contents, "checksum": _checksum(contents)}
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
        if result.arrays:
            # safetensors ignores the umask, which would lock a colleague out of a shared store.
            shutil.copymode(draft / MANIFEST, draft / ARRAYS)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """A file that is there and cannot be read may well be sound, so it is not made again."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"cannot read {error.filename or path}: {error.strerror}; put that right, or set --store"
        ) from None


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """A result's facts and file hashes, or None if they are absent or damaged."""
    with reading(folder), suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        manifest = json.loads((folder / MANIFEST).read_bytes())
        contents = {"facts": manifest["facts"], "files": manifest["files"]}
        if manifest["format"] == FORMAT and manifest["checksum"] == _checksum(contents):
            return contents
    return None


def read_result(folder: Path) -> Result | None:
    """The result in `folder`, or None if it is absent or damaged."""
    manifest = read_manifest(folder)
    if manifest is None:
        return None
    files = manifest["files"]
    # Another process that finds the same damage may remove the folder at any moment.
    with reading(folder), suppress(FileNotFoundError):
        if all(file_hash(folder / name) == files[name] for name in files):
            return Result(
                table=pd.read_parquet(folder / TABLE) if TABLE in files else pd.DataFrame(),
                arrays=safetensors.numpy.load_file(folder / ARRAYS) if ARRAYS in files else {},
                facts=manifest["facts"],
            )
    return None


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be one of a result's facts")


def _checksum(contents: dict[str, Any]) -> str:
    return sha256(json.dumps(contents).encode())
