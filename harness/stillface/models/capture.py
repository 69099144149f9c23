"""Residual states, averaged over spans of token ids.

A pass costs only the blocks up to the deepest layer asked for. Batches are sorted by length and padded on
the right, a header that all texts share is computed once, a text that opens another is read in that one's
pass, and spans are pooled inside the hook.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from stillface.models.batches import Arrays, by_length, header_length, run_batches
from stillface.models.caches import continue_from, read_header
from stillface.models.network import Network
from stillface.store import Work


@dataclass(frozen=True)
class Span:
    """The mean over `ids[start:]`. A negative start counts from the end, so -1 is the last token."""

    ids: Sequence[int]
    start: int = -1

    @property
    def positions(self) -> range:
        return range(len(self.ids))[self.start :]


@torch.no_grad()
def capture(
    network: Network, spans: Sequence[Span], *, layers: Sequence[int], work: Work | None = None
) -> np.ndarray:
    """[span, layer, width] in float32, in the caller's order."""
    if not all(span.positions for span in spans):
        raise ValueError("a span has no positions")
    passes = _share_passes(spans)
    sequences, members = list(passes), list(passes.values())
    shared = header_length(sequences, limit=min(span.positions.start for span in spans))
    with network.stock():
        header = read_header(network, sequences[0][:shared])

    def read_batch(rows: list[int]) -> Arrays:
        ids = network.padded([sequences[row][shared:] for row in rows])
        placed = [(place, member) for place, row in enumerate(rows) for member in members[row]]
        bags = [place * ids.shape[1] - shared + np.array(spans[member].positions) for place, member in placed]
        tokens = torch.from_numpy(np.concatenate(bags))
        offsets = torch.tensor([0, *np.cumsum([len(bag) for bag in bags[:-1]], dtype=int)])
        pooled: dict[int, Tensor] = {}

        def pool(layer: int, states: Tensor) -> None:
            flat = states.flatten(0, 1).float()
            pooled[layer] = embedding_bag(tokens.to(flat.device), flat, offsets.to(flat.device), mode="mean")

        with network.stock(), network.watching(layers, pool):
            continue_from(network, copy.deepcopy(header), ids, start=shared)
        states = np.stack([pooled[layer].cpu().numpy() for layer in layers], axis=1)
        return {"states": states, "spans": np.array([member for _, member in placed])}

    plan = by_length([len(sequence) - shared for sequence in sequences], network)
    read = run_batches(plan, read_batch, work)
    return read["states"][np.argsort(read["spans"])]


@torch.no_grad()
def every_position(network: Network, ids: Sequence[int], *, layers: Sequence[int]) -> Tensor:
    """[layer, position, width] for one unpadded text, in float32 on the CPU: the plain way to capture."""
    states: dict[int, Tensor] = {}

    def keep(layer: int, output: Tensor) -> None:
        states[layer] = output[0].float().cpu()

    with network.stock(), network.watching(layers, keep):
        network.forward(network.padded([ids]))
    return torch.stack([states[layer] for layer in layers])


def capture_plainly(network: Network, spans: Sequence[Span], *, layers: Sequence[int]) -> np.ndarray:
    """What `capture` must equal."""
    pooled = [every_position(network, span.ids, layers=layers)[:, span.start :].mean(dim=1) for span in spans]
    return torch.stack(pooled).numpy()


def _share_passes(spans: Sequence[Span]) -> dict[tuple[int, ...], list[int]]:
    """The sequences to run, each with the spans that it opens with."""
    passes: dict[tuple[int, ...], list[int]] = {}
    longer: tuple[int, ...] = ()
    # In reverse dictionary order, a sequence comes right after those that extend it.
    for ids, index in sorted(((tuple(span.ids), index) for index, span in enumerate(spans)), reverse=True):
        if longer[: len(ids)] != ids:
            longer = ids
        passes.setdefault(longer, []).append(index)
    return passes
