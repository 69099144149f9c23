"""A clone of an authors' release: its files, checked and hashed as they are read, and their tables."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from pydantic import TypeAdapter, ValidationError

from stillface.errors import InputError, Unrecorded, first_line
from stillface.replay.sources import Source
from stillface.store.results import sha256

T = TypeVar("T")
LFS_POINTER = b"version https://git-lfs"


class Clone:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # Of the files that were read, by their paths in the release.
        self.hashes: dict[str, str] = {}

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    def read(self, name: str) -> bytes:
        try:
            data = (self.folder / name).read_bytes()
        except FileNotFoundError:
            raise Unrecorded(f"the clone has no {name}") from None
        except OSError as error:
            raise InputError(f"cannot read {self.folder / name}: {error.strerror}") from None
        if data.startswith(LFS_POINTER):
            raise self.damaged(name, "it is a Git LFS pointer, so run `git lfs pull`")
        self.hashes[name] = sha256(data)
        return data

    def json(self, name: str, kind: type[T]) -> T:
        return self._parsed(name, kind, self.read(name))

    def rows(self, name: str, kind: type[T]) -> list[T]:
        """Of a JSONL file."""
        lines = [(row, line) for row, line in enumerate(self.read(name).split(b"\n"), 1) if line.strip()]
        if not lines:
            raise self.damaged(name, "it is empty")
        return [self._parsed(name, kind, line, f"row {row}") for row, line in lines]

    @contextmanager
    def shaping(self, name: str) -> Iterator[None]:
        """Around code that relies on the file's keys and lengths."""
        try:
            yield
        except KeyError as error:
            raise self.damaged(name, f"it lacks {error}") from None
        except (IndexError, ValueError) as error:
            raise self.damaged(name, first_line(error)) from None

    def damaged(self, name: str, cause: str) -> InputError:
        return InputError(f"{self.folder / name} is not as the authors released it: {cause}")

    def _parsed(self, name: str, kind: Any, data: bytes, *where: str) -> Any:
        try:
            return _adapter(kind).validate_json(data)
        except ValidationError as error:
            first = error.errors()[0]
            place = ", ".join(filter(None, [*where, ".".join(map(str, first["loc"]))]))
            raise self.damaged(name, f"{place}: {first['msg']}" if place else first["msg"]) from None


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


@dataclass
class Release(Source):
    record: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    stage_facts: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Why a stage has no table.
    absent: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def gather(self, name: str, read: Callable[..., pd.DataFrame], *arguments: Any) -> None:
        """Enter a table, or else which of its files the clone lacks."""
        try:
            self.tables[name] = read(*arguments)
        except Unrecorded as reason:
            self.absent[name] = str(reason)

    def table(self, name: str) -> pd.DataFrame:
        if name not in self.tables:
            raise self._lacking(name)
        return self.tables[name].copy()

    def facts(self, name: str) -> dict[str, Any]:
        if name not in self.stage_facts:
            raise self._lacking(name)
        return self.stage_facts[name]

    def _lacking(self, name: str) -> Unrecorded:
        return Unrecorded(self.absent.get(name, f"the release has no measurement of {name}"))
