"""Which layers of a model our own fine-tunes adapt."""

import re
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from stillface.errors import InputError
from stillface.models.network import Network
from stillface.study.schema import DEFAULT_TARGETS, TrainingSettings

ROUTER = re.compile(r"router|(^|\.)(gate|shared_expert_gate)$")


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
    # Whole paths: to PEFT a bare name or a pattern also means a vision tower's layers and the experts.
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
