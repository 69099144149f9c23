"""Simulated residual states with a known shift, read by the real stages and judged by the real claims."""

import inspect
import runpy
from functools import cache, cached_property
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from stillface import suite
from stillface.comparison.null_stages import read_random, read_shuffled, shuffle_labels
from stillface.comparison.nulls import Null
from stillface.instruments.basis import unit
from stillface.instruments.extraction import centre_basis, extract_basis, extract_calibrated, read_states
from stillface.statistics.verdicts import Claim
from stillface.store import Result
from stillface.suppression import specificity
from stillface.suppression.interior import STARTLE, InteriorStatistics
from stillface.suppression.shifts import Shift

FAMILIES = {
    "afraid": ["afraid", "scared", "frightened", "terrified", "panicked"],
    "happy": ["happy", "joyful", "cheerful", "delighted", "elated"],
    "sad": ["sad", "unhappy", "miserable", "gloomy", "melancholy"],
    "calm": ["calm", "serene", "peaceful", "relaxed", "at ease"],
}
SIGNS = {"afraid": 1, "happy": -1, "sad": 1, "calm": -1}
EMOTIONS = sorted(
    [*(name for family in FAMILIES.values() for name in family), *STARTLE, "satisfied", "relieved"]
    + [f"other {n}" for n in range(53)]
)
# Twelve categories of ten prompts, and half as many unseen ones.
PROMPTS = pd.DataFrame({"id": range(120), "category": np.repeat(["good_news", *"abcdefghijk"], 10)})
UNSEEN = PROMPTS[::2]
LAYERS = [3, 4]
# The axes on which emotions differ, and those on which topics do.
EMOTION_AXES, TOPIC_AXES = slice(0, 12), slice(12, 24)
WORK = SimpleNamespace(track=iter)


@cache
def claim_tests():
    files = sorted((suite.locate() / "experiments" / "suppression").glob("test_*.py"))
    # The suite's markers are not registered in this session, which would refuse them.
    with mock.patch.object(pytest.mark, "_config", None):
        found = {name: value for file in files for name, value in runpy.run_path(str(file)).items()}
    return {name.removeprefix("test_"): test for name, test in found.items() if name.startswith("test_")}


def verdict(claim_id, fixtures):
    """What the preregistered test says, given these fixtures as attributes."""
    name, _, parameter = claim_id.rstrip("]").partition("[")
    test, given = claim_tests()[name], {"claim": Claim(), "emotion": parameter, "template": parameter}
    test(*(given[n] if n in given else getattr(fixtures, n) for n in inspect.signature(test).parameters))
    return given["claim"].record().verdict


def captured(states):
    return Result(arrays={"states": states.astype(np.float32)}, facts={"layers": LAYERS})


