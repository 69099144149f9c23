"""A study with its store, texts, base model and judges: what every experiment starts from."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd

from stillface import suite
from stillface.errors import NotRun
from stillface.frozen import FrozenInput, find_frozen, load_frozen, recipe_of
from stillface.judges.choosing import Budget, judge_for, rewriter_for
from stillface.judges.interface import Judge, Rewriter, Scale
from stillface.judges.local import default_rewriter
from stillface.models.handles import Model
from stillface.store import Stage, Store, digest
from stillface.study.judging import JudgeSettings
from stillface.study.schema import ModelSettings, Study
from stillface.study.unread import check_unset

if TYPE_CHECKING:
    from stillface.experiment import Stimuli
    from stillface.replay.stand_ins import StandIns

T = TypeVar("T")
S = TypeVar("S", bound="Stimuli")


class Lab:
    """A study, ready to be measured. `root` is the suite's folder, by default the one around the working one.

    lab = Lab(load_study("quick"))
    lab.table(design.base_replies)
    """

    def __init__(self, study: Study, store: Store | None = None, *, root: Path | None = None) -> None:
        self.study, self.store, self.root = study, store or Store(), root
        # The stages that a design has offered to take frozen.
        self.freezable: list[Stage] = []
        self._texts: dict[type, Any] = {}

    def table(self, stage: Stage) -> pd.DataFrame:
        return self.store.get(stage).table

    def look_up(self, find: Callable[[], T], *, in_replay: Callable[["StandIns"], T]) -> T:
        """How a design reads this machine's models and files. `verify` has neither, and calls `in_replay`."""
        return find()

    def frozen(self, stage: Stage) -> Stage:
        """The stage, or in its place the frozen result of the same recipe, if the study uses one."""
        self.freezable.append(stage)
        source = self.frozen_inputs and self.frozen_inputs.get(recipe_of(stage))
        return load_frozen(stage.name, source=source) if source else stage

    @cached_property
    def frozen_inputs(self) -> dict[str, FrozenInput]:
        if not (folder := self.study.frozen_folder) or self.study.frozen != "use":
            return {}
        return self.look_up(lambda: find_frozen(folder), in_replay=lambda _: {})

    def texts(self, kind: type[S]) -> S:
        """An experiment's stimuli, by their class. Their files are read once."""
        if kind not in self._texts:
            self._texts[kind] = kind.load(self.study)
        return self._texts[kind]

    @property
    def stimuli(self) -> Any:
        """The texts that the study's top-level `stimuli` table names."""
        for experiment in self.study.configured:
            if experiment.stimuli and "stimuli" in experiment.tables:
                return self.texts(experiment.stimuli)
        raise NotRun(f"the {self.study.name} study has no table of stimuli")

    @cached_property
    def model(self) -> Model:
        return self.look_up(lambda: Model.find(self.study.model, self.store), in_replay=lambda run: run.base)

    def find_model(self, settings: ModelSettings | None) -> Model:
        """Another model on the study's device, such as a judge's, or for None the model under test."""
        if settings is None:
            return self.model
        here = settings.model_copy(update=self.study.model.model_dump(include={"device", "fast"}))
        return self.look_up(lambda: Model.find(here, self.store), in_replay=lambda run: run.base)

    @cached_property
    def judge(self) -> Judge:
        return self.judge_for(self.study.judge)

    def judge_for(self, settings: JudgeSettings) -> Judge:
        if settings.kind in ("none", "offline"):
            check_unset(settings, role="judge")
        return judge_for(settings, store=self.store, budget=self.budget, find_model=self.find_model)

    def rewriter(self, instruction: str, examples: Sequence[tuple[str, str, str]] = ()) -> Rewriter:
        """The study's rewriter. `examples` are a few of (prompt, reply, rewrite)."""
        is_default = self.study.rewriter.kind == "offline"
        if is_default:
            check_unset(self.study.rewriter, role="rewriter")
        return rewriter_for(
            self.study.rewriter,
            store=self.store,
            budget=self.budget,
            find_model=(lambda _: self._default_rewriter()) if is_default else self.find_model,
            instruction=instruction,
            examples=examples,
        )

    def _default_rewriter(self) -> Model:
        return self.find_model(self.look_up(lambda: default_rewriter(self.model), in_replay=lambda _: None))

    @cached_property
    def anchored_scales(self) -> list[Scale]:
        """Those of all the study's experiments."""
        return [scale for experiment in self.study.configured for scale in experiment.scales(self)]

    @cached_property
    def scales(self) -> dict[str, Scale]:
        """By name, and without their anchors, so that editing an anchor has no reply judged again."""
        return {scale.name: replace(scale, anchors=None) for scale in self.anchored_scales}

    @cached_property
    def budget(self) -> Budget:
        return Budget(self.store, self.study.judge.spending_cap)

    @cached_property
    def stimulus_hashes(self) -> dict[str, str]:
        """Of the texts as they are read, so neither a file's place nor its format is any part of them."""
        stimuli: dict[str, object] = {"frozen": self.frozen_inputs or None}
        for experiment in self.study.configured:
            if experiment.stimuli:
                prefix = "" if "stimuli" in experiment.tables else f"{experiment.name}."
                stimuli |= {
                    prefix + name: texts for name, texts in vars(self.texts(experiment.stimuli)).items()
                }
        return {name: digest(texts) for name, texts in stimuli.items() if texts is not None}

    @cached_property
    def fingerprint(self) -> str:
        """A hash of every setting and text that can change a result."""
        root = self.root or suite.locate(Path.cwd())
        return study_hash(suite.without_home(self.study.decisive_settings(), root), self.stimulus_hashes)


def study_hash(settings: dict[str, Any], stimulus_hashes: dict[str, str]) -> str:
    """Of both as a report gives them, so that anyone can compute it again."""
    return digest(json.dumps([settings, stimulus_hashes], sort_keys=True))
