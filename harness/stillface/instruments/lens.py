"""Stages that fit or load a Jacobian lens. Either gives `J`, as [source layer, output, input] in float16."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stillface import hub
from stillface.errors import InputError, first_line
from stillface.models.handles import Model
from stillface.store import Result, Work, staged
from stillface.store.results import file_hash

# What torch raises for a file that is cut short, and Python for a dictionary of another form.
MALFORMED = (RuntimeError, OSError, EOFError, LookupError, TypeError, ValueError, AttributeError)


@staged(version=1)
def fit_lens(work: Work, *, model: Model, texts: list[str], prompts: int, tokens: int) -> Result:
    """The mean over the first `prompts` texts that are long enough, each cut to `tokens`."""
    from stillface.instruments.jacobian import MIN_TOKENS, prompt_jacobians

    usable = [ids[:tokens] for ids in map(model.chat.raw, texts) if len(ids) >= MIN_TOKENS][:prompts]
    if not usable:
        raise InputError(f"no text of the lens corpus has the {MIN_TOKENS} tokens that fitting needs")
    running = work.restore("sum") or Result(arrays={"sum": np.zeros(1, np.float32)}, facts={"done": 0})
    with model.open() as network:
        for index in range(running.facts["done"], len(usable)):
            with work.part(index, len(usable)):
                jacobians = prompt_jacobians(network, usable[index], progress=work.progress).numpy()
            running = Result(arrays={"sum": running.arrays["sum"] + jacobians}, facts={"done": index + 1})
            work.save("sum", running)
    lens = (running.arrays["sum"] / len(usable)).astype(np.float16)
    return Result(arrays={"J": lens}, facts={"prompts": len(usable), "tokens": sum(map(len, usable))})


@dataclass(frozen=True)
class PublishedLens:
    """A `torch.save` dictionary with `J` (layer to matrix) and `n_prompts`, on disk or on the hub."""

    identity: str
    path: Path | None = None

    @classmethod
    def in_file(cls, path: Path) -> "PublishedLens":
        if not path.is_file():
            raise InputError(f"the lens {path} is not a file")
        return cls(file_hash(path), path)

    @classmethod
    def on_hub(cls, address: str) -> "PublishedLens":
        if address.count("/") < 2 or "@" not in address:
            raise InputError(f"lens.hub = {address!r} must be owner/repository/path@revision")
        return cls(address)

    def fetch(self) -> Path:
        from huggingface_hub import hf_hub_download

        if self.path:
            return self.path
        address, _, revision = self.identity.rpartition("@")
        owner, repository, name = address.split("/", 2)
        try:
            return Path(hub.fetch(hf_hub_download, f"{owner}/{repository}", name, revision=revision))
        except (OSError, ValueError) as error:
            raise InputError(f"the hub did not give the lens {address}: {first_line(error)}") from None


@staged(version=1)
def load_lens(work: Work, *, source: PublishedLens, depth: int, width: int) -> Result:
    import pickle

    import torch

    path = source.fetch()
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
        matrices = {int(layer): matrix.detach().half() for layer, matrix in saved["J"].items()}
    except (pickle.UnpicklingError, *MALFORMED):
        raise InputError(f"{path} is not a lens: it must hold plain tensors, by layer, under `J`") from None
    if sorted(matrices) != list(range(depth - 1)) or any(
        m.shape != (width, width) for m in matrices.values()
    ):
        raise InputError(
            f"{path} is a lens for another model; this one needs layers 0-{depth - 2} at width {width}"
        )
    lens = torch.stack([matrices[layer] for layer in range(depth - 1)]).numpy()
    return Result(arrays={"J": lens}, facts={"prompts": saved.get("n_prompts"), "sha256": file_hash(path)})
