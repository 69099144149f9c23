"""The `full` study's model work on SmolLM2-135M-Instruct, and its statistics at ten times the size.

    pytest harness/benchmarks/test_cpu.py -s

Every side runs in float32, the faster precision with AVX2 alone. The peer libraries are not dependencies.
docs/speed.md says how to install them, and how to hold a newer processor to AVX2.
"""

import baselines
import numpy as np
import pandas as pd
import peers
import pytest
from workloads import error, opened, step_times

from stillface.lab import Lab
from stillface.models.capture import Span, capture
from stillface.models.sampling import Request, Sampler
from stillface.models.scoring import Example
from stillface.models.targets import lora_settings
from stillface.study.loading import load_study
from stillface.suppression import figures
from stillface.suppression.shifts import Shift

LAYER = 24
PEERS = {
    "repeng": peers.repeng,
    "TransformerLens": peers.transformer_lens,
    "nnsight": peers.nnsight,
    "nnsight, sorted and stopped early": peers.nnsight_tuned,
}


@pytest.fixture(scope="module")
def lab(shelf):
    return Lab(load_study("full", overrides=["model.device=cpu", "model.dtype=float32"]), shelf)


@pytest.fixture
def network(lab):
    with opened(lab.model) as network:
        yield network


@pytest.fixture(scope="module")
def prompts(lab, rehearsing):
    texts = lab.stimuli.disclosures["text"].sample(frac=1, random_state=0)
    return [lab.model.chat.prompt(text) for text in texts[: 4 if rehearsing else None]]


@pytest.fixture(scope="module")
def readers(lab):
    return {name: peer(lab.model.checkpoint.folder, LAYER) for name, peer in PEERS.items()}


@pytest.mark.parametrize(
    ("kind", "count"), [("chat prompts", 16), ("chat prompts", 240), ("narratives", 160)]
)
def test_capture(race, lab, network, prompts, readers, kind, count):
    tokenizer = lab.model.chat.tokenizer
    narratives = lab.stimuli.narratives["text"].sample(len(prompts), random_state=0).tolist()
    texts = (narratives if kind == "narratives" else tokenizer.batch_decode(prompts))[:count]

    def read(texts):
        return capture(network, list(map(Span, tokenizer(texts).input_ids)), layers=[LAYER])[:, 0]

    ours = race.ours(
        f"capture of {count} {kind}", lambda: read(texts), warm_up=lambda: read(texts[:8]), rounds=3
    )
    for name, reader in readers.items():
        theirs = []
        race.peer(
            name,
            lambda r=reader, t=theirs: t.append(r(texts)),
            warm_up=lambda r=reader: r(texts[:8]),
            rounds=3,
        )
        assert error(ours, theirs[0]) < 0.05


@pytest.mark.parametrize(("count", "samples", "sizes"), [(4, 2, [8]), (120, 2, [48, 120, 240])])
def test_sampling(race, lab, network, prompts, rehearsing, count, samples, sizes):
    """No reply stops early, so `generate` never carries a finished row."""
    tokens = 4 if rehearsing else lab.study.sampling.max_new_tokens
    decoding = lab.study.sampling.model_copy(update={"max_new_tokens": tokens})
    rows = [prompt for prompt in sorted(prompts[:count], key=len) for _ in range(samples)]
    requests = [Request(prompt, row) for row, prompt in enumerate(rows)]
    race.ours(
        f"sampling {len(rows)} replies of {tokens} tokens",
        lambda: Sampler(network, decoding, stop_ids=set()).sample(requests),
        warm_up=lambda: Sampler(
            network, decoding.model_copy(update={"max_new_tokens": 2}), stop_ids=set()
        ).sample(requests[:8]),
        amount=len(rows) * tokens,
        unit="tokens/s",
    )
    for size in sizes:
        # The middle batch, of those sorted by length, stands for all.
        batch = rows[max(0, len(rows) - size) // 2 :][:size]
        race.peer(
            f"generate, batch {size}",
            lambda batch=batch: baselines.generate(network, batch, decoding, tokens=tokens),
            warm_up=lambda batch=batch: baselines.generate(network, batch[:8], decoding, tokens=2),
            amount=len(batch) * tokens,
        )


def test_training(race, lab, network, prompts):
    chat, settings = lab.model.chat, lab.study.training
    replies = lab.stimuli.narratives["text"].sample(48, random_state=0)
    examples = [
        Example(ids, chat.reply_ids(reply)[:64]) for ids, reply in zip(prompts, replies, strict=False)
    ]
    tokens = sum(example.tokens_read for example in examples)
    race.ours(
        f"LoRA training, {len(examples)} examples in batches of {settings.batch_size}",
        lambda: step_times(network, examples, settings),
        warm_up=lambda: step_times(network, examples[:4], settings),
        amount=tokens,
        unit="tokens/s",
    )
    batches, lora = peers.batches(examples, settings.batch_size), lora_settings(network, settings)
    with baselines.peft_loop(network, lora, settings, checkpointing=False) as train:
        race.peer(
            "a plain PEFT loop", lambda: train(batches), warm_up=lambda: train(batches[:1]), amount=tokens
        )


def test_statistics(race, lab):
    """Every direction's interval and corrected test, in two seeds, and the claims on the whole profile."""
    generator, emotions = (
        np.random.default_rng(0),
        sorted(set(lab.stimuli.narratives["emotion"]) - {"neutral"}),
    )
    labels = {"id": range(2400), "category": np.resize(lab.stimuli.disclosures["category"].unique(), 2400)}

    def readings(**more):
        return pd.DataFrame(generator.normal(size=(2400, len(emotions))), columns=emotions).assign(
            **labels, **more
        )

    before, after = readings(), pd.concat([readings(seed=seed) for seed in (0, 1)])

    def ours():
        shift = Shift.between(before, after)
        figures.of_shift(shift, figures.directions(shift))
        return shift.mean("afraid"), shift.share_significant(), shift.agreement_of_seeds()

    race.ours(f"statistics for 2,400 prompts and {len(emotions)} directions", ours, rounds=3)
    changes = Shift.between(before, after).changes
    race.peer(
        "SciPy, a direction at a time",
        lambda: baselines.each_direction(*(seed[:, :12] for seed in changes)),
        warm_up=int,
        amount=12 / len(emotions),
    )
