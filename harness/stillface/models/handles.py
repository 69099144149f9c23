"""A model as the experiments see it: a cheap handle that loads weights only when a stage must be computed."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from stillface.errors import InputError
from stillface.models.checkpoints import Checkpoint, find_checkpoint
from stillface.models.machines import PLANNED
from stillface.store import Stage, Store
from stillface.store.code import library_version
from stillface.store.store import RUNNING
from stillface.study.adapters import base_of
from stillface.study.schema import ModelSettings

if TYPE_CHECKING:
    from stillface.models.chat import Chat
    from stillface.models.network import Network

# A version of each device's arithmetic, which is in the key of every stage that runs a model. Raise it when a
# change makes capture, sampling or training round differently on that device.
ARITHMETIC = {"cpu": 3, "mps": 3, "cuda": 5}


@dataclass(frozen=True, eq=False)
class Model:
    """A checkpoint with its settings, and optionally an adapter and a system prompt: one condition.

    It is cheap, and can be an input of a stage, whose key then covers all of those. Weights load in `open`.

        terse = lab.model.instructed("Answer in five words.")
        with terse.open() as network:
            ids = network.padded([terse.chat.prompt("I lost my keys.")])
            logits = network.logits(network.forward(ids))
    """

    store: Store
    settings: ModelSettings
    checkpoint: Checkpoint
    # One of our fine-tunes, or a PEFT folder.
    adapter: Stage | Checkpoint | None = None
    system: str | None = None

    @classmethod
    def find(cls, settings: ModelSettings, store: Store) -> "Model":
        """The model that the settings name. An adapter brings the base that it names."""
        if not settings.id:
            raise InputError("the study names no model; give --model=ID_OR_FOLDER")
        found = find_checkpoint(settings.id, store, revision=settings.revision)
        if not found.is_adapter:
            return cls(store, settings, found)
        base, revision = base_of(found.name, folder=found.folder)
        return cls(store, settings, find_checkpoint(base, store, revision=revision), found)

    def treated_with(self, treatment: Stage | Checkpoint) -> "Model":
        """This model with an adapter on it, or a whole other checkpoint in its place."""
        if isinstance(treatment, Checkpoint) and not treatment.is_adapter:
            return replace(self, checkpoint=treatment, adapter=None)
        return replace(self, adapter=treatment)

    def instructed(self, system: str | None) -> "Model":
        """This model with a system prompt, or with none."""
        return replace(self, system=system)

    @property
    def bare(self) -> "Model":
        """This model without its adapter and its system prompt."""
        return replace(self, adapter=None, system=None)

    @property
    def device(self) -> str:
        """ "cpu", "cuda" or "mps", with "auto" resolved."""
        return planned.device if (planned := PLANNED.get()) else _device(self.settings.device)

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that can change the model's outputs. It stands for the model in a stage's key."""
        libraries = ["torch", "transformers", "tokenizers"]
        libraries += ["peft"] if self.adapter else []
        libraries += ["bitsandbytes"] if self.settings.quantization == "nf4" else []
        libraries += ["fla-core"] if self.device == "cuda" and find_spec("fla") else []
        return {
            "checkpoint": self.checkpoint,
            "adapter": self.adapter,
            "system": self.system,
            "settings": self.settings.model_dump(exclude={"id", "revision", "device"}),
            "device": self.device,
            "arithmetic": ARITHMETIC[self.device],
            "libraries": [library_version(name) for name in libraries],
        }

    @cached_property
    def chat(self) -> "Chat":
        """Turns text into token ids in the model's chat format, and back. It loads only the tokenizer."""
        from stillface.models.loading import load_chat

        return load_chat(self.checkpoint, self.settings, system=self.system)

    @contextmanager
    def open(self) -> Iterator["Network"]:
        """The weights, with this handle's adapter switched on until the block ends."""
        from stillface.models import loading

        network = loading.load_network(self.checkpoint, self.settings, device=self.device)
        self._refuse_altered(network)
        if self.adapter is None:
            yield network
            # Weights may be mapped from their files.
            self.checkpoint.check_unchanged()
            return
        from stillface.models import adapters

        source = self.store.get(self.adapter) if isinstance(self.adapter, Stage) else self.adapter.folder
        try:
            config, weights = adapters.read_adapter(source)
        finally:
            if isinstance(self.adapter, Checkpoint):
                self.adapter.check_unchanged()
        try:
            with adapters.attached(network, config, weights, imported=isinstance(self.adapter, Checkpoint)):
                yield network
        finally:
            if not adapters.leaves_base_intact(config, weights):
                loading.evict()

    def _refuse_altered(self, network: "Network") -> None:
        """A stage's key knows nothing of what was done to the model before the stage began."""
        if (work := RUNNING.get()) is None or work.has_opened_model:
            return
        if alteration := network.alteration():
            raise InputError(
                f"{alteration}, so {work.stage.name!r} would be stored as if of the plain model; undo that"
                " first, or do it inside a @staged function of your own"
            )
        work.has_opened_model = True


@cache
def _device(asked: str) -> str:
    if asked == "cpu":
        return asked
    import torch

    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if asked == "auto":
        return next(name for name in present if present[name])
    if not present[asked]:
        raise InputError(f"model.device is {asked}, and torch finds no such device here")
    return asked
