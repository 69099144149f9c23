"""Weights and tokenizers from a checkpoint. One set of weights is in memory at a time."""

import logging
import os
from functools import lru_cache, partial
from typing import Any

import torch
import transformers
import transformers.modeling_utils
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

from stillface import hub
from stillface.errors import InputError, first_line
from stillface.models import fast_paths, memory, random, self_check
from stillface.models.chat import Chat
from stillface.models.checkpoints import Checkpoint
from stillface.models.network import Network
from stillface.models.patches import replaced
from stillface.study.files import read_json
from stillface.study.schema import ModelSettings

BITSANDBYTES_KERNEL = "kernels-community/quantization-bitsandbytes"
WEIGHT_SETTINGS = {"dtype", "quantization", "trust_remote_code", "fast"}

_slot: dict[tuple[object, ...], Network] = {}


def load_chat(checkpoint: Checkpoint, settings: ModelSettings, *, system: str | None) -> Chat:
    """The checkpoint's chat format, with its context length and stop tokens."""
    tokenizer = _tokenizer(checkpoint, settings.trust_remote_code, settings.chat_template)
    generation = checkpoint.folder / "generation_config.json"
    stops = (read_json(generation) if generation.is_file() else checkpoint.config).get("eos_token_id")
    context = checkpoint.config.get("max_position_embeddings") or checkpoint.config.get("n_positions")
    return Chat(
        tokenizer,
        context=context or tokenizer.model_max_length,
        stop_ids=[stops] if isinstance(stops, int) else stops or [],
        system=system,
    )


def load_network(checkpoint: Checkpoint, settings: ModelSettings, *, device: str) -> Network:
    """The checkpoint's weights, which stay loaded until others are asked for."""
    key = (checkpoint.revision, device, *settings.model_dump(include=WEIGHT_SETTINGS).values())
    memory.give_back()
    if key not in _slot:
        evict()
        network = Network(_load_weights(checkpoint, settings, device), fast=settings.fast)
        fast_paths.prepare(network)
        checkpoint.check_unchanged()
        # Before the first pass, or cuBLAS's workspace would be cut from a large block that loading freed, and
        # would hold on to all of it.
        torch.cuda.empty_cache()
        self_check.settle(network, checkpoint.name)
        _slot[key] = network
    return _slot[key]


def evict() -> None:
    """Free the loaded weights."""
    for network in _slot.values():
        # Whoever still holds the wrapper must not keep the weights alive.
        vars(network).clear()
    _slot.clear()
    memory.release_gpu()


@lru_cache(maxsize=4)
def _tokenizer(checkpoint: Checkpoint, trust_remote_code: bool, chat_template: str | None) -> Any:
    quieten()
    try:
        tokenizer = AutoTokenizer.from_pretrained(checkpoint.folder, trust_remote_code=trust_remote_code)
    except (OSError, ValueError) as error:
        raise _unloadable(checkpoint, error) from None
    checkpoint.check_unchanged()
    # A multimodal model may keep its template with its processor.
    shared = checkpoint.folder / "chat_template.json"
    own = tokenizer.chat_template or (read_json(shared).get("chat_template") if shared.is_file() else None)
    tokenizer.chat_template = chat_template or own
    return tokenizer


def _load_weights(checkpoint: Checkpoint, settings: ModelSettings, device: str) -> Any:
    quieten()
    _fetch_no_kernel()
    if device == "cpu":
        memory.keep_within_a_stage()
    dtype = getattr(torch, settings.dtype)
    options: dict[str, Any] = {"dtype": dtype, "device_map": "auto" if device == "cuda" else device}
    if checkpoint.config.get("attn_logit_softcapping"):
        options["attn_implementation"] = "eager"  # The fused kernel has no soft cap.
    if settings.quantization == "nf4" and not checkpoint.quantization:
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
        )
    try:
        if checkpoint.name.startswith(random.PREFIX):
            config = AutoConfig.from_pretrained(checkpoint.folder)
            weights = random.draw_weights(checkpoint.name, config, dtype=dtype, device=device)
            # Loading would reserve room on the device for a second copy of them.
            with replaced(transformers.modeling_utils, "caching_allocator_warmup", lambda *_, **__: None):
                model, loaded = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)].from_pretrained(
                    None,
                    config=config,
                    state_dict=weights,
                    output_loading_info=True,
                    **options | {"device_map": device},
                )
        else:
            load = _model_class(checkpoint, settings.trust_remote_code).from_pretrained
            model, loaded = (partial(hub.fetch, load) if checkpoint.on_hub else load)(
                checkpoint.name,
                revision=checkpoint.revision if checkpoint.on_hub else "main",
                trust_remote_code=settings.trust_remote_code,
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # They are refused below, by name.
                **options,
            )
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        raise _unloadable(checkpoint, error) from None
    if missing := sorted(loaded["missing_keys"]):
        raise InputError(f"{checkpoint.name} lacks {len(missing)} of its weights, such as {missing[0]}")
    if misshapen := sorted(loaded["mismatched_keys"]):
        raise InputError(f"{checkpoint.name}'s config does not fit its weights, such as {misshapen[0][0]}")
    # Weights that accelerate keeps elsewhere would be copied in again for every token.
    if any(parameter.is_meta for parameter in model.parameters()):
        raise InputError(
            f"{checkpoint.name} does not fit in the GPU's free memory; "
            'set model.quantization = "nf4", or make more GPUs visible'
        )
    for module in model.modules():
        # bitsandbytes repacks NF4 weights at the first CPU inference, and later gradients are silently wrong.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    return model.eval().requires_grad_(False)


def _model_class(checkpoint: Checkpoint, trust_remote_code: bool) -> Any:
    """Some text models, such as Ministral 3, are published only inside a multimodal one."""
    kind = type(AutoConfig.from_pretrained(checkpoint.folder, trust_remote_code=trust_remote_code))
    if kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return AutoModelForCausalLM
    is_wrapped = kind in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    return transformers.AutoModelForImageTextToText if is_wrapped else AutoModelForCausalLM


def _unloadable(checkpoint: Checkpoint, error: Exception) -> InputError:
    if "trust_remote_code" in str(error):
        return InputError(
            f"{checkpoint.name} runs its own code; if you trust it, set model.trust_remote_code"
        )
    return InputError(f"cannot load {checkpoint.name}: {first_line(error)}")


def quieten() -> None:
    """The libraries' notices would bury the verdicts. Missing weights, which matter, are checked at load."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)


def _fetch_no_kernel() -> None:
    """PEFT imports bitsandbytes, which asks the hub for a CPU kernel that only repacked weights would use."""
    overrides = os.environ.get("LOCAL_KERNELS", "")
    if BITSANDBYTES_KERNEL not in overrides:
        os.environ["LOCAL_KERNELS"] = f"{overrides}:{BITSANDBYTES_KERNEL}={os.devnull}".lstrip(":")
