"""Matrix products on a CPU.

With no bfloat16 kernels, as with AVX2 alone, torch is several times slower than in float32. A product that
goes through float32 keeps its bfloat16 inputs and output, and accumulates as the native kernels do.

torch also lays a weight out anew for every product. Doing that once matters most when a product has few rows,
as in sampling.
"""

import platform
from collections.abc import Callable, Iterator
from functools import cache, partial
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

# Laid-out weights are a second copy, so a larger model does without.
MAX_LAID_OUT_BYTES = 1.5e9
# The layout suits products of about this many rows.
TYPICAL_ROWS = 256

_laid_out: WeakKeyDictionary[nn.Linear, tuple[object, Tensor]] = WeakKeyDictionary()


@cache
def lacks_bfloat16() -> bool:
    """Whether this CPU has no native bfloat16 matrix products."""
    return not (torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def widened(tensor: Tensor) -> Tensor:
    """The tensor in the precision that this machine multiplies fastest."""
    return tensor.float() if tensor.is_cpu and lacks_bfloat16() else tensor


def widen_linear_layers(model: nn.Module) -> None:
    """Make bfloat16 linear layers multiply in float32, on a CPU where that is faster."""
    for layer in model.modules():
        if type(layer) is nn.Linear and widened(layer.weight[:0]).dtype != layer.weight.dtype:
            layer.forward = partial(_linear, layer)  # type: ignore[method-assign]


def _linear(layer: nn.Linear, inputs: Tensor) -> Tensor:
    bias = None if layer.bias is None else layer.bias.float()
    return nn.functional.linear(inputs.float(), layer.weight.float(), bias).to(inputs.dtype)


def laid_out_forwards(model: nn.Module) -> Iterator[tuple[nn.Linear, Callable[[Tensor], Tensor]]]:
    """A faster `forward` for each frozen layer, where this machine has one."""
    layers = [layer for layer in model.modules() if type(layer) is nn.Linear and "forward" not in vars(layer)]
    weights = {layer: layer.weight for layer in layers if not layer.weight.requires_grad}
    weights = {layer: w for layer, w in weights.items() if w.is_cpu and widened(w[:0]).dtype == w.dtype}
    size = sum(weight.nbytes for weight in weights.values())
    has_kernels = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")
    if not has_kernels or size > MAX_LAID_OUT_BYTES:
        return
    for layer, weight in weights.items():
        # By its contents, since an edit through `weight.data` leaves no other trace.
        words = weight.flatten().view(torch.int16 if weight.numel() % 4 else torch.int64)
        stamp = (weight.data_ptr(), weight._version, words.sum().item())
        if _laid_out.get(layer, (None,))[0] != stamp:
            _laid_out[layer] = stamp, torch.ops.mkldnn._reorder_linear_weight(weight, TYPICAL_ROWS)
        yield layer, partial(_laid_out_linear, layer, _laid_out[layer][1])


def _laid_out_linear(layer: nn.Linear, weight: Tensor, inputs: Tensor) -> Tensor:
    if inputs.requires_grad:
        return nn.functional.linear(inputs, layer.weight, layer.bias)
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, layer.bias, "none", [], "")
