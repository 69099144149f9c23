"""bfloat16 matrix products on a CPU that has no kernels for them, as with AVX2 alone.

There torch is several times slower in bfloat16 than in float32, and slower still backward. A product that
goes through float32 keeps its bfloat16 inputs and output, and accumulates as the native kernels do.
"""

from functools import cache, partial

import torch
from torch import Tensor, nn


@cache
def lacks_bfloat16() -> bool:
    return not (torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def widened(tensor: Tensor) -> Tensor:
    """The tensor in the precision that this machine multiplies fastest."""
    return tensor.float() if tensor.is_cpu and lacks_bfloat16() else tensor


def widen_linear_layers(model: nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is nn.Linear and widened(layer.weight[:0]).dtype != layer.weight.dtype:
            layer.forward = partial(_linear, layer)  # type: ignore[method-assign]


def _linear(layer: nn.Linear, inputs: Tensor) -> Tensor:
    bias = None if layer.bias is None else layer.bias.float()
    return nn.functional.linear(inputs.float(), layer.weight.float(), bias).to(inputs.dtype)
