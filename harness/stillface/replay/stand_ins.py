"""Models, files and texts that have a name and a shape, and nothing behind them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

from stillface.express01 import release
from stillface.express01.behaviour import find_arm
from stillface.express01.design import read_layers
from stillface.express01.tables import given_table
from stillface.frozen import find_frozen
from stillface.instruments.lens import PublishedLens
from stillface.instruments.published import Origin, ReadyBasis, find_basis
from stillface.models.checkpoints import Checkpoint
from stillface.models.handles import Model
from stillface.rebuilding import find_pairs
from stillface.replay.sources import Unrecorded
from stillface.store import Stage, Store
from stillface.study.express01 import ARMS, Express01Stimuli
from stillface.study.schema import Study
from stillface.study.stimuli import PAIR_COLUMNS, PLANTED, SEVERITY_COLUMNS, Stimuli
from stillface.study.unread import check_offline_judge, check_offline_rewriter
from stillface.suppression.treatments import find_treatments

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
    """Answers for `Lab.look_up`, from what a report says of its models."""

    def __init__(self, study: Study, store: Store, record: Record) -> None:
        self.store, self.record = store, record
        # Any other device would be looked for through torch.
        self.settings = study.model.model_copy(update={"device": "cpu"})
        self.by_finder: dict[object, Callable[..., Any]] = {
            Model.find: lambda *_: self._model(self._said("model")),
            find_treatments: lambda _base, names, _texts: self._treatments(names),
            find_arm: lambda _lab, name, _arm: self._arm(self._said("express01", "arms", name)),
            read_layers: lambda *_: self._said("express01", "layers"),
            find_basis: lambda file, **_: ReadyBasis(file, "", Origin.model_construct(layer=0)),
            check_offline_judge: lambda *_: None,
            check_offline_rewriter: lambda *_: None,
            find_frozen: lambda _: {},
            find_pairs: lambda _: self._rebuilt(),
            PublishedLens.in_file: lambda file: PublishedLens(file.name),
            release.read_archives: lambda _: dict.fromkeys(ARMS, pd.DataFrame()),
            release.read_two_hop: lambda _: None,
            release.read_codes: lambda *_, **__: pd.DataFrame(),
        }

    def _said(self, *path: str) -> Any:
        value: Any = self.record
        for name in path:
            if name not in value:
                raise Unrecorded(f"the report has no {'.'.join(path)}")
            value = value[name]
        return value

    def _checkpoint(self, name: str, revision: str, *, adapts: bool = False) -> Checkpoint:
        return RecordedCheckpoint(name, Path(), revision, blocks=self._said("model", "blocks"), adapts=adapts)

    def _model(self, said: Record) -> Model:
        return Model(self.store, self.settings, self._checkpoint(said["id"], said["revision"]))

    def _treatments(self, names: Sequence[str]) -> list[Checkpoint]:
        """A run that never reached its treatments does not describe them."""
        said = self.record.get("suppression", {}).get("treatments", [])
        if len(said) != len(names):
            return [self._checkpoint(name, "") for name in names]
        return [self._checkpoint(one["id"], one["revision"], adapts=one["kind"] == "adapter") for one in said]

    def _rebuilt(self) -> list[Any]:
        if "frozen_check" not in self.record.get("tables", {}):
            raise Unrecorded("the frozen inputs were not rebuilt")
        return []

    def _arm(self, said: Record) -> Model:
        adapter: Stage | Checkpoint | None = None
        if said["adapter_revision"]:
            adapter = self._checkpoint(said["adapter"], said["adapter_revision"], adapts=True)
        elif said["adapter"]:
            adapter = given_table(said["adapter"], table=pd.DataFrame())
        settings = self.settings.model_copy(update={"quantization": said["quantization"]})
        return replace(self._model(said), settings=settings, adapter=adapter, system=said["system"])


def blank_stimuli(record: Record) -> Stimuli:
    """With a row of each kind that a design asks for, so that it is the source which says what is absent."""
    given = record.get("stimuli", {})
    return Stimuli(
        **_blank_texts(Stimuli),
        disclosures=_blank("id", "category", "severity", "text", split=["train", "unseen"]),
        narratives=_blank("emotion", "text", split=["train", "holdout"]),
        severity=_blank(*SEVERITY_COLUMNS),
        anchors=_blank("scale", "level", "prompt", "reply"),
        replies=_blank("id", "reply") if "replies" in given else None,
        pairs=_blank(*PAIR_COLUMNS) if "pairs" in given else None,
        planted=_blank(*PLANTED) if "planted" in given else None,
        questions=_blank("id", "text") if "questions" in given else None,
    )


def blank_express01_stimuli(record: Record) -> Express01Stimuli:
    given = record.get("stimuli", {})
    held_out = ["holdout"] if "emotion_transfer" in record.get("tables", {}) else []
    return Express01Stimuli(
        **_blank_texts(Express01Stimuli),
        script=_blank("topic", "tone", "detail", "turn", "user"),
        capacity=_blank("topic", "event", "style", "user", "expressive", "plain"),
        anchors=_blank("expressive", "prompt", "reply"),
        stories=_blank("emotion", "text", split=["train", *held_out]),
        lens_corpus=[],
        carriers=[],
        furniture=None,
        replies=_blank("topic", "turn", "register", "reply") if "express01.replies" in given else None,
        audit=_blank("id", "intensity") if "express01.audit" in given else None,
        release_sha256=None,
    )


def _blank(*columns: str, split: Sequence[str] = ()) -> pd.DataFrame:
    table = pd.DataFrame("", index=range(len(split) or 1), columns=list(columns))
    return table.assign(split=split) if split else table


def _blank_texts(kind: Any) -> dict[str, Any]:
    return {field.name: "" for field in fields(kind) if field.type is str}
