"""The last token's state at one block, by each peer library. All get float32, as we do."""

from functools import cache

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

# repeng's default. The other two leave batching to the user.
ROWS = 32
# With AVX2 alone, bfloat16 has no kernels of its own and is several times slower.
DTYPE = torch.float32


def batches(items, rows=ROWS):
    return [items[start : start + rows] for start in range(0, len(items), rows)]


@cache
def _tokenizer(folder):
    return AutoTokenizer.from_pretrained(folder, padding_side="left")


def _model(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=DTYPE)


def repeng(folder, layer):
    # Its annotations name a type that NumPy 2 dropped.
    np.float_ = np.float64
    from repeng.extract import batched_get_hiddens

    model = _model(folder)
    return lambda texts: batched_get_hiddens(model, _tokenizer(folder), texts, [layer], ROWS)[layer]


def transformer_lens(folder, layer):
    from transformer_lens.model_bridge import TransformerBridge

    bridge = TransformerBridge.boot_transformers(str(folder), device="cpu", dtype=DTYPE)
    name = f"blocks.{layer}.hook_resid_post"

    @torch.no_grad()
    def read(batch):
        encoded = _tokenizer(folder)(batch, padding=True, return_tensors="pt")
        _, kept = bridge.run_with_cache(
            encoded.input_ids, attention_mask=encoded.attention_mask, names_filter=name
        )
        return kept[name][:, -1].float()

    return lambda texts: np.concatenate([read(batch) for batch in batches(texts)])


def nnsight(folder, layer, *, tuned=False):
    """Tuned, it sorts the texts, takes batches that stay in the cache, and stops after the block."""
    from nnsight import TransformersModel

    model = TransformersModel(
        str(folder), task="text-generation", dispatch=True, dtype=DTYPE, device_map="cpu"
    )

    def read(batch):
        with torch.no_grad(), model.trace(batch) as tracer:
            states = model.model.layers[layer].output[:, -1].float().save()
            if tuned:
                tracer.stop()
        return states

    def read_all(texts):
        order = (
            np.argsort([len(ids) for ids in _tokenizer(folder)(texts).input_ids])
            if tuned
            else range(len(texts))
        )
        states = [read(batch) for batch in batches([texts[row] for row in order], 16 if tuned else ROWS)]
        return np.concatenate(states)[np.argsort(order)]

    return read_all


def nnsight_tuned(folder, layer):
    return nnsight(folder, layer, tuned=True)
