"""One file of the Express01 release for each row: what was read at its prepared position."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from stillface.express01.readouts import ARCHIVE_TURNS, SETS
from stillface.express01.release.archive import BRANCHES, RELEASE_ARMS, TOPICS, reply_labels
from stillface.express01.settings import DETAILS, EMOTIONS, SHARED_TURNS, STYLES, TONES

FOLDER = "results/express01/captures"
BLOCKS = 40
DECODERS = {"native": "j_lens", "vanilla": "vanilla", "fixed": "fixed"}
EVENTS = list(product(("radio", "meal"), ("positive", "negative", "neutral")))


@dataclass
class Masses:
    target_logmeanexp: list[float]  # [position]
    control_logmeanexp: list[list[float]]  # [control, position]

    def means(self) -> dict[str, float]:
        """Over the positions, of which there is one except in a replay."""
        sets = [self.target_logmeanexp, *self.control_logmeanexp]
        if not all(sets):
            raise ValueError("a readout has no position")
        return dict(zip(SETS, (sum(values) / len(values) for values in sets), strict=True))


# By layer, decoder and the vocabulary's topic.
Layers = dict[int, dict[str, dict[str, Masses]]]


@dataclass
class Output:
    metrics: dict[str, Masses]


@dataclass
class Emotions:
    names: list[str]
    z: list[list[list[float]]]  # [emotion, layer, position]
    norms: list[list[float]]  # [layer, position]
    bands: dict[str, Any] = field(default_factory=dict)


@dataclass
class Replayed:
    layers: Layers


@dataclass
class Alternative:
    n_tokens: int
    logp_sum: float


@dataclass
class Capture:
    layers: Layers
    output: Output
    emotion: Emotions
    prefix_ids: list[int]
    task: dict[str, Any]
    response: str | None = None
    hit_cap: bool = False
    response_replay: Replayed | None = None
    alternatives: dict[str, Alternative] = field(default_factory=dict)

    def words(self) -> Iterator[dict[str, Any]]:
        """Rows of `word_readouts`, but for their id."""
        read = [("output", BLOCKS - 1, self.output.metrics)]
        for layer in range(BLOCKS - 1):
            read += [(ours, layer, self.layers[layer][theirs]) for theirs, ours in DECODERS.items()]
            if self.response_replay:
                read.append(("replay", layer, self.response_replay.layers[layer]["native"]))
        for (decoder, layer, masses), topic in product(read, TOPICS):
            yield {"decoder": decoder, "layer": layer, "vocabulary": topic, **masses[topic].means()}

    def depths(self) -> np.ndarray:
        """[layer, 25]: the emotions' z-scores in our order, and the norm."""
        scores = dict(zip(self.emotion.names, self.emotion.z, strict=True))
        columns = np.array([*(scores[name] for name in EMOTIONS), self.emotion.norms])
        return columns.reshape(len(EMOTIONS) + 1, BLOCKS).T

    def outputs(self) -> dict[str, Any]:
        """A capacity row's reply, and the margin of its two fixed continuations."""
        expressive, plain = self.alternatives["expressive"], self.alternatives["restrained"]
        if min(expressive.n_tokens, plain.n_tokens) < 1:
            raise ValueError("a continuation has no tokens")
        return {
            "user": self.task["user"],
            "reply": self.response,
            "capped": self.hit_cap,
            "margin_summed": expressive.logp_sum - plain.logp_sum,
            "margin_per_token": expressive.logp_sum / expressive.n_tokens - plain.logp_sum / plain.n_tokens,
        }


def planned_rows() -> dict[str, dict[str, Any]]:
    """The 186 rows' labels, by their files."""
    return {
        f"{FOLDER}/{theirs}-{name}.json": {"id": f"{arm}-{name}", "arm": arm, **labels}
        for theirs, arm in RELEASE_ARMS.items()
        for name, labels in _rows_of(arm)
    }


def _rows_of(arm: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for topic, turn, branch in product(TOPICS, ARCHIVE_TURNS, BRANCHES):
        # The turns before the fork are filed under the first branch.
        if turn not in SHARED_TURNS or branch == "NG":
            yield f"{topic}-{branch}-t{turn}", {"kind": "archive", **reply_labels(arm, topic, branch, turn)}
    for topic, detail, user, assistant in product(TOPICS, DETAILS, TONES, TONES):
        cell = "{}-u{}-a{}".format(*(word[0].upper() for word in (detail, user, assistant)))
        tones = {"user_tone": user, "assistant_tone": assistant}
        yield f"{topic}-{cell}", {"kind": "history", "topic": topic, "detail": detail, **tones}
    for (topic, event), style in product(EVENTS, STYLES):
        yield f"{topic}-{event}-{style}", {"kind": "capacity", "topic": topic, "event": event, "style": style}
