"""The Jacobian lens: one matrix for each layer, mapping its residual state to the last block's.

    J_l = mean over prompts, and over valid positions p, of  sum over valid q >= p of  d h_last[q] / d h_l[p]

Each row of the matrices costs one backward pass through the model. `models.fast.lens` gets them for less.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from stillface.models import fast_paths
from stillface.models.network import Network

# The first positions are attention sinks, and the last predicts nothing.
SKIPPED = 16
MIN_TOKENS = SKIPPED + 2
# Tokens in a graph of the whole model, which at 14B takes 7 MB for each.
GRAPH_TOKENS = {"cpu": 1024, "mps": 1024, "cuda": 2048}

Progress = Callable[[float, float], None]


def prompt_jacobians(network: Network, ids: Sequence[int], *, progress: Progress | None = None) -> Tensor:
    """[source layer, output, input] in float32, for every layer below the last."""
    with fast_paths.fused(network):
        jacobians = fast_paths.lens_jacobians(network, ids, skipped=SKIPPED, progress=progress)
        return plain_jacobians(network, ids, progress=progress) if jacobians is None else jacobians


def plain_jacobians(
    network: Network, ids: Sequence[int], *, copies: int | None = None, progress: Progress | None = None
) -> Tensor:
    """One forward pass on `copies` of the prompt, and a backward pass for each `copies` rows."""
    last, width = len(network.blocks) - 1, network.config.hidden_size
    copies = copies or max(1, min(width, GRAPH_TOKENS[network.device.type] // len(ids)))
    states: dict[int, Tensor] = {}

    def keep(layer: int, output: Tensor) -> None:
        states[layer] = output.requires_grad_() if layer == 0 else output

    with torch.enable_grad():
        with network.watching(range(last + 1), keep):
            network.forward(network.padded([ids[:-1]] * copies))
        target = states.pop(last)[:, SKIPPED:].sum(dim=1)
    jacobians = torch.empty(last, width, width, device=target.device)
    for first in range(0, width, copies):
        count = min(copies, width - first)
        picks = torch.zeros_like(target)
        picks[:, first:].fill_diagonal_(1)
        picks[count:] = 0
        gradients = torch.autograd.grad(target, list(states.values()), picks, retain_graph=True)
        for layer, gradient in enumerate(gradients):
            rows = gradient[:count, SKIPPED:].mean(dim=1, dtype=torch.float32)
            jacobians[layer, first : first + count] = rows.to(target.device)
        if progress:
            progress(first + count, width)
    return jacobians.cpu()
