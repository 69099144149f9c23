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

from stillface.models.products import widened

ADAPTER = "default"


def shorten(model: nn.Module) -> None:
    """Reroute the plain LoRA layers. Variants such as DoRA keep PEFT's route."""
    for layer in model.modules():
        if isinstance(layer, LoraLayer) and _is_plain(layer):
            layer.forward = partial(_forward, layer)


def _is_plain(layer: Any) -> bool:
    linear = isinstance(layer.base_layer, nn.Linear) and ADAPTER in layer.lora_A
    return linear and not layer.lora_variant and layer.lora_B[ADAPTER].bias is None


def _forward(layer: Any, inputs: Tensor) -> Tensor:
    outputs = layer.base_layer(inputs)
    flat = widened(inputs.flatten(0, -2))
    scale = layer.scaling[ADAPTER]
    if layer.training and (rate := getattr(layer.lora_dropout[ADAPTER], "p", 0)):
        flat, scale = flat * keep_mask(flat, rate), scale / (1 - rate)
    down, up = (part[ADAPTER].weight.to(flat.dtype) for part in (layer.lora_A, layer.lora_B))
    updated = torch.addmm(widened(outputs.flatten(0, -2)), flat @ down.T, up.T, alpha=scale)
    return updated.to(outputs.dtype).view_as(outputs)


def keep_mask(like: Tensor, rate: float) -> Tensor:
    """Ones, with zeros at `rate` (to one part in 65,536)."""
    if not like.is_cpu:
        # Random numbers are cheap there, and MPS cannot draw all 64 bits.
        return torch.empty_like(like).bernoulli_(1 - rate)
    words = torch.empty((like.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    draws = words.view(torch.int16)[: like.numel()].view(like.shape)
    return torch.ge(draws, round(rate * 2**16) - 2**15, out=torch.empty_like(draws)).to(like.dtype)
