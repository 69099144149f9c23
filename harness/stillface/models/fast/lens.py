"""The Jacobian lens of `instruments.jacobian`, with all its rows taken back together, one block at a time.

A gated MLP of width f then needs one product for each token, to form its own d x d Jacobian, in place of
three for each token and row: (f + d) d^2 multiplications and not 3 f d^2.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from stillface.models.batches import budget_on_gpu
from stillface.models.fast import kernels
from stillface.models.fast.compiling import compiled, compiles
from stillface.models.fast.matmul import widened
from stillface.models.network import Network
from stillface.models.patches import replaced

# Tokens in the autograd graph of one block.
BLOCK_TOKENS = {"cpu": 4096, "mps": 8192, "cuda": 40960}
# What this may hold off the GPU. On it, half of what the weights leave.
HOST_BUDGET = 4 << 30

Progress = Callable[[float, float], None]


def suits(network: Network, tokens: int) -> bool:
    """Whether there is room. An unknown family's blocks may pass more to each other than the residual."""
    needed = 2 * tokens * network.config.hidden_size**2 * network.dtype.itemsize
    room = budget_on_gpu(network) if network.device.type == "cuda" else HOST_BUDGET
    return network.is_known and needed <= room


@torch.no_grad()
def block_by_block(
    network: Network, ids: Sequence[int], *, skipped: int, progress: Progress | None
) -> Tensor:
    """[source layer, output, input], leaving out the first `skipped` positions."""
    last, width, tokens = len(network.blocks) - 1, network.config.hidden_size, len(ids) - 1
    most = max(1, BLOCK_TOKENS[network.device.type] // tokens)
    copies = next(count for count in range(min(most, width), 0, -1) if width % count == 0)
    calls = _calls_of_blocks(network, ids[:-1])
    # [output, position, input]: the derivative of the target by the state that the next block back gives.
    slopes = torch.eye(width, dtype=network.dtype, device=network.device)[:, None].repeat(1, tokens, 1)
    jacobians = torch.empty(last, width, width)
    for layer in range(last, 0, -1):
        block, ((states, *arguments), options) = network.blocks[layer], calls.pop()
        states = states.repeat(copies, 1, 1).requires_grad_()
        with torch.enable_grad(), ExitStack() as stack:
            if kernels.is_gated(block.mlp):
                stack.enter_context(
                    replaced(block.mlp, "forward", partial(_Linearised.apply, network, block.mlp, skipped))
                )
            output = block(states, *arguments, **options)
        # Causality keeps what is left at the skipped positions from ever reaching a valid one.
        for rows in slopes.split(copies):
            rows.copy_(torch.autograd.grad(output, states, rows.to(output.device), retain_graph=True)[0])
        del output
        jacobians[layer - 1] = slopes[:, skipped:].mean(dim=1, dtype=torch.float32)
        if progress:
            progress(last + 1 - layer, last)
    return jacobians


def _calls_of_blocks(network: Network, ids: Sequence[int]) -> list[tuple[tuple[Any, ...], dict[str, Any]]]:
    calls = []
    with ExitStack() as hooks:
        for block in network.blocks:
            hooks.enter_context(
                block.register_forward_pre_hook(lambda _, *call: calls.append(call), with_kwargs=True)
            )
        network.forward(network.padded([ids]))
    return calls


class _Linearised(torch.autograd.Function):
    """A gated MLP on copies of one prompt, whose backward pass is one product with each token's Jacobian."""

    @staticmethod
    def forward(context: Any, network: Network, mlp: Any, skipped: int, copies: Tensor) -> Tensor:
        context.skipped = skipped
        gate, up = (layer(copies[0]).requires_grad_() for layer in (mlp.gate_proj, mlp.up_proj))
        with torch.enable_grad():
            hidden = mlp.act_fn(gate) * up
        by_gate, by_up = torch.autograd.grad(hidden, (gate, up), torch.ones_like(hidden))
        gates, ups = (_weights(layer, like=copies) for layer in (mlp.gate_proj, mlp.up_proj))
        downs = _weights(mlp.down_proj, like=hidden)
        mix = compiled(_mix) if compiles(network) else _mix
        context.jacobians = downs.new_empty(len(hidden) - skipped, len(downs), len(downs))
        for jacobian, *scales in zip(context.jacobians, by_gate[skipped:], by_up[skipped:], strict=True):
            torch.mm(downs, mix(gates, ups, *scales), out=jacobian)
        return mlp.down_proj(hidden).expand_as(copies)

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[None, None, None, Tensor]:
        skipped = context.skipped
        result = torch.empty_like(slopes, dtype=context.jacobians.dtype)
        result[:, :skipped] = 0
        valid, into = (tensor[:, skipped:].transpose(0, 1) for tensor in (widened(slopes), result))
        torch.bmm(valid, context.jacobians, out=into)
        return None, None, None, result.to(slopes.dtype)


def _weights(layer: Any, *, like: Tensor) -> Tensor:
    """[output, input], read off the layer's answers, so that quantisation and an adapter are included."""
    identity = torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)
    return widened((layer(identity) - layer(torch.zeros_like(identity[:2]))[0]).T.contiguous())


def _mix(gates: Tensor, ups: Tensor, by_gate: Tensor, by_up: Tensor) -> Tensor:
    return (gates * by_gate[:, None]).addcmul_(ups, by_up[:, None])
