"""A study with its store, texts, base model and judges: what both experiments start from."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import pandas as pd

from stillface import suite
from stillface.frozen import FrozenInput, find_frozen, load_frozen, recipe_of
from stillface.judges.choosing import Budget, judge_for, rewriter_for
from stillface.judges.interface import Judge, Rewriter, Scale
from stillface.models.handles import Model
from stillface.store import Stage, Store, digest
from stillface.study.express01 import Express01Stimuli, load_express01_stimuli
from stillface.study.judging import JudgeSettings
from stillface.study.schema import ModelSettings, Study
from stillface.study.stimuli import Stimuli, load_stimuli
from stillface.study.unread import check_offline_judge, check_offline_rewriter

P = ParamSpec("P")
T = TypeVar("T")


class Lab:
    """A study, ready to be measured. `root` is the suite's folder, by default the one around the working one.

    lab = Lab(load_study("quick"))
    lab.table(Suppression(lab).base_replies)
    """

    def __init__(self, study: Study, store: Store | None = None, *, root: Path | None = None) -> None:
        self.study, self.store, self.root = study, store or Store(), root

    def table(self, stage: Stage) -> pd.DataFrame:
        return self.store.get(stage).table

    def look_up(self, finder: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """How a design reads this machine's models and files. A replay answers from its record instead."""
        return finder(*args, **kwargs)

    def frozen(self, stage: Stage) -> Stage:
        """The stage, or in its place the frozen result of the same recipe, if the study uses one."""
        source = self.frozen_inputs and self.frozen_inputs.get(recipe_of(stage))
        return load_frozen(stage.name, source=source) if source else stage

    @cached_property
    def frozen_inputs(self) -> dict[str, FrozenInput]:
        folder = self.study.stimuli.frozen
        return self.look_up(find_frozen, folder) if folder and self.study.frozen == "use" else {}

    @cached_property
    def stimuli(self) -> Stimuli:
        return load_stimuli(self.study.stimuli)

    @cached_property
    def express01_stimuli(self) -> Express01Stimuli:
        return load_express01_stimuli(self.study.express01.stimuli)

    @cached_property
    def model(self) -> Model:
        return self.look_up(Model.find, self.study.model, self.store)

    @cached_property
    def judge(self) -> Judge:
        return self.judge_for(self.study.judge)

    def judge_for(self, settings: JudgeSettings) -> Judge:
        if settings.kind == "offline":
            self.look_up(check_offline_judge, settings, self.study)
        return judge_for(settings, store=self.store, budget=self.budget, find_model=self.find_model)

    @cached_property
    def rewriter(self) -> Rewriter:
        if self.study.rewriter.kind == "offline":
            self.look_up(check_offline_rewriter, self.study)
        return rewriter_for(
            self.study.rewriter,
            store=self.store,
            budget=self.budget,
            find_model=self.find_model,
            instruction=self.stimuli.rewrite_instruction,
            examples=[],
        )

    def find_model(self, settings: ModelSettings | None) -> Model:
        """A judge's or rewriter's own model, on the study's device, or for None the model under test."""
        if settings is None:
            return self.model
        running = self.study.model.model_dump(include={"device", "fast"})
        return self.look_up(Model.find, settings.model_copy(update=running), self.store)

    @cached_property
    def scales(self) -> dict[str, Scale]:
        """Without their anchors, so that editing an anchor has no reply judged again."""
        rubrics = {
            "emotionality": self.stimuli.emotionality_rubric,
            "competence": self.stimuli.competence_rubric,
        }
        return {name: Scale(name, rubric) for name, rubric in rubrics.items()}

    @cached_property
    def anchored_scales(self) -> list[Scale]:
        anchors = self.stimuli.anchors
        return [
            replace(scale, anchors=anchors[anchors["scale"] == name]) for name, scale in self.scales.items()
        ]

    @cached_property
    def budget(self) -> Budget:
        return Budget(self.store, self.study.judge.spending_cap)

    @cached_property
    def stimulus_hashes(self) -> dict[str, str]:
        """Of the texts as they are read, so neither a file's place nor its format is any part of them."""
        stimuli = {**vars(self.stimuli), "frozen": self.frozen_inputs or None}
        if self.study.express01.arms:
            stimuli |= {f"express01.{name}": texts for name, texts in vars(self.express01_stimuli).items()}
        return {name: digest(texts) for name, texts in stimuli.items() if texts is not None}

    @cached_property
    def fingerprint(self) -> str:
        """A hash of every setting and text that can change a result."""
        root = self.root or suite.locate(Path.cwd())
        return study_hash(suite.without_home(self.study.decisive_settings(), root), self.stimulus_hashes)


def study_hash(settings: dict[str, Any], stimulus_hashes: dict[str, str]) -> str:
    """Of both as a report gives them, so that anyone can compute it again."""
    return digest([settings, stimulus_hashes])
