"""A lab with no model, store or judge's key, over which the experiments' own designs are laid out.

Building a stage computes nothing and a replay needs only its name, so its inputs can be stand-ins. That
holds for a user's own stages as well.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from stillface.errors import InputError, Unrecorded
from stillface.lab import Lab, S, T
from stillface.replay.sources import Source
from stillface.replay.stand_ins import StandIns
from stillface.store import Result, Stage, Store
from stillface.study.schema import Study


class RecordedStore(Store):
    """It has no folder, and computes nothing."""

    def __init__(self, source: Source) -> None:
        self.source, self.folder, self.seconds = source, Path(), {}

    def has(self, stage: Stage) -> bool:
        return True

    def ensure(self, stages: Sequence[Stage]) -> None:
        return

    def facts(self, stage: Stage) -> dict[str, Any]:
        return self.source.facts(stage.name)

    def get(self, stage: Stage) -> Result:
        raise Unrecorded(f"it reads {stage.name} from the store, and a replay has only tables and facts")


class RecordedLab(Lab):
    def __init__(self, study: Study, source: Source) -> None:
        super().__init__(study, RecordedStore(source))
        self.source = source
        self._stand_ins = StandIns(study, self.store, source.record)

    def table(self, stage: Stage) -> pd.DataFrame:
        return self.source.table(stage.name)

    def look_up(self, find: Callable[[], T], *, in_replay: Callable[[StandIns], T]) -> T:
        return in_replay(self._stand_ins)

    @cached_property
    def original(self) -> Lab | None:
        """A lab with the very texts that were measured, if this machine has them."""
        lab = Lab(self.study, self.store)
        with suppress(InputError):
            if (hashes := self.source.record.get("stimuli")) and lab.stimulus_hashes == hashes:
                return lab
        return None

    def texts(self, kind: type[S]) -> S:
        return self.original.texts(kind) if self.original else kind.stand_in(self.source.record)
