"""The Jacobian lens: one matrix for each layer, mapping its residual state to the last block's.

    J_l = mean over prompts, and over valid positions p, of  sum over valid q >= p of  d h_last[q] / d h_l[p]

Row i comes from one backward pass, which serves every source layer. A prompt costs one forward pass on k
copies and ceil(width / k) backward passes. Gradients never need the skipped opening tokens, so those are run
once, without a graph, where the architecture allows.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from stillface.models import caches
from stillface.models.network import Network

# The first positions are attention sinks, and the last predicts nothing.
SKIPPED = 16
MIN_TOKENS = SKIPPED + 2
# Tokens in the retained graph, which at 14B takes 7 MB for each.
GRAPH_TOKENS = {"cpu": 1024, "mps": 1024, "cuda": 2048}


def prompt_jacobians(
    network: Network, ids: Sequence[int], *, progress: Callable[[float, float], None] | None = None
) -> Tensor:
    """[source layer, output, input] in float32, for every layer below the last."""
    last, width = len(network.blocks) - 1, network.config.hidden_size
    start = SKIPPED if caches.attends_to_everything(network) else 0
    tokens = ids[start:-1]
    copies = max(1, min(width, GRAPH_TOKENS[network.device.type] // len(tokens)))
    with torch.no_grad():
        header = caches.read_header(network, ids[:start])
    states: dict[int, Tensor] = {}

    def keep(layer: int, output: Tensor) -> None:
        states[layer] = output.requires_grad_() if layer == 0 else output

    with torch.enable_grad():
        with network.watching(range(last + 1), keep):
            caches.continue_from(network, header, network.padded([tokens] * copies), start=start)
        target = states.pop(last)[:, SKIPPED - start :].sum(dim=1)
    jacobians = torch.empty(last, width, width, device=target.device)
    for first in range(0, width, copies):
        count = min(copies, width - first)
        picks = torch.zeros_like(target)
        picks[:, first:].fill_diagonal_(1)
        picks[count:] = 0
        gradients = torch.autograd.grad(target, list(states.values()), picks, retain_graph=True)
        for layer, gradient in enumerate(gradients):
            rows = gradient[:count, SKIPPED - start :].mean(dim=1, dtype=torch.float32)
            jacobians[layer, first : first + count] = rows.to(target.device)
        if progress:
            progress(first + count, width)
    return jacobians.cpu()
