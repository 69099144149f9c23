"""Reading words out of residual states, through a lens and a model's own norm and head."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stillface.models.network import Network


def placed(network: Network, matrix: np.ndarray | Tensor) -> Tensor:
    """A layer's lens in float32, where the model's norm is."""
    matrix, device = torch.as_tensor(matrix), network.last_device
    # From pinned memory it goes up three times as fast.
    return (matrix.pin_memory() if matrix.is_cpu and device.type == "cuda" else matrix).to(device).float()


def transported(network: Network, states: Tensor, matrix: np.ndarray | Tensor | None) -> Tensor:
    """`J h` in float32, or with no matrix the states themselves, where the model's norm is."""
    states = states.to(network.last_device, torch.float32)
    return states if matrix is None else states @ placed(network, matrix).T


def selected_logits(network: Network, states: Tensor, ids: Sequence[int] | np.ndarray) -> Tensor:
    """[state, id] logits from only those rows of the head."""
    head = network.head
    normed = network.norm(states.to(network.dtype))
    rows = torch.as_tensor(ids, device=head.weight.device)
    bias = None if head.bias is None else head.bias[rows].float()
    weight = head.weight[rows].float()
    return network.logits(
        normed, head=lambda inputs: torch.nn.functional.linear(inputs.float(), weight, bias)
    )


def single_token_variants(tokenizer: Any, word: str) -> list[int]:
    """The ids of the word's lower-case and capitalised forms, spaced or not, that are one token."""
    forms = [space + form for form in (word.lower(), word.capitalize()) for space in ("", " ")]
    encoded = (tokenizer.encode(form, add_special_tokens=False) for form in forms)
    return list(dict.fromkeys(ids[0] for ids in encoded if len(ids) == 1))


def best_rank(logits: Tensor, ids: Sequence[int]) -> Tensor:
    """In each row of full-vocabulary logits, the rank from 1 of the best of these ids."""
    # Counted so that a NaN ranks last, not first.
    return torch.count_nonzero(~(logits <= logits[:, list(ids)].amax(dim=1, keepdim=True)), dim=1) + 1