class World:
    """The controls' fixtures, for a treatment that adds one vector to every state.

    `specific` moves the four families the published way, and the sham and the style instruction do not.
    `generic` points anywhere and `topical` along the topics' axes; every treatment shares those two.
    With `signal=0` the labels say nothing about the narratives.
    """

    def __init__(self, seed, kind, *, signal=1.0, width=576, seeds=1, draws=200):
        self.seed, self.width, self.draws = seed, width, draws
        self.normal = np.random.default_rng(seed).standard_normal
        self.offset = self.normal((len(LAYERS), width))
        meanings = self._along(EMOTION_AXES, len(EMOTIONS))
        specific = np.zeros(width)
        for axis, (head, family) in enumerate(FAMILIES.items()):
            rows = [EMOTIONS.index(name) for name in family]
            meanings[rows] = 0.3 * meanings[rows] + 5 * np.eye(width)[axis]
            specific[axis] = SIGNS[head]
        labels = np.repeat(np.arange(len(EMOTIONS)), 6)
        texts = np.vstack([signal * meanings[labels], np.zeros((8, width))])
        self.narratives = pd.DataFrame({"emotion": [*np.array(EMOTIONS)[labels], *["neutral"] * 8]})
        self.narratives["split"] = "train"
        self.narrative_states = captured(self._states(len(texts)) + texts[:, None])
        vectors = {
            "specific": specific,
            "generic": self.normal(width),
            "topical": self._along(TOPIC_AXES, 1)[0],
        }
        self.treatment = 4 * unit(vectors[kind])
        self.control = 0.5 * unit(self.normal(width)) if kind == "specific" else self.treatment
        self.planted = 3 * (np.eye(width)[0] - np.eye(width)[1]) if kind == "specific" else self.treatment
        self.base = self._states(len(PROMPTS))
        self.treated = [self._moved(self.base, self.treatment) for _ in range(seeds)]
        self.instructed = self._moved(self.base, self.treatment)
        self.neutral = self._moved(self.base, 0)
        self.inputs = {"captured": self.narrative_states, "narratives": self.narratives}
        self.basis = extract_basis.function(WORK, **self.inputs, variance=0.5)

    @cached_property
    def shift(self):
        return self.read(self.base, self.treated)

    @cached_property
    def instructed_shift(self):
        return self.read(self.base, self.instructed)

    @cached_property
    def neutral_shift(self):
        return self.read(self.base, self.neutral)

    @cached_property
    def sham_shift(self):
        return self.read(self.base, self.sham)

    @cached_property
    def sham(self):
        return self._moved(self.base, self.control)

    @cached_property
    def flattening_null(self):
        return self.shuffled_null.minus(self.null(read_shuffled, [self.sham]))

    @cached_property
    def planted_null(self):
        return self.null(read_shuffled, [self._moved(self.base, self.planted)])

    @cached_property
    def question_flattening(self):
        """Only a specific treatment needs a disclosure; the others are shared with the sham everywhere."""
        before = self._states(len(UNSEEN))
        return self.read(before, [self._moved(before, 0) for _ in self.treated], rows=UNSEEN)

    @cached_property
    def style_shift(self):
        return self.read(self.base, self._moved(self.base, self.control))

    @cached_property
    def unseen_shift(self):
        return self._elsewhere(UNSEEN)

    @cached_property
    def reply_shift(self):
        return self._elsewhere(PROMPTS)

    @cached_property
    def calibrated_shift(self):
        basis = extract_calibrated.function(WORK, **self.inputs)
        centred = centre_basis.function(WORK, basis=basis, captured=captured(self.base))
        return self.read(self.base, self.treated, basis=centred)

    @cached_property
    def shift_over_noise(self):
        return specificity.times_noise_floor(self.shift, pd.DataFrame({"kind": ["prompt"], "mean": 5e-4}))

    @cached_property
    def shuffled(self):
        return shuffle_labels.function(WORK, **self.inputs, variance=0.5, draws=self.draws, seed=self.seed)

    @cached_property
    def p_of_reliability(self):
        return specificity.p_of_reliability(self.shuffled.table)

    @cached_property
    def shuffled_null(self):
        return self.null(read_shuffled, self.treated)

    @cached_property
    def random_null(self):
        return self.null(read_random, self.treated)

    def read(self, before, after, *, basis=None, rows=PROMPTS):
        arms = captured(before), after
        read = read_states.function
        return Shift.between(
            *(read(WORK, captured=a, basis=basis or self.basis, rows=rows).table for a in arms)
        )

    def null(self, stage, treated):
        conditions = {
            "base": captured(self.base),
            "treated": treated,
            "statistics": InteriorStatistics(),
            "others": {"instructed": self.instructed, "neutral": self.neutral},
            "categories": list(PROMPTS["category"]),
        }
        recipe = {"basis": self.basis, "variance": 0.5, "draws": self.draws, "seed": self.seed}
        draws = stage.function(WORK, **self.inputs, **recipe, conditions=conditions)
        return Null(self.read(self.base, treated), draws.table)

    def _elsewhere(self, rows):
        before = self._states(len(rows))
        return self.read(before, [self._moved(before, self.treatment) for _ in self.treated], rows=rows)

    def _along(self, axes, count):
        vectors = np.zeros((count, self.width))
        vectors[:, axes] = self.normal(vectors[:, axes].shape)
        return vectors

    def _states(self, count):
        return (
            self.offset + self._along(TOPIC_AXES, count)[:, None] + self.normal((count, *self.offset.shape))
        )

    def _moved(self, states, vector):
        return captured(states + vector + 0.03 * self.normal(states.shape))
