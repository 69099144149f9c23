"""Residual states, averaged over spans of token ids.

A pass costs only the blocks up to the deepest layer asked for. Batches are sorted by length and padded on
the right, a header that all texts share is computed once, a text that opens another is read in that one's
pass, and spans are pooled inside the hook. Where it costs less, a prefix tree replaces the batch.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from stillface.models import fast_paths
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
        """The positions that are averaged."""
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
    # Reading on from a header's cache needs a cache that we know.
    shared = network.is_known * header_length(sequences, limit=min(span.positions.start for span in spans))
    lengths = [len(sequence) - shared for sequence in sequences]
    tree_plan = fast_paths.plan_trees(sequences, network, batched_tokens=sum(lengths))

    def read_batch(rows: list[int]) -> Arrays:
        if tree_plan:
            tree = fast_paths.Tree(network, [sequences[row] for row in rows])
            paths, read = tree.paths, tree.read
        else:
            ids = network.padded([sequences[row][shared:] for row in rows])
            paths = [place * ids.shape[1] + np.arange(-shared, ids.shape[1]) for place in range(len(rows))]
            read = partial(continue_from, network, copy.deepcopy(header), ids, start=shared)
        path_of = {member: path for path, row in zip(paths, rows, strict=True) for member in members[row]}
        placed = sorted(path_of)
        states = _pooled(
            network, read, [path_of[n][: len(spans[n].ids)][spans[n].start :] for n in placed], layers
        )
        return {"states": states, "spans": np.array(placed)}

    with network.stock(), fast_paths.fused(network):
        header = None if tree_plan else read_header(network, sequences[0][:shared])
        captured = run_batches(tree_plan or by_length(lengths, network), read_batch, work)
    # Every layer's states can be gigabytes, and one batch has them in order already.
    in_order = (np.diff(captured["spans"]) > 0).all()
    return captured["states"] if in_order else captured["states"][np.argsort(captured["spans"])]


def _pooled(
    network: Network, read: Callable[[], Tensor], bags: Sequence[np.ndarray], layers: Sequence[int]
) -> np.ndarray:
    """[bag, layer, width]: the mean state over each bag of places in the flattened pass."""
    distinct = np.unique(np.concatenate(bags), return_inverse=True)
    places, members = (torch.from_numpy(array).to(network.device) for array in distinct)
    offsets = places.new_tensor([0, *np.cumsum([len(bag) for bag in bags[:-1]], dtype=int)])
    pooled: dict[int, Tensor] = {}

    def pool(layer: int, states: Tensor) -> None:
        wanted = states.flatten(0, 1).index_select(0, places.to(states.device)).to(network.device).float()
        pooled[layer] = embedding_bag(members, wanted, offsets, mode="mean")

    with network.watching(layers, pool):
        read()
    states = torch.stack([pooled[layer] for layer in layers], dim=1)
    # A GPU is still at work. The host's pages are touched meanwhile, which is most of what a copy would take.
    return (states if states.is_cpu else torch.zeros(states.shape).copy_(states)).numpy()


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
