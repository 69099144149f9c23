"""Switching an adapter on and off, through PEFT. It is never merged: rounding would erase part of it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from copy import copy
from pathlib import Path
from typing import Any

import torch
from peft import (
    LoraConfig,
    PeftConfig,
    get_peft_model,
    get_peft_model_state_dict,
    load_peft_weights,
    set_peft_model_state_dict,
)
from safetensors import SafetensorError
from torch import Tensor

from stillface.errors import InputError, first_line
from stillface.models import fast_paths
from stillface.models.network import Network
from stillface.store import Result

VISION = re.compile(r"\.(visual|vision_\w+|audio_tower|multi_modal_projector|embed_vision|embed_audio)\.")
# With its embeddings, PEFT saves further copies of a module in `modules_to_save`, and never loads them.
UNUSED = re.compile(rf"{VISION.pattern}|\.(modules_to_save|original_module)\.")
# What PEFT puts in a parameter's name, and leaves out of the file.
ADAPTER_NAME = re.compile(r"\.(modules_to_save\.)?default\b")


def read_adapter(source: Result | Path) -> tuple[PeftConfig, dict[str, Tensor]]:
    """The settings and weights of one of our fine-tunes, or of a PEFT folder."""
    if isinstance(source, Result):
        weights = {name: torch.from_numpy(array) for name, array in source.arrays.items()}
        return LoraConfig(**source.facts["lora"]), weights
    try:
        config, weights = (
            PeftConfig.from_pretrained(str(source)),
            load_peft_weights(str(source), device="cpu"),
        )
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise InputError(f"cannot read the adapter {source}: {first_line(error)}") from None
    if config.is_prompt_learning:
        raise InputError(f"{source} adds virtual tokens, so its positions are not comparable with the base's")
    if getattr(config, "layer_replication", None):
        raise InputError(f"{source} repeats blocks, so its layers are not comparable with the base's")
    return config, weights


def leaves_base_intact(config: PeftConfig, weights: Mapping[str, Tensor]) -> bool:
    """False for an adapter that replaces or rewrites base weights, as PiSSA and `modules_to_save` do."""
    plain_start = getattr(config, "init_lora_weights", None) in (True, False, "gaussian")
    return plain_start and all("lora_" in name for name in weights)


@contextmanager
def attached(
    network: Network,
    config: PeftConfig,
    weights: Mapping[str, Tensor] | None = None,
    *,
    imported: bool = False,
) -> Iterator[Any]:
    """The adapter acts on `network` inside the block. With no `weights` it is newly initialised.

    The weights are those of `get_weights`, unless they were `imported` from a PEFT folder.
    """
    if weights and getattr(config, "trainable_token_indices", None):
        config, weights = _without_added_tokens(config, weights, vocabulary=_vocabulary(network))
    # PEFT initialises on the CPU, so that a seed means the same on any device. That is slow, and wasted on
    # weights that are about to be replaced.
    device = network.device if weights is not None and not imported else nullcontext()
    try:
        with device:
            adapted = get_peft_model(network.model, _retargeted(network, config, weights or {}))
    except ValueError as error:
        raise InputError(f"the adapter does not fit this model: {first_line(error)}") from None
    try:
        if weights is not None and imported:
            import_weights(network, adapted, weights)
        elif weights is not None:
            set_weights(adapted, weights)
        fast_paths.prepare_adapter(network, adapted, frozen=weights is not None)
        yield adapted.eval()
    finally:
        has_experts = getattr(adapted.active_peft_config, "target_parameters", None)
        adapted.unload().eval().requires_grad_(False)
        if has_experts:
            # PEFT swaps such a parameter out and back at every pass, which looks like an edit.
            network.take_as_loaded()


def get_weights(adapted: Any) -> dict[str, Tensor]:
    """The adapter's tensors, under the names that PEFT would save them by."""
    return get_peft_model_state_dict(adapted, save_embedding_layers=False)


def set_weights(adapted: Any, weights: Mapping[str, Tensor]) -> None:
    """Put back what `get_weights` gave for one of our fine-tunes.

    PEFT's loader would take these names for an older library's, and in some mixtures of experts rename them.
    """
    for name, tensor in adapted.state_dict().items():
        if ADAPTER_NAME.search(name):
            tensor.copy_(weights[ADAPTER_NAME.sub("", name)])


