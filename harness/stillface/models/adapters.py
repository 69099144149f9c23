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

from stillface.errors import InputError, first_line
from stillface.models import lora
from stillface.models.network import Network
from stillface.store import Result
from stillface.study.schema import TrainingSettings

VISION = re.compile(r"\.(visual|vision_tower|multi_modal_projector)\.")


def lora_settings(network: Network, training: TrainingSettings) -> dict[str, Any]:
    """The targets are those that name a module. A mixture's experts are fused parameters, and stay frozen."""
    modules = {name.rpartition(".")[2] for name, _ in network.blocks.named_modules()}
    if not (targets := [name for name in training.targets if name in modules]):
        linear = {
            n.rpartition(".")[2] for n, part in network.blocks.named_modules() if hasattr(part, "weight")
        }
        raise InputError(
            f"training.targets names no module of this model, which has {', '.join(sorted(linear))}"
        )
    return {
        "r": training.rank,
        "lora_alpha": training.alpha,
        "lora_dropout": training.dropout,
        "target_modules": targets,
        "task_type": "CAUSAL_LM",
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
            set_weights(adapted, weights)
        lora.shorten(adapted, frozen_as=None if weights is None else network.dtype)
        yield adapted.eval()
    finally:
        adapted.unload().eval().requires_grad_(False)


def get_weights(adapted: Any) -> dict[str, Tensor]:
    return get_peft_model_state_dict(adapted, save_embedding_layers=False)


def set_weights(adapted: Any, weights: Mapping[str, Tensor]) -> None:
    """PEFT only warns when names differ, and the adapter then does nothing. Here that is an error."""
    expected = {_text_only(name): name for name in get_weights(adapted) if not VISION.search(name)}
    given = {_text_only(name): tensor for name, tensor in weights.items() if not VISION.search(name)}
    if missing := sorted(expected.keys() - given.keys()):
        raise InputError(f"the adapter does not fit this model: it has no weights for {missing[0]}")
    try:
        loaded = set_peft_model_state_dict(adapted, {expected.get(name, name): given[name] for name in given})
    except RuntimeError as error:
        raise InputError(
            f"the adapter does not fit this model: {str(error).splitlines()[-1].strip()}"
        ) from None
    if loaded.unexpected_keys:
        raise InputError(f"the adapter does not fit this model, which has no {loaded.unexpected_keys[0]}")


def _text_only(name: str) -> str:
    """A multimodal wrapper and its text-only class differ by this segment."""
    return name.replace(".language_model.", ".")


def _retargeted(network: Network, config: PeftConfig, weights: Mapping[str, Tensor]) -> PeftConfig:
    """A pattern or a path may name the other class's modules, so the weights say which are meant."""
    config = copy(config)
    config.base_model_name_or_path = None  # PEFT warns when the base has moved.
    targets = getattr(config, "target_modules", None) or []
    if isinstance(targets, str) or any("." in target for target in targets):
        adapted = {_text_only(name).partition(".lora_")[0] for name in weights if ".lora_" in name}
        modules = (name for name, _ in network.model.named_modules())
        found = {name for name in modules if _text_only(f"base_model.model.{name}") in adapted}
        config.target_modules = found or targets
    return config
