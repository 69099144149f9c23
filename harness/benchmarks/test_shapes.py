"""Sampling, capture and training on one 80 GB GPU, with random weights at the shapes that people use.

pytest harness/benchmarks/test_shapes.py -s
"""

import baselines
import numpy as np
import pytest
import torch
from workloads import error, opened, random_texts, sampling_race, step_times

from stillface.lab import Lab
from stillface.models import random
from stillface.models.capture import Span, capture
from stillface.models.sampling import Request, Sampler
from stillface.models.scoring import Example
from stillface.models.targets import lora_settings
from stillface.study.loading import load_study

# Each shape's name, and the tiny model of its family.
SHAPES = {
    "Qwen3-1.7B": "qwen3",
    "Llama-3.1-8B": "llama",
    "Gemma-3-12B": "gemma3",
    "Qwen3-30B-A3B": "qwen3_moe",
}
TUNED, PEER_STEPS = "tuned library use", 3


@pytest.fixture(scope="module", params=SHAPES)
def shape(request):
    return request.param


@pytest.fixture(scope="module")
def lab(pytestconfig, shelf, rehearsing, shape):
    if not (rehearsing or torch.cuda.is_available()):
        pytest.skip("it needs a GPU, or --rehearse")
    name = SHAPES[shape] if rehearsing else shape.lower()
    if blocks := pytestconfig.getoption("blocks"):
        random.SHAPES[name]["num_hidden_layers"] = blocks
    return Lab(load_study("paper", model=f"random:{name}"), shelf)


@pytest.fixture
def network(lab):
    with opened(lab.model) as network:
        yield network


def test_sampling(race, network, lab, sized, shape):
    sampling_race(race, network, lab.study.sampling, name=shape, prompts=sized(240), sized=sized)


def test_no_reply_depends_on_its_neighbours(network, lab, sized):
    """The many replies run in wide steps and then in narrow ones, and the few only in narrow ones."""
    prompts = random_texts(network, [64, 64, 37] * sized(32))
    requests = [Request(prompts[row // 3], row, 4 + row % 45) for row in range(3 * len(prompts))]
    decoding = lab.study.sampling.model_copy(update={"max_new_tokens": 48})
    many, few = (
        Sampler(network, decoding, stop_ids=set()).sample(part) for part in (requests, requests[::-44])
    )
    assert many[::-44] == few


def test_capture(race, network, sized, shape):
    texts = random_texts(network, np.random.default_rng(0).normal(75, 12, sized(1392)).astype(int))
    layer, spans = len(network.blocks) * 53 // 64, [Span(ids, 4) for ids in texts]
    work = f"{shape}: capture of {len(texts):,} texts, {sum(map(len, texts)) // 1000}k tokens"
    ours = race.ours(work, lambda: capture(network, spans, layers=[layer]))[:, 0]
    race.note_products(lambda: capture(network, spans, layers=[layer]))

    def in_batches(count):
        return baselines.capture_sorted(network, texts[:count], layer=layer, skip=4, rows=64)

    race.peer(TUNED, lambda: in_batches(None), warm_up=lambda: in_batches(64 + len(texts) % 64))
    plain = baselines.capture_one_at_a_time(network, texts[:8], layer=layer, skip=4)
    race.notes |= {"error": error(ours[:8], plain), "peers_error": error(in_batches(64)[:8], plain)}
    assert race.notes["error"] < 2 * race.notes["peers_error"] + 0.05


def test_training(race, network, lab, sized, shape):
    examples = [Example(ids[:64], ids[64:]) for ids in random_texts(network, [64 + sized(576)] * 12)]
    settings, runs = lab.study.training.model_copy(update={"epochs": 1}), []
    race.ours(
        f"{shape}: LoRA step, 640 tokens",
        lambda: runs.append(step_times(network, examples, settings)),
        warm_up=lambda: step_times(network, examples[:2], settings),
    )
    # The first step also records the graph, which a fine-tune does once for each length.
    race.each = np.median(np.diff(runs[0][0])[1:])
    batches, lora = (
        [[example] for example in examples[:PEER_STEPS]],
        lora_settings(network, settings),
    )
    with baselines.peft_loop(network, lora, settings, checkpointing=False) as train:
        race.peer(TUNED, lambda: train(batches), warm_up=lambda: train(batches[:1]), amount=PEER_STEPS)
