"""Every private name of torch and transformers that is used outside `fast/`.

These have no public equivalent, and may change in any release. Look here first when an upgrade breaks.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves


def attention_implementation(config: Any) -> str:
    """The name of the attention function that a model with this config calls, such as "sdpa"."""
    return config._attn_implementation


def set_attention_implementation(config: Any, name: str) -> None:
    """The public `set_attn_implementation` inspects every module, which is too slow for each pass."""
    config._attn_implementation = name


def forward_hooks(model: nn.Module) -> list[Callable[..., Any]]:
    """The hooks that run before or after any of the model's modules, global ones included."""
    tables = [nn.modules.module._global_forward_pre_hooks, nn.modules.module._global_forward_hooks]
    for layer in model.modules():
        tables += [layer._forward_pre_hooks, layer._forward_hooks]
    return [hook for table in tables for hook in table.values()]


def count_weight_edits(model: nn.Module) -> int:
    """A number that rises whenever one of the model's parameters is changed in place."""
    return sum(parameter._version for parameter in model.parameters())


def tensors_in(nested: object) -> list[Tensor]:
    """All the tensors in nested lists, tuples and dictionaries."""
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]
