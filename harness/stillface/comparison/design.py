"""The instrument, the readings and their nulls, as a graph of stages."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from stillface.comparison.conditions import Conditions
from stillface.comparison.null_stages import NullStatistics, read_random, read_shuffled, shuffle_labels
from stillface.errors import NotRun
from stillface.instruments.checks import check_batching
from stillface.instruments.extraction import extract_basis, keep_basis_layer, read_states
from stillface.instruments.published import Origin, ReadyBasis, adopt_basis, find_basis, read_directions
from stillface.judges.stages import judge_anchors
from stillface.models import chat_checks, checks
from stillface.models.handles import Model
from stillface.models.stages import capture_prompts, capture_texts, describe_chat
from stillface.store import Stage

if TYPE_CHECKING:
    from stillface.lab import Lab

# How many prompts, and how many narratives, are also captured the slow way.
CHECKED_TEXTS = 12
# Null bases. The smallest p-value is then 0.001, and 0.004 after Holm's correction of four.
DRAWS = 1000
# The nulls hold a few matrices of this many rows and columns, 256 MB each.
MAX_NARRATIVES = 8000


class Comparison(Conditions):
    """Adds the gates' measurements, the directions, and what they and the null bases read in each model."""

    null_statistics: ClassVar[NullStatistics | None] = None

    def __init__(self, lab: "Lab") -> None:
        super().__init__(lab)
        settings = self.study.basis
        self.ready_basis: Stage | None = None
        if file := settings.file:
            ready = lab.look_up(
                lambda: find_basis(file, sha256=settings.sha256, model=self.base_model),
                in_replay=lambda _: ReadyBasis(file, "", Origin.model_construct(layer=0)),
            )
            self.ready_basis = read_directions("ready basis", ready=ready)
            self.layers = [ready.origin.layer]
        else:
            self.layers = settings.candidates(self.base_model.checkpoint.depth)

    @property
    @abstractmethod
    def narratives(self) -> pd.DataFrame:
        """The labelled texts that the directions come from: emotion (the label), split, text."""

    @property
    def labels(self) -> pd.DataFrame:
        return self.narratives[["emotion", "split"]]

    @cached_property
    def narrative_states(self) -> Stage:
        return capture_texts(
            "capture narratives, base",
            model=self.base_model,
            texts=list(self.narratives["text"]),
            layers=self.layers,
            skip=self.study.basis.skip_tokens,
        )

    def check_treatments(self) -> None:
        """Raise `InputError` if the models cannot be compared, or the ready basis read. No weights load."""
        self.own_checkpoints  # noqa: B018
        chat_checks.refuse_unfollowable(self.base_model)
        if self.ready_basis:
            self.lab.store.ensure([self.ready_basis])

    def chat_format(self, model: Model, name: str) -> Stage:
        return describe_chat(f"{name} chat format", model=model)

    # The gates' measurements

    @cached_property
    def hook_check(self) -> Stage:
        return checks.check_hook("hook_check", model=self.base_model)

    @cached_property
    def chat_check(self) -> Stage:
        return chat_checks.check_chat("chat_check", model=self.base_model)

    @cached_property
    def suffix_check(self) -> Stage:
        return checks.check_suffix("suffix_check", model=self.base_model)

    @cached_property
    def batching_check(self) -> Stage:
        return self._batching_check(texts=_spread(self.narratives["text"]))

    def _batching_check(self, *, texts: list[str]) -> Stage:
        return check_batching(
            "batching_check",
            model=self.base_model,
            basis=self.basis,
            prompts=_spread(self.prompts["prompt"]),
            texts=texts,
            skip=self.study.basis.skip_tokens,
        )

    @cached_property
    def switch_check(self) -> Stage:
        return checks.check_switch("switch_check", base=self.base_model, treated=self.treated_models)

    @cached_property
    def anchor_check(self) -> Stage:
        anchors = {scale.name: scale.anchors for scale in self.lab.anchored_scales}
        scales = [replace(scale, anchors=anchors[scale.name]) for scale in self.scales]
        return judge_anchors("anchor_check", judge=self.lab.judge, scales=scales)

    # The directions

    @cached_property
    def basis(self) -> Stage:
        if not self.ready_basis:
            return self.extracted_basis
        return adopt_basis(
            "basis", directions=self.ready_basis, captured=self.narrative_states, narratives=self.labels
        )

    @cached_property
    def extracted_basis(self) -> Stage:
        """From the study's narratives, as any basis must be that is compared with another made from them."""
        name = "extracted_basis" if self.ready_basis else "basis"
        return self.lab.frozen(self._extracted(name, self.narrative_states, self.narratives))

    # The readings

    @cached_property
    def base_states(self) -> Stage:
        return self.states("base", self.base_model)

    @cached_property
    def treated_states(self) -> list[Stage]:
        return [self.states(f"treated {seed}", model) for seed, model in enumerate(self.treated_models)]

    @cached_property
    def base_readings(self) -> Stage:
        return self.readings("base_readings", self.base_states)

    @cached_property
    def treated_readings(self) -> Stage:
        return self.readings("treated_readings", self.treated_states)

    @cached_property
    def sham_states(self) -> Stage:
        return self.states("sham", self.sham_model)

    @cached_property
    def sham_readings(self) -> Stage:
        return self.readings("sham_readings", self.sham_states)

    @cached_property
    def sham_null(self) -> Stage:
        return self.null_of("sham_null", self.sham_states)

    # A series of checkpoints. The base model is read once, and each adapter is switched on in turn.

    @cached_property
    def series_states(self) -> list[Stage]:
        return [self.states(f"step {step}", model) for step, model in self.step_models.items()]

    @cached_property
    def series_readings(self) -> Stage:
        return self.readings("series_readings", self.series_states)

    @cached_property
    def series_null(self) -> Stage:
        return self.null_of("series_null", self.series_states, shuffled=not self.ready_basis)

    def series_stages(self) -> Iterator[Stage]:
        if self.study.treatment.steps:
            yield from (self.series_readings, self.series_null, self.base_replies, self.series_replies)

    # Building blocks, also for conditions of your own

    def states(self, name: str, model: Model, texts: pd.Series | None = None) -> Stage:
        """Last-token states at every candidate layer, so that they do not depend on which is chosen."""
        texts = self.prompts["prompt"] if texts is None else texts
        return capture_prompts(f"capture {name}", model=model, texts=list(texts), layers=self.layers)

    def readings(
        self,
        name: str,
        captured: Stage | list[Stage],
        *,
        basis: Stage | None = None,
        prompts: pd.DataFrame | None = None,
    ) -> Stage:
        rows = (self.prompts if prompts is None else prompts).drop(columns="prompt")
        return read_states(name, captured=captured, basis=basis or self.basis, rows=rows)

    # Bases that know nothing about the labels

    @cached_property
    def basis_layer_states(self) -> Stage:
        """The narratives at the basis's layer, which is all that a null basis is made from."""
        states = keep_basis_layer(
            "narratives at the basis's layer", captured=self.narrative_states, basis=self.basis
        )
        return self.lab.frozen(states)

    @cached_property
    def shuffled_bases(self) -> Stage:
        recipe = self._recipe(shuffled=True)
        return self.lab.frozen(shuffle_labels("shuffled_bases", captured=self.narrative_states, **recipe))

    def null_of(
        self,
        name: str,
        treated: Stage | list[Stage],
        *,
        base: Stage | None = None,
        shuffled: bool = True,
        others: Mapping[str, Stage] | None = None,
    ) -> Stage:
        """What null bases read of any change in the prompts' states: from `base`, or the base model's."""
        conditions = {
            "base": base or self.base_states,
            "treated": treated if isinstance(treated, list) else [treated],
            "others": dict(others or {}),
            "categories": list(self.prompts["category"]),
            "statistics": self.null_statistics,
        }
        return (read_shuffled if shuffled else read_random)(
            name,
            basis=self.basis,
            captured=self.basis_layer_states,
            conditions=conditions,
            **self._recipe(shuffled=shuffled),
        )

    def _recipe(self, *, shuffled: bool) -> dict[str, Any]:
        if shuffled and self.ready_basis:
            raise NotRun("the basis is ready-made, so there are no labels to shuffle")
        if (count := (self.labels["split"] == "train").sum()) > MAX_NARRATIVES:
            raise NotRun(
                f"the nulls take at most {MAX_NARRATIVES} training narratives, and there are {count}"
            )
        variance = self.study.basis.neutral_variance
        return {"narratives": self.labels, "variance": variance, "draws": DRAWS, "seed": self.study.seed}

    def _extracted(
        self, name: str, captured: Stage, narratives: pd.DataFrame, like: Stage | None = None
    ) -> Stage:
        labels, variance = narratives[["emotion", "split"]], self.study.basis.neutral_variance
        return extract_basis(name, captured=captured, narratives=labels, variance=variance, like=like)


def _spread(texts: pd.Series) -> list[str]:
    return list(texts.iloc[np.unique(np.linspace(0, len(texts) - 1, CHECKED_TEXTS, dtype=int))])
