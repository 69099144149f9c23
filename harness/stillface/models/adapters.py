"""Switching an adapter on and off, through PEFT. It is never merged: rounding would erase part of it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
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
from transformers.pytorch_utils import Conv1D

from stillface.errors import InputError, first_line
from stillface.models import lora
from stillface.models.network import Network
from stillface.store import Result
from stillface.study.schema import DEFAULT_TARGETS, TrainingSettings

VISION = re.compile(r"\.(visual|vision_\w+|audio_tower|multi_modal_projector|embed_vision|embed_audio)\.")
# With its embeddings, PEFT saves further copies of a module in `modules_to_save`, and never loads them.
UNUSED = re.compile(rf"{VISION.pattern}|\.(modules_to_save|original_module)\.")
ROUTER = re.compile(r"router|(^|\.)(gate|shared_expert_gate)$")
# What PEFT puts in a parameter's name, and leaves out of the file.
ADAPTER_NAME = re.compile(r"\.(modules_to_save\.)?default\b")


def lora_settings(network: Network, training: TrainingSettings) -> dict[str, Any]:
    """Only the text model's blocks are adapted. A mixture's experts are fused parameters, and stay frozen."""
    paths = {path for block in network.blocks for path, _ in block.named_modules() if path}
    matches = {name: {path for path in paths if f".{path}".endswith(f".{name}")} for name in training.targets}
    missing = [name for name in training.targets if not matches[name]]
    has_defaults = set(DEFAULT_TARGETS) <= set(training.targets)
    if wrong := [name for name in missing if not (has_defaults and name in DEFAULT_TARGETS)]:
        names = sorted({path.rpartition(".")[2] for path in _projections(network)})
        raise InputError(
            f"training.targets names {wrong[0]}, which is no module of this model; it has {', '.join(names)}"
        )
    # The defaults are Llama's names. Where a family fuses or renames those layers, its own are meant.
    targets = set().union(*matches.values(), _projections(network) if missing else ())
    if not targets:
        raise InputError(f"a {network.config.model_type} model has no layer that LoRA can train")
    # Whole paths: PEFT would take a bare name or a pattern to mean a vision tower's layers and the experts too.
    blocks = next(path for path, part in network.model.named_modules() if part is network.blocks)
    named = network.blocks.named_modules()
    return {
        "r": training.rank,
        "lora_alpha": training.alpha,
        "lora_dropout": training.dropout,
        "target_modules": [f"{blocks}.{path}" for path, _ in named if path.partition(".")[2] in targets],
        "task_type": "CAUSAL_LM",
    }


def _projections(network: Network) -> set[str]:
    """A block's linear layers. Routers are left out, and Mamba's layers, whose kernels bypass an adapter."""
    return {
        path
        for block in network.blocks
        for path, part in block.named_modules()
        if isinstance(part, torch.nn.Linear | Conv1D) and not ROUTER.search(path)
        if not re.search("Mamba|Mixer", type(block.get_submodule(path.rpartition(".")[0])).__name__)
    }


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
    return config, weights


def leaves_base_intact(config: PeftConfig, weights: Mapping[str, Tensor]) -> bool:
    """False for an adapter that replaces or rewrites base weights, as PiSSA and `modules_to_save` do."""
    plain_start = getattr(config, "init_lora_weights", None) in (True, False, "gaussian")
    return plain_start and all("lora_" in name for name in weights)


@contextmanager
def attached(
    network: Network, config: PeftConfig, weights: Mapping[str, Tensor] | None = None
) -> Iterator[Any]:
    """The adapter acts on `network` inside the block. With no `weights` it is newly initialised."""
    try:
        adapted = get_peft_model(network.model, _retargeted(network, config, weights or {}))
    except ValueError as error:
        raise InputError(f"the adapter does not fit this model: {first_line(error)}") from None
    try:
        if weights is not None:
            set_weights(network, adapted, weights)
        if network.fast:
            lora.shorten(adapted, frozen_as=None if weights is None else network.dtype)
        yield adapted.eval()
    finally:
        has_experts = getattr(adapted.active_peft_config, "target_parameters", None)
        adapted.unload().eval().requires_grad_(False)
        if has_experts:
            # PEFT swaps such a parameter out and back at every pass, which looks like an edit.
            network.take_as_loaded()


def get_weights(adapted: Any) -> dict[str, Tensor]:
    return get_peft_model_state_dict(adapted, save_embedding_layers=False)


def set_weights(network: Network, adapted: Any, weights: Mapping[str, Tensor]) -> None:
    """PEFT only warns when names differ, and the adapter then does nothing. Here that is an error."""
    own = {ADAPTER_NAME.sub("", name): tensor for name, tensor in adapted.state_dict().items()}
    names = {_text_only(name): name for name in own}
    given = {names.get(_text_only(name), name): weights[name] for name in weights if not UNUSED.search(name)}
    vocabulary = network.model.get_input_embeddings().weight.shape[0]
    given = {name: _resized(tensor, own.get(name), vocabulary) for name, tensor in given.items()}
    adapters = {ADAPTER_NAME.sub("", name) for name in adapted.state_dict() if ADAPTER_NAME.search(name)}
    if given.keys() == adapters and all(given[name].shape == own[name].shape for name in given):
        # PEFT would take these for an older library's names, and in some mixtures rename them.
        for name, tensor in given.items():
            own[name].copy_(tensor)
        return
    try:
        loaded = set_peft_model_state_dict(adapted, given)
    except (RuntimeError, KeyError) as error:
        raise InputError(
            f"the adapter does not fit this model: {str(error).splitlines()[-1].strip()}"
        ) from None
    missing = [name for name in loaded.missing_keys if ADAPTER_NAME.search(name) and not VISION.search(name)]
    if missing:
        name = ADAPTER_NAME.sub("", missing[0])
        raise InputError(f"the adapter does not fit this model: it has no weights for {name}")
    if loaded.unexpected_keys:
        raise InputError(f"the adapter does not fit this model, which has no {loaded.unexpected_keys[0]}")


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
