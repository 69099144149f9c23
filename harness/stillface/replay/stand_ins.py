"""Models, files and texts that have a name and a shape, and nothing behind them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import pandas as pd

from stillface.errors import Unrecorded
from stillface.models.checkpoints import Checkpoint
from stillface.models.handles import Model
from stillface.store import Store
from stillface.study.schema import Study

Record = Mapping[str, Any]


@dataclass(frozen=True)
class RecordedCheckpoint(Checkpoint):
    blocks: int = 0
    adapts: bool = False

    @property
    def is_adapter(self) -> bool:
        return self.adapts

    @property
    def config(self) -> dict[str, Any]:
        return {"num_hidden_layers": self.blocks, "hidden_size": 1}


class StandIns:
    """What `Lab.look_up` gives its `in_replay`: models made from what a report says of its models."""

    def __init__(self, study: Study, store: Store, record: Record) -> None:
        self.store, self.record = store, record
        # Any other device would be looked for through torch.
        self.settings = study.model.model_copy(update={"device": "cpu"})

    @property
    def base(self) -> Model:
        return self.model(self.said("model"))

    def said(self, *path: str) -> Any:
        """A field of the report."""
        value: Any = self.record
        for name in path:
            if name not in value:
                raise Unrecorded(f"the report has no {'.'.join(path)}")
            value = value[name]
        return value

    def checkpoint(self, name: str, revision: str, *, adapts: bool = False) -> Checkpoint:
        return RecordedCheckpoint(name, Path(), revision, blocks=self.said("model", "blocks"), adapts=adapts)

    def model(self, said: Record) -> Model:
        return Model(self.store, self.settings, self.checkpoint(said["id"], said["revision"]))


def blank_table(*columns: str, split: Sequence[str] = ()) -> pd.DataFrame:
    """With a row of each split, so that the replay's source, and not the design, finds one absent."""
    table = pd.DataFrame("", index=range(len(split) or 1), columns=list(columns))
    return table.assign(split=split) if split else table


def blank_texts(stimuli: Any) -> dict[str, Any]:
    """An empty string for each of a dataclass's single texts."""
    return {field.name: "" for field in fields(stimuli) if field.type is str}
