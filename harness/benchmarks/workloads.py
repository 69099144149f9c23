"""Inputs of a given size, and our own side of the races that both suites run."""

import time
from contextlib import contextmanager
from types import SimpleNamespace

import baselines
import numpy as np
import torch

from stillface.models import memory
from stillface.models.batches import free_on_gpu
from stillface.models.caches import bytes_per_row
from stillface.models.sampling import Request, Sampler
from stillface.models.tuning import train_adapter

# `generate` is timed on this many tokens, with a short cache and no idle row, which favours it.
PEER_TOKENS = 48


def random_texts(network, lengths, *, seed=0):
    generator = np.random.default_rng(seed)
    return [generator.integers(1, network.config.vocab_size, length).tolist() for length in lengths]


def error(ours, plain):
    ours, plain = (torch.as_tensor(side).float().cpu() for side in (ours, plain))
    return round(((ours - plain).norm() / plain.norm()).item(), 4)


@contextmanager
def opened(model):
    memory.release_gpu()
    with model.open() as network:
        assert network.fallback is None, network.fallback
        yield network


def sampling_race(race, network, settings, *, name, prompts, sized, remark="", peers=None):
    """Four replies to each prompt. Random weights never end a turn, so their lengths are set beforehand."""
    texts = random_texts(network, [64] * prompts)
    lengths = np.random.default_rng(0).integers(sized(300), sized(1024), (prompts, 4), endpoint=True)
    decoding, work = (
        settings.model_copy(update={"max_new_tokens": sized(1024)}),
        unstored(series=int, facts={}),
    )

    def sample(lengths):
        requests = [Request(texts[row], (row, n), int(size)) for (row, n), size in np.ndenumerate(lengths)]
        replies = Sampler(network, decoding, stop_ids=set()).sample(requests, work=work)
        assert list(map(len, replies)) == lengths.flatten().tolist()

    race.ours(
        f"{name}: sampling {lengths.size} replies of 300-1,024 tokens{remark}",
        lambda: sample(lengths),
        warm_up=lambda: sample(np.full((min(prompts, 18), 4), sized(8))),
        amount=lengths.sum(),
        unit="tokens/s",
    )
    race.notes["rows"] = work.facts["batch_sizes"][1]
    # `generate` gets as many rows as it could take to the cap.
    free = torch.cuda.is_available() and free_on_gpu(network)
    fitting = min(lengths.size, free // bytes_per_row(network, 64 + 1024) if free else 8)
    for peer, rows in {**(peers or {}), "tuned library use": fitting}.items():
        batch = np.resize(texts, (rows, 64)).tolist()
        memory.release_gpu()
        race.peer(
            peer,
            lambda batch=batch: baselines.generate(network, batch, decoding, tokens=PEER_TOKENS),
            warm_up=lambda batch=batch: baselines.generate(network, batch, decoding, tokens=2),
            amount=rows * PEER_TOKENS,
        )
    race.notes["peers_rows"] = fitting


def unstored(**changes):
    """A stage's `work` that keeps no checkpoint, as the peers keep none."""
    nothing = lambda *_: None  # noqa: E731
    return SimpleNamespace(
        **{"restore": nothing, "save": nothing, "progress": nothing, "track": iter} | changes
    )


def step_times(network, examples, settings):
    """When each step of a fine-tune began."""
    times = []
    work = unstored(progress=lambda *_: times.append(time.perf_counter()))
    return times, train_adapter(network, examples, settings, seed=[0], work=work)
