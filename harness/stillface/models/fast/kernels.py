"""Faster kernels, swapped into transformers' own model for the length of a block.

On a GPU, its norms, activation and rotation are compiled, to make fewer trips through memory, and its
recurrence uses flash-linear-attention, if that is there. On a CPU, its weights are laid out ahead.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from stillface.models.fast import recurrence
from stillface.models.fast.compiling import compiled, compiles, of_any_size, with_any_rows
from stillface.models.fast.matmul import laid_out_forwards
from stillface.models.network import Network
from stillface.models.patches import replaced

# Each width, with and without gradients, is a variant of one compiled function.
VARIANTS = 64


@contextmanager
def fused(network: Network) -> Iterator[None]:
    """The fast kernels that suit this model and device. A small model on a GPU has none."""
    with ExitStack() as stack:
        if network.fast and network.device.type == "cpu" and not torch.is_grad_enabled():
            for layer, forward in laid_out_forwards(network.model):
                stack.enter_context(replaced(layer, "forward", forward))
        if compiles(network):
            # Donated buffers would forbid the lens its many backward passes through one graph.
            stack.enter_context(torch._functorch.config.patch(donated_buffer=False))
            stack.enter_context(torch._dynamo.config.patch(recompile_limit=VARIANTS))
            # cuDNN's attention makes a new plan for each shape, and few of ours come twice.
            stack.enter_context(
                sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])
            )
            for owner, name, value in _replacements(network):
                stack.enter_context(replaced(owner, name, value))
        yield


def is_gated(mlp: Any) -> bool:
    """In the known families, such a layer is `down_proj(act_fn(gate_proj(x)) * up_proj(x))`."""
    return all(hasattr(mlp, name) for name in ("gate_proj", "up_proj", "down_proj", "act_fn"))


def replaces_recurrence(network: Network) -> bool:
    """Whether `fused` runs this model's recurrent blocks with flash-linear-attention."""
    has_blocks = any(hasattr(block, "linear_attn") for block in network.blocks)
    return has_blocks and compiles(network) and find_spec("fla") is not None


def _replacements(network: Network) -> Iterator[tuple[Any, str, Any]]:
    has_library = replaces_recurrence(network)
    for layer in network.decoder.modules():
        if "RMSNorm" in type(layer).__name__:
            yield layer, "forward", partial(_by_rows, type(layer).forward, layer)
        elif is_gated(layer):
            yield layer, "forward", partial(_mlp, layer)
        elif hasattr(layer, "num_v_heads") and has_library:
            # The library shares key heads by itself. Told of fewer, older transformers would copy them.
            yield layer, "num_k_heads", layer.num_v_heads
    source = sys.modules[type(network.decoder).__module__]
    yield source, "apply_rotary_pos_emb", partial(_rotate, source.apply_rotary_pos_emb)
    if hasattr(source, "causal_conv1d_fn"):
        yield source, "causal_conv1d_fn", recurrence.convolve
        yield source, "causal_conv1d_update", recurrence.convolve_step
        if has_library:
            yield source, "torch_chunk_gated_delta_rule", recurrence.recur
            yield source, "torch_recurrent_gated_delta_rule", recurrence.recur_in_place


def _by_rows(function: Callable[..., Tensor], layer: Any, *inputs: Tensor) -> Tensor:
    if inputs[0].shape[:-1].numel() == 1:
        return function(layer, *inputs)
    if inputs[0].ndim == 4 and inputs[0].stride(1) < inputs[0].stride(2):
        # Gemma 3 normalises its heads after transposing them. Undoing that saves a copy here and two later.
        return _by_rows(function, layer, *(tensor.transpose(1, 2) for tensor in inputs)).transpose(1, 2)
    rows = with_any_rows(tensor.reshape(-1, tensor.shape[-1]) for tensor in inputs)
    return compiled(function)(layer, *rows).view(inputs[0].shape)


def _gate(activation: Any, gate: Tensor, up: Tensor) -> Tensor:
    return activation(gate) * up


def _mlp(layer: Any, states: Tensor) -> Tensor:
    return layer.down_proj(_by_rows(_gate, layer.act_fn, layer.gate_proj(states), layer.up_proj(states)))


def _rotate(stock: Callable[..., Any], query: Tensor, key: Tensor, cos: Tensor, sin: Tensor) -> Any:
    heads = (of_any_size(tensor, 0, 2) for tensor in (query, key))
    return compiled(stock)(*heads, *(of_any_size(tensor, 0, 1) for tensor in (cos, sin)))
