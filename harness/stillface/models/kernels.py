"""Fewer trips through a GPU's memory for the small steps between a large model's matrix products.

transformers' own norms, activation and rotation go through `torch.compile`, one small function at a time, so
each is compiled once for all blocks and lengths. The recurrence uses flash-linear-attention, if it is there.
"""

import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import pad
from transformers.activations import ACT2FN

from stillface.models.network import Network
from stillface.models.patches import replaced

# A narrower model would finish before the compiler does.
MIN_WIDTH = 2048
# Kernels are laid out for this many rows, whatever they first meet, so the order of stages moves no number.
TYPICAL_ROWS = 8192
# Each width, with and without gradients, is a variant of one function.
VARIANTS = 64
# Added under the root when a recurrent head is scaled to unit length, as both libraries do.
NORM_FLOOR = 1e-6
# torch would keep compiled kernels under /tmp, which does not outlive a restart.
CACHE, CACHE_SETTING = Path("~/.cache/stillface/kernels"), "TORCHINDUCTOR_CACHE_DIR"


def compiles(network: Network) -> bool:
    can = find_spec("triton") and (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang"))
    return bool(can) and network.on_one_gpu and network.is_known and network.config.hidden_size >= MIN_WIDTH


@contextmanager
def fused(network: Network) -> Iterator[None]:
    """It does nothing for a small model, or off the GPU."""
    with ExitStack() as stack:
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


@cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    # torch writes its default into the environment as it loads.
    if os.environ.get(CACHE_SETTING, default_cache_dir()) == default_cache_dir():
        os.environ[CACHE_SETTING] = str(CACHE.expanduser())
    # Choosing among kernels by their timing would let the rounding change from run to run.
    return torch.compile(function, dynamic=False, fullgraph=True, options={"deterministic": True})


def is_gated(mlp: Any) -> bool:
    """In the known families, such a layer is `down_proj(act_fn(gate_proj(x)) * up_proj(x))`."""
    return all(hasattr(mlp, name) for name in ("gate_proj", "up_proj", "down_proj", "act_fn"))


def _replacements(network: Network) -> Iterator[tuple[Any, str, Any]]:
    has_library = find_spec("fla") is not None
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
        yield source, "causal_conv1d_fn", _convolve
        yield source, "causal_conv1d_update", _convolve_step
        if has_library:
            yield source, "torch_chunk_gated_delta_rule", partial(_recur, source.torch_chunk_gated_delta_rule)
            yield source, "torch_recurrent_gated_delta_rule", _recur_in_place


def _of_any_size(tensor: Tensor, *dimensions: int) -> Tensor:
    view = tensor.view_as(tensor)
    for dimension in dimensions:
        if view.shape[dimension] > 1:
            torch._dynamo.maybe_mark_dynamic(view, dimension)
    return view


def _with_any_rows(tensors: Iterable[Tensor]) -> list[Tensor]:
    marked = list(tensors)
    for tensor in marked:
        torch._dynamo.mark_dynamic(tensor, 0, hint_override=TYPICAL_ROWS)
    return marked


def _by_rows(function: Callable[..., Tensor], layer: Any, *inputs: Tensor) -> Tensor:
    if inputs[0].shape[:-1].numel() == 1:
        return function(layer, *inputs)
    rows = _with_any_rows(tensor.reshape(-1, tensor.shape[-1]) for tensor in inputs)
    return compiled(function)(layer, *rows).view(inputs[0].shape)


def _gate(activation: Any, gate: Tensor, up: Tensor) -> Tensor:
    return activation(gate) * up


def _mlp(layer: Any, states: Tensor) -> Tensor:
    return layer.down_proj(_by_rows(_gate, layer.act_fn, layer.gate_proj(states), layer.up_proj(states)))


def _rotate(stock: Callable[..., Any], query: Tensor, key: Tensor, cos: Tensor, sin: Tensor) -> Any:
    heads = (_of_any_size(tensor, 0, 2) for tensor in (query, key))
    return compiled(stock)(*heads, *(_of_any_size(tensor, 0, 1) for tensor in (cos, sin)))


def _shifted_sum(states: Tensor, taps: Tensor, bias: Tensor | None, activation: Any) -> Tensor:
    padded = pad(states, (0, 0, len(taps) - 1, 0)).float()
    mixed = sum(padded[:, lag : lag + states.shape[1]] * taps[lag] for lag in range(len(taps)))
    return activation(mixed if bias is None else mixed + bias).to(states.dtype)


def _convolve(states: Tensor, weight: Tensor, bias: Tensor | None, activation: str, **_unused: Any) -> Tensor:
    """The causal convolution with channels left last, where the stock one transposes there and back."""
    by_token = _of_any_size(states.transpose(1, 2).contiguous(), 0, 1)
    return compiled(_shifted_sum)(by_token, weight.T.contiguous(), bias, ACT2FN[activation]).transpose(1, 2)


def _slide(new: Tensor, window: Tensor, weight: Tensor, bias: Tensor | None, activation: Any) -> Tensor:
    window.copy_(torch.cat([window[:, :, 1:], new], dim=2))
    mixed = (window.float() * weight).sum(dim=2)
    return activation(mixed if bias is None else mixed + bias).to(new.dtype)


def _convolve_step(
    new: Tensor, window: Tensor, weight: Tensor, bias: Tensor | None, activation: str
) -> Tensor:
    return compiled(_slide)(_of_any_size(new, 0), _of_any_size(window, 0), weight, bias, ACT2FN[activation])[
        :, :, None
    ]


@lru_cache(maxsize=4)
def _row_bounds(rows: int, length: int, device: torch.device) -> Tensor:
    return torch.arange(rows + 1, device=device) * length


def _separated(query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
    """In one pass, what the library would do in five: each made contiguous, and two of unit length."""
    wide = (heads.float() for heads in (query, key))
    units = (heads * (heads.square().sum(dim=-1, keepdim=True) + NORM_FLOOR).rsqrt() for heads in wide)
    return [heads.to(value.dtype).contiguous() for heads in (*units, value)]


def _recur(stock: Callable[..., Any], *inputs: Tensor, g: Tensor, beta: Tensor, **options: Any) -> Any:
    rows, length = g.shape[:2]
    if rows * length > 1 and options.get("use_qk_l2norm_in_kernel"):
        tokens = _with_any_rows(tensor.flatten(0, 1) for tensor in inputs)
        inputs = tuple(tensor.unflatten(0, (rows, length)) for tensor in compiled(_separated)(*tokens))
        options["use_qk_l2norm_in_kernel"] = False
    if rows == 1 or torch.is_grad_enabled():
        return stock(*inputs, g=g, beta=beta, **options)
    # Rows are laid end to end, because the library tunes its kernels again for each number of rows.
    *joined, g, beta = (tensor.flatten(0, 1)[None] for tensor in (*inputs, g, beta))
    options["cu_seqlens"] = _row_bounds(rows, length, g.device)
    output, state = stock(*joined, g=g, beta=beta, **options)
    return output[0].unflatten(0, (rows, length)), state


def _recur_in_place(*inputs: Tensor, g: Tensor, beta: Tensor, initial_state: Tensor, **_unused: Any) -> Any:
    """The state is most of what a step reads, and the stock step writes it, reads it and writes it again."""
    from fla.ops.gated_delta_rule.fused_recurrent import fused_recurrent_gated_delta_rule_fwd

    return fused_recurrent_gated_delta_rule_fwd(
        *(tensor.contiguous() for tensor in inputs),
        g=g.contiguous(),
        beta=beta.contiguous(),
        scale=inputs[0].shape[-1] ** -0.5,
        initial_state=initial_state,
        inplace_final_state=True,
        use_qk_l2norm_in_kernel=True,
    )
