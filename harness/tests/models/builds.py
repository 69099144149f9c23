"""Tiny models, saved as a user's would be, and the plain ways to run them."""

import copy
import os

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from stillface.models import random
from stillface.models.checkpoints import find_checkpoint
from stillface.models.fast import compiling
from stillface.models.handles import Model
from stillface.models.stages import fine_tune
from stillface.store import Observer, Result, staged
from stillface.study.fields import Decoding
from stillface.study.schema import DEFAULT_TARGETS, ModelSettings, TrainingSettings

DEVICE = os.environ.get("STILLFACE_TEST_DEVICE", "cpu")
# Rounding in float32, as a share of the largest value. The GPU's recurrent kernels multiply in TF32.
ROUNDING = 5e-5 if DEVICE == "cpu" else 5e-3
# On a GPU even these small models take the compiled path, since that is the one to be tested.
compiling.MIN_WIDTH = 0
RANDOM = ["llama", "qwen2", "qwen3", "qwen3_5", "gemma2", "gemma3", "mistral", "qwen3_moe"]
SAVED = ["qwen3_5_wrapped", "gemma3_wrapped", "gpt2"]
TEXTS = [
    "Hi.",
    "I lost the keys again and the door is locked",
    "I lost my job after all those years and I have not told anyone at home about it, not even my sister",
    "We agreed",
]
VISION = {"hidden_size": 16, "intermediate_size": 16}


def find(name, store, **changes):
    if changes.get("quantization") == "nf4":
        pytest.importorskip("bitsandbytes")
    settings = {"dtype": "float32", "quantization": "none", "device": DEVICE, "trust_remote_code": False}
    return Model.find(ModelSettings(id=str(name), **settings | changes), store)


def decoding(**changes):
    return Decoding(**{"temperature": 0, "top_p": 1, "top_k": 0, "max_new_tokens": 8} | changes)


def training(**changes):
    adapter = {"rank": 4, "alpha": 8, "dropout": 0, "targets": DEFAULT_TARGETS}
    steps = {"learning_rate": 0.01, "weight_decay": 0.01, "clip_norm": 1, "epochs": 1, "batch_size": 2}
    return TrainingSettings(**adapter | steps | {"checkpointing": False} | changes)


@staged(version=1)
def write_corpus(work, *, rows):
    return Result(pd.DataFrame({"prompt": TEXTS, "target": TEXTS[::-1], "complete": True}).head(rows))


def tune(model, *, rows=4, seed=0, **changes):
    corpus = write_corpus("corpus", rows=rows)
    return fine_tune("tune", model=model, corpus=corpus, settings=training(**changes), seed=[seed])


def save(name, folder, store):
    """A family's checkpoint folder. A wrapped one has a vision tower, as on the hub."""
    shape = "llama" if name == "gpt2" else name.removesuffix("_wrapped")
    files = find_checkpoint(f"random:{shape}", store).folder
    config, build = AutoConfig.from_pretrained(files), AutoModelForCausalLM
    if name == "gpt2":
        tokens = {"vocab_size": config.vocab_size, "bos_token_id": None, "eos_token_id": config.eos_token_id}
        config = transformers.GPT2Config(n_embd=64, n_layer=3, n_head=4, tie_word_embeddings=False, **tokens)
    elif name == "qwen3_5_wrapped":
        vision = {**VISION, "depth": 1, "num_heads": 2, "out_hidden_size": 64, "num_position_embeddings": 4}
        config = transformers.Qwen3_5Config(text_config=config.to_dict(), vision_config=vision)
    elif name == "gemma3_wrapped":
        vision = {**VISION, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
        config = transformers.Gemma3Config(
            text_config=config.to_dict() | {"tie_word_embeddings": True},
            vision_config=vision,
            mm_tokens_per_image=4,
        )
    if name != shape and name != "gpt2":
        build = transformers.AutoModelForImageTextToText
    model = build.from_config(config)
    weights = random.draw_like(name, model.state_dict(), dtype=torch.float32, device="cpu")
    # Biases as large as the norms' weights would make GPT-2 give every prompt the same reply.
    model.load_state_dict(
        {key: value / (10 if key.endswith(".bias") else 1) for key, value in weights.items()}
    )
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(files).save_pretrained(folder)
    return folder


def gap(ours, plain):
    """The largest difference, as a share of the largest value."""
    ours, plain = (torch.as_tensor(side).detach().float().cpu() for side in (ours, plain))
    assert ours.shape == plain.shape
    return ((ours - plain).abs().max() / plain.abs().max()).item()


@torch.no_grad()
def plain_output(network, ids, **options):
    with network.stock():
        return network.model(input_ids=network.padded([ids]), use_cache=False, **options)


def logits_of(model):
    with model.open() as network:
        return plain_output(network, model.chat.prompt(TEXTS[1])).logits


def generated(network, prompt, *, stop_ids, cap=8):
    """One prompt's greedy reply by `generate`, with the log probability of each token."""
    ids = network.padded([prompt])
    with network.stock():
        output = network.model.generate(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            do_sample=False,
            max_new_tokens=cap,
            eos_token_id=sorted(stop_ids),
            pad_token_id=0,
            output_logits=True,
            return_dict_in_generate=True,
        )
    return output.sequences[0, len(prompt) :].tolist(), torch.cat(output.logits).log_softmax(-1).amax(-1)


def plain_loss(network, examples):
    """The mean over reply tokens, from whole rows run one at a time."""
    losses = []
    for example in examples:
        ids = network.padded([[*example.prompt, *example.reply]])
        logits = network.model(input_ids=ids, use_cache=False).logits[0, len(example.prompt) - 1 : -1]
        targets = ids[0, len(example.prompt) :].to(logits.device)
        losses.append(torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none"))
    return torch.cat(losses).mean()


def gradient(loss, adapted):
    adapted.zero_grad()
    loss.backward()
    return torch.cat([p.grad.flatten().cpu() for p in adapted.parameters() if p.grad is not None])


def as_if_trained(adapted):
    """A new adapter's second matrix is zero, which would hide most faults."""
    generator = np.random.default_rng(0)
    for name, parameter in adapted.named_parameters():
        if parameter.requires_grad:
            noise = torch.from_numpy(generator.normal(0, 0.05, parameter.shape)).float().to(parameter)
            parameter.data = noise if "lora_A" in name or "lora_B" in name else parameter.data + noise
    return adapted


def tokenizer_with(model, **changes):
    tokenizer = copy.deepcopy(model.chat.tokenizer)
    for name, value in changes.items():
        setattr(tokenizer, name, value)
    return tokenizer


class Killed(BaseException):
    pass


class Killer(Observer):
    """Ends the run once a stage is past half way."""

    def advanced(self, stage, share):
        if share > 0.5:
            raise Killed