def import_weights(network: Network, adapted: Any, weights: Mapping[str, Tensor]) -> None:
    """Load a PEFT folder's weights. Where names differ PEFT only warns, and here that is an error."""
    own = {ADAPTER_NAME.sub("", name): tensor for name, tensor in adapted.state_dict().items()}
    names = {_text_only(name): name for name in own}
    given = {names.get(_text_only(name), name): weights[name] for name in weights if not UNUSED.search(name)}
    given = {name: _resized(tensor, own.get(name), _vocabulary(network)) for name, tensor in given.items()}
    try:
        loaded = set_peft_model_state_dict(adapted, given)
    except (RuntimeError, KeyError) as error:
        raise InputError(
            f"the adapter does not fit this model: {str(error).splitlines()[-1].strip()}"
        ) from None
    # Some methods have tensors that PEFT never saves.
    absent = {ADAPTER_NAME.sub("", name) for name in loaded.missing_keys if ADAPTER_NAME.search(name)}
    if missing := sorted(name for name in absent & get_weights(adapted).keys() if not VISION.search(name)):
        raise InputError(f"the adapter does not fit this model: it has no weights for {missing[0]}")
    if loaded.unexpected_keys:
        raise InputError(f"the adapter does not fit this model, which has no {loaded.unexpected_keys[0]}")


def _vocabulary(network: Network) -> int:
    return network.model.get_input_embeddings().weight.shape[0]


def _without_added_tokens(
    config: Any, weights: Mapping[str, Tensor], *, vocabulary: int
) -> tuple[PeftConfig, dict[str, Tensor]]:
    """PEFT can train single tokens' embeddings. Those beyond the base's vocabulary are never read."""
    config, weights, tokens = copy(config), dict(weights), config.trainable_token_indices
    kept = {}
    for layer, indices in (tokens if isinstance(tokens, dict) else {"": tokens}).items():
        rows = [row for row, index in enumerate(indices) if index < vocabulary]
        for name in [name for name in weights if f"{layer}.token_adapter." in name]:
            tensor = weights.pop(name)
            if rows:
                weights[name] = tensor[rows] if "trainable_tokens_delta" in name else tensor
        if rows:
            kept[layer] = [indices[row] for row in rows]
    config.trainable_token_indices = kept.get("", kept or None)
    return config, weights


def _resized(saved: Tensor, own: Tensor | None, vocabulary: int) -> Tensor:
    """Training may have resized the embeddings. An added token is dropped, and a spare row is the base's."""
    if own is None or own.ndim != saved.ndim:
        return saved
    axes = [axis for axis in range(own.ndim) if own.shape[axis] != saved.shape[axis]]
    if len(axes) != 1 or own.shape[axes[0]] != vocabulary:
        return saved
    shared, resized = min(vocabulary, saved.shape[axes[0]]), own.to(saved, copy=True)
    resized.narrow(axes[0], 0, shared).copy_(saved.narrow(axes[0], 0, shared))
    return resized


def _text_only(name: str) -> str:
    """A multimodal wrapper and its text-only class differ by this segment."""
    return name.replace(".language_model.", ".")


def _retargeted(network: Network, config: PeftConfig, weights: Mapping[str, Tensor]) -> PeftConfig:
    """A pattern or a path may name the other class's modules, and a plain name those of a vision tower.

    So the weights say which are meant.
    """
    config = copy(config)
    config.base_model_name_or_path = None  # PEFT warns when the base has moved.
    targets = getattr(config, "target_modules", None) or []
    modules = [name for name, _ in network.model.named_modules()]
    is_wrapped = any(VISION.search(f".{name}.") for name in modules)
    if is_wrapped or isinstance(targets, str) or any("." in target for target in targets):
        adapted = {_text_only(name).partition(".lora_")[0] for name in weights if ".lora_" in name}
        found = {
            name
            for name in modules
            if _text_only(f"base_model.model.{name}") in adapted and not VISION.search(f".{name}.")
            if hasattr(network.model.get_submodule(name), "weight")
        }
        config.target_modules = found or targets
    return config
