"""A shorter route through PEFT's LoRA layers, on PEFT's own parameters.

PEFT casts every input up to float32 and back, and draws a random number for each element that dropout sees.
Here the small matrices are cast down instead, the update is added inside one product, and each random number
serves four elements. The weights and the optimiser stay in float32.
"""

from functools import partial
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn

from stillface.models.fast.matmul import widened

ADAPTER = "default"


def shorten(model: nn.Module, *, frozen_as: torch.dtype | None = None) -> None:
    """Reroute the plain LoRA layers. Variants such as DoRA keep PEFT's route.

    An adapter that will not be trained is cast once, to the model's dtype, and not at every token.
    """
    for layer in model.modules():
        if isinstance(layer, LoraLayer) and _is_plain(layer):
            layer.forward = partial(_forward, layer)
            if frozen_as:
                dtype = widened(layer.lora_A[ADAPTER].weight.new_empty(0, dtype=frozen_as)).dtype
                layer.lora_A.to(dtype)
                layer.lora_B.to(dtype)


def _is_plain(layer: Any) -> bool:
    linear = isinstance(layer.base_layer, nn.Linear) and ADAPTER in layer.lora_A
    # AdaLoRA keeps bare matrices under the same names.
    linear = linear and isinstance(layer.lora_B[ADAPTER], nn.Linear)
    return linear and not layer.lora_variant and layer.lora_B[ADAPTER].bias is None


def _forward(layer: Any, inputs: Tensor) -> Tensor:
    flat = inputs.flatten(0, -2)
    outputs, flat = layer.base_layer(flat), widened(flat)
    scale = layer.scaling[ADAPTER]
    if layer.training and (rate := getattr(layer.lora_dropout[ADAPTER], "p", 0)):
        if flat.is_cpu:
            flat, scale = flat * keep_mask(flat, rate), scale / (1 - rate)
        else:
            # There random numbers are cheap, and torch's dropout is one kernel.
            flat = nn.functional.dropout(flat, rate)
    down, up = (part[ADAPTER].weight.to(flat.dtype) for part in (layer.lora_A, layer.lora_B))
    # A quantised layer's output may not be written to.
    add = Tensor.addmm_ if type(layer.base_layer) is nn.Linear else Tensor.addmm
    updated = add(widened(outputs), project_down(flat, down), up.T, alpha=scale)
    return updated.to(outputs.dtype).view(*inputs.shape[:-1], -1)


def project_down(inputs: Tensor, weight: Tensor) -> Tensor:
    """LoRA's first product. Paged sampling puts a kernel of its own here."""
    return inputs @ weight.T


def keep_mask(like: Tensor, rate: float) -> Tensor:
    """Ones, with zeros at `rate` (to one part in 65,536)."""
    words = torch.empty((like.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    draws = words.view(torch.int16)[: like.numel()].view(like.shape)
    return torch.ge(draws, round(rate * 2**16) - 2**15, out=torch.empty_like(draws)).to(like.dtype)
