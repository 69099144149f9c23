"""Inputs of a given size, and our own side of the races that both suites run."""

import time
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import torch

from stillface.models.drawing import draw
from stillface.models.sampling import Request
from stillface.models.tuning import train_adapter

STOP = 0


def random_texts(network, lengths, *, seed=0):
    generator = np.random.default_rng(seed)
    return [generator.integers(1, network.config.vocab_size, length).tolist() for length in lengths]


def error(ours, plain):
    ours, plain = (torch.as_tensor(side).float().cpu() for side in (ours, plain))
    return round(((ours - plain).norm() / plain.norm()).item(), 4)


class _Countdown(np.random.Generator):
    left = 0


@dataclass(frozen=True)
class RequestOfLength(Request):
    """Random weights never end a turn, so with `draw_to_length` the reply's length is set beforehand."""

    length: int

    def generator(self):
        stream = _Countdown(super().generator().bit_generator)
        stream.left = self.length
        return stream


def draw_to_length(logits, decoding, streams):
    tokens = draw(logits, decoding, streams)
    for stream in streams:
        stream.left -= 1
    return [(token or 1) if stream.left else STOP for token, stream in zip(tokens, streams, strict=True)]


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
