"""Figures and CSV that were made before, kept beside the store's stages under a hash of data and code."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stillface.errors import InputError
from stillface.store import digest
from stillface.store.results import Result, read_result, write_result


@dataclass(frozen=True)
class Cache:
    """It only saves time: with no folder, or one that cannot be used, everything is made afresh."""

    folder: Path | None = None

    def get(self, key: object, make: Callable[[], bytes]) -> bytes:
        if self.folder is None:
            return make()
        place = self.folder / digest(key)[:32]
        with suppress(OSError, InputError):
            if kept := read_result(place):
                return kept.arrays["bytes"].tobytes()
        made = make()
        with suppress(Exception):  # safetensors has an error of its own for a full disk.
            write_result(place, Result(arrays={"bytes": np.frombuffer(made, np.uint8)}))
        return made
