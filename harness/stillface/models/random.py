"""Models with random weights, for tests and timing: `random:<shape>` or `random:<shape>@<seed>`."""

import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stillface.errors import InputError
from stillface.store import digest
from stillface.store.results import whole_folder

if TYPE_CHECKING:
    import torch

PREFIX = "random:"
# Raise this when the weights or the tokenizer that a name gives would change.
VERSION = 1
WORDS = Path(__file__).with_name("random_words.txt")
CONTROL_TOKENS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def _attention(width: int, mlp: int, depth: int, heads: int, kv_heads: int, head: int) -> dict[str, Any]:
    return {
        "hidden_size": width,
        "intermediate_size": mlp,
        "num_hidden_layers": depth,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head,
    }


def _recurrence(key_heads: int, value_heads: int, head: int) -> dict[str, Any]:
    return {
        "model_type": "qwen3_5_text",
        "linear_num_key_heads": key_heads,
        "linear_num_value_heads": value_heads,
        "linear_key_head_dim": head,
        "linear_value_head_dim": head,
    }


_TINY = _attention(64, 128, 6, 4, 2, 16)
# A window shorter than a prompt, and a cap that the logits exceed, so that ignoring either would show.
_GEMMA = {**_TINY, "sliding_window": 12, "query_pre_attn_scalar": 16}
SHAPES: dict[str, dict[str, Any]] = {
    "qwen3_5": {**_TINY, **_recurrence(2, 2, 16), "full_attention_interval": 2},
    "llama": {**_TINY, "model_type": "llama"},
    "qwen2": {**_TINY, "model_type": "qwen2"},
    "qwen3": {**_TINY, "model_type": "qwen3"},
    "qwen3_moe": {
        **_TINY,
        "model_type": "qwen3_moe",
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 64,
    },
    "mistral": {**_TINY, "model_type": "mistral", "sliding_window": 12},
    "gemma2": {**_GEMMA, "model_type": "gemma2", "final_logit_softcapping": 3.0},
    "gemma3": {**_GEMMA, "model_type": "gemma3_text"},
    "qwen3.5-27b": {
        **_attention(5120, 17408, 64, 24, 4, 256),
        **_recurrence(16, 48, 128),
        "vocab_size": 248320,
    },
    "qwen3-1.7b": {**_attention(2048, 6144, 28, 16, 8, 128), "model_type": "qwen3", "vocab_size": 151936},
    "llama-3.1-8b": {**_attention(4096, 14336, 32, 32, 8, 128), "model_type": "llama", "vocab_size": 128256},
    "gemma-3-12b": {
        **_attention(3840, 15360, 48, 16, 8, 256),
        "model_type": "gemma3_text",
        "vocab_size": 262208,
        "sliding_window": 1024,
    },
    "qwen3-30b-a3b": {
        **_attention(2048, 6144, 48, 32, 4, 128),
        "model_type": "qwen3_moe",
        "vocab_size": 151936,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 768,
        "norm_topk_prob": True,
    },
    "qwen3-14b": {**_attention(5120, 17408, 40, 40, 8, 128), "model_type": "qwen3", "vocab_size": 151936},
}


def fingerprint(name: str) -> str:
    """What stands for a random model's revision."""
    return digest([VERSION, name, _shape(name), WORDS.read_text(encoding="utf-8").split()])


def write_files(name: str, folder: Path) -> None:
    """The config and tokenizer. Weights are drawn at each load, which is faster than reading them."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import AutoConfig, PreTrainedTokenizerFast

    # Common words are one token each, and anything else falls back to bytes.
    words = WORDS.read_text(encoding="utf-8").split()
    tokens = [*CONTROL_TOKENS, *sorted(pre_tokenizers.ByteLevel.alphabet()), *(f"Ġ{word}" for word in words)]
    core = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, [], ignore_merges=True))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(list(CONTROL_TOKENS))
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<|im_end|>", pad_token="<|endoftext|>", chat_template=CHAT_TEMPLATE
    )
    settings = {
        "vocab_size": len(tokens),
        "max_position_embeddings": 32768,
        "tie_word_embeddings": False,
        "bos_token_id": None,
        "pad_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
        **_shape(name),
    }
    with whole_folder(folder) as draft:
        tokenizer.save_pretrained(draft)
        AutoConfig.for_model(settings.pop("model_type"), **settings).save_pretrained(draft)


def draw_weights(name: str, config: Any, *, dtype: "torch.dtype", device: str) -> dict[str, "torch.Tensor"]:
    """The state dict of the random model of this name."""
    import torch
    from transformers import AutoModelForCausalLM

    with torch.device("meta"):
        shapes = AutoModelForCausalLM.from_config(config).state_dict()
    return draw_like(name, shapes, dtype=dtype, device=device)


def draw_like(
    name: str, shapes: dict[str, "torch.Tensor"], *, dtype: "torch.dtype", device: str
) -> dict[str, "torch.Tensor"]:
    """A fresh model's norms are trivial and its logits tiny, which hides faults. These are neither."""
    import torch

    # All at once, or they would be scattered among the freed noise and waste gigabytes of a GPU.
    weights = {key: torch.empty_like(empty, dtype=dtype, device=device) for key, empty in shapes.items()}
    for key, empty in shapes.items():
        generator = torch.Generator(device).manual_seed(zlib.crc32(f"{name} {key}".encode()))
        noise = torch.randn(empty.shape, generator=generator, device=device)
        if "A_log" in key:
            noise -= 3  # Slow decay, so that the recurrent state reaches far back.
        elif empty.ndim == 1:
            noise = 0.6 + 0.15 * noise
        elif "embed" not in key:
            noise *= empty.shape[-1] ** -0.5 * (3 if "lm_head" in key else 1)
        weights[key].copy_(noise)
    return weights


def _shape(name: str) -> dict[str, Any]:
    shape = name.removeprefix(PREFIX).partition("@")[0]
    if shape not in SHAPES:
        raise InputError(f"no random model {shape!r}; the shapes are {', '.join(SHAPES)}")
    return SHAPES[shape]
