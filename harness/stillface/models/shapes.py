"""A model's size, from its config alone. Building it on the meta device would take seconds of imports."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stillface.models.handles import Model

VALUE_BYTES = {"bfloat16": 2, "float32": 4}
# Four bits, and a float32 scale for every 64 weights. Embeddings and the head are not quantised.
NF4_BYTES = 0.5 + 4 / 64
# These have two matrices in each MLP, where later models have three.
UNGATED = {"gpt2", "gptj", "gpt_neox", "gpt_bigcode", "opt", "phi", "falcon", "starcoder2", "nemotron"}


@dataclass(frozen=True)
class Shape:
    depth: int
    width: int
    # Parameters in the blocks: all of them, and those that one token passes through.
    stored: int
    active: int
    # Parameters of the output head, and of the head and the embedding together.
    head: int
    embeddings: int
    # What a sequence keeps while it is sampled: values for each token, and float32 values of recurrent state.
    cache: int
    state: int

    @classmethod
    def of(cls, model: Model) -> "Shape":
        checkpoint = model.checkpoint
        config, depth, width = checkpoint.config, checkpoint.depth, checkpoint.width
        heads = config.get("num_attention_heads") or config.get("n_head") or 1
        head_size = config.get("head_dim") or width // heads
        queries, keys = heads * head_size, (config.get("num_key_value_heads") or heads) * head_size
        recurrent = (config.get("layer_types") or []).count("linear_attention")
        # In the hybrid models, full attention has an output gate as large as its queries.
        mixers = (depth - recurrent) * width * ((3 if recurrent else 2) * queries + 2 * keys)
        linear_keys, linear_values = (
            config.get(f"linear_num_{part}_heads", 0) * config.get(f"linear_{part}_head_dim", 0)
            for part in ("key", "value")
        )
        mixers += recurrent * width * (2 * linear_keys + 3 * linear_values)
        stored, active = (mixers + depth * width * columns for columns in _mlp_columns(config, width))
        head = config.get("vocab_size", 0) * width
        return cls(
            depth=depth,
            width=width,
            stored=stored,
            active=active,
            head=head,
            embeddings=head * (1 if config.get("tie_word_embeddings", True) else 2),
            cache=(depth - recurrent) * 2 * keys,
            state=recurrent * linear_values * config.get("linear_key_head_dim", 0),
        )

    @property
    def parameters(self) -> int:
        return self.stored + self.embeddings

    def weight_bytes(self, dtype: str, *, quantized: bool) -> float:
        return (
            self.stored * (NF4_BYTES if quantized else VALUE_BYTES[dtype])
            + self.embeddings * VALUE_BYTES[dtype]
        )


def is_quantized(model: Model) -> bool:
    return model.settings.quantization == "nf4" or bool(model.checkpoint.quantization)


def weight_bytes(model: Model) -> float:
    shape, saved = Shape.of(model), model.checkpoint.quantization
    is_8_bit = saved.get("load_in_8bit") or saved.get("bits") == 8 or "fp8" in saved.get("quant_method", "")
    extra = shape.stored * (1 - NF4_BYTES) if is_8_bit else 0
    return shape.weight_bytes(model.settings.dtype, quantized=is_quantized(model)) + extra


def _mlp_columns(config: Mapping[str, Any], width: int) -> tuple[int, int]:
    """A block's MLP parameters over the width: all of them, and those of the experts that a token meets."""
    matrices = 2 if config.get("model_type") in UNGATED else 3
    size = config.get("intermediate_size") or config.get("n_inner") or 4 * width
    size = max(size) if isinstance(size, list) else size
    experts = config.get("num_experts") or config.get("num_local_experts") or config.get("n_routed_experts")
    if not experts:
        return matrices * size, matrices * size
    size = config.get("moe_intermediate_size") or size
    shared = config.get("shared_expert_intermediate_size") or 0
    chosen = config.get("num_experts_per_tok") or 1
    return matrices * (experts * size + shared), matrices * (chosen * size + shared)
