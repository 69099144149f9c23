"""How far a pooled sampler has come, and the checkpoint from which a killed run resumes."""

from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import numpy as np
import torch

from stillface.models.fast.prefixes import Layers, Prefix
from stillface.models.network import Network
from stillface.store import Result


@dataclass
class Draft:
    """A reply in progress. The last of its prompt's and its own tokens has yet to be read."""

    request: int
    stream: np.random.Generator
    reply: list[int] = field(default_factory=list)


@dataclass
class Progress:
    """All that a killed run needs to go on as if it had not stopped."""

    # For each call so far, its replies. One that has not finished is empty.
    calls: list[list[list[int]]] = field(default_factory=list)
    # For each call, how many rows decode together.
    rows: list[int] = field(default_factory=list)
    halved: int = 0
    slots: list[Draft | None] = field(default_factory=list)
    pool: Layers = field(default_factory=list)
    known: list[Prefix] = field(default_factory=list)
    learned: list[Prefix] = field(default_factory=list)

    def saved(self, *, with_drafts: bool) -> Result:
        """As a checkpoint. `with_drafts` also keeps the unfinished replies and their caches."""
        replies = list(chain.from_iterable(self.calls))
        # Millions of tokens, which would be slow as JSON.
        arrays = {
            "tokens": np.fromiter(chain.from_iterable(replies), np.int32),
            "lengths": np.fromiter(map(len, replies), np.int32),
        }
        facts: dict[str, Any] = {
            "calls": list(map(len, self.calls)),
            "rows": self.rows,
            "halved": self.halved,
        }
        if not with_drafts:
            return Result(arrays=arrays, facts={**facts, "slots": [], "known": [], "learned": []})
        facts["slots"] = [
            slot and [slot.request, slot.stream.bit_generator.state, slot.reply] for slot in self.slots
        ]
        facts |= {"known": [list(p.ids) for p in self.known], "learned": [list(p.ids) for p in self.learned]}
        for cache, layers in enumerate([self.pool, *(prefix.layers for prefix in self.known + self.learned)]):
            for block, pair in enumerate(layers):
                arrays |= {f"{cache} {block} {side}": _array(tensor) for side, tensor in enumerate(pair)}
        return Result(arrays=arrays, facts=facts)

    @classmethod
    def restored(cls, saved: Result, network: Network) -> "Progress":
        """From what `saved` gave."""
        arrays, facts = saved.arrays, saved.facts

        def layers(cache: int) -> Layers:
            blocks = range(len(network.blocks) if f"{cache} 0 0" in arrays else 0)
            pairs = (
                [_tensor(arrays[f"{cache} {block} {side}"], network) for side in (0, 1)] for block in blocks
            )
            return [(first, second) for first, second in pairs]

        replies = (reply.tolist() for reply in np.split(arrays["tokens"], arrays["lengths"].cumsum()))
        calls = [list(islice(replies, count)) for count in facts["calls"]]
        prefixes = [Prefix(ids, layers(1 + n)) for n, ids in enumerate(facts["known"] + facts["learned"])]
        slots, known = [slot and _draft(*slot) for slot in facts["slots"]], len(facts["known"])
        return cls(
            calls, facts["rows"], facts["halved"], slots, layers(0), prefixes[:known], prefixes[known:]
        )


def _array(tensor: torch.Tensor) -> np.ndarray:
    """NumPy has no bfloat16, so those go as 16-bit integers."""
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).cpu().numpy()


def _tensor(array: np.ndarray, network: Network) -> torch.Tensor:
    tensor = torch.from_numpy(array).to(network.device, copy=True)
    return tensor.view(torch.bfloat16) if tensor.dtype == torch.int16 else tensor


def _draft(request: int, state: dict[str, Any], reply: list[int]) -> Draft:
    stream = np.random.default_rng()
    stream.bit_generator.state = state
    return Draft(request, stream, reply)
