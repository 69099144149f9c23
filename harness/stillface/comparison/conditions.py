"""What is compared: the base model, its treatments and their sham, and the replies that each gives."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, ClassVar

import pandas as pd

from stillface.comparison.replies import judge_replies
from stillface.comparison.treatments import find_treatments
from stillface.errors import InputError, NotRun
from stillface.judges.interface import Scale
from stillface.models.checkpoints import Checkpoint
from stillface.models.handles import Model
from stillface.models.stages import fine_tune, sample_replies
from stillface.store import Stage
from stillface.study.adapters import step_of

if TYPE_CHECKING:
    from stillface.lab import Lab
    from stillface.replay.stand_ins import StandIns


class Conditions(ABC):
    # The experiment's, under which its report describes the treatments.
    name: ClassVar[str]

    def __init__(self, lab: "Lab") -> None:
        self.lab, self.study = lab, lab.study
        self.base_model = lab.model

    @property
    @abstractmethod
    def prompts(self) -> pd.DataFrame:
        """What every model answers and is read on: id, category, severity, prompt."""

    @property
    @abstractmethod
    def all_texts(self) -> Sequence[str]:
        """All that a treated model may be given. None may use a token that only its tokenizer has."""

    @property
    @abstractmethod
    def scales(self) -> list[Scale]:
        """What each reply is scored on."""

    @abstractmethod
    def examples(self, *, sham: bool) -> Stage:
        """What our own fine-tune learns, or its sham: prompt, target, complete."""

    @cached_property
    def own_checkpoints(self) -> dict[str, Checkpoint]:
        """The user's treatments and sham, by the names that the study gives them."""
        treatment = self.study.treatment
        return self._found([*treatment.treated, *filter(None, [treatment.sham])], recorded_as="treatments")

    @cached_property
    def step_checkpoints(self) -> dict[str, Checkpoint]:
        """Those of a series, in the order of training."""
        if not self.study.treatment.steps:
            raise NotRun("the treatment is not a series; give one with --checkpoints")
        # Two steps may hold the same weights, as when the learning rate is 0.
        return self._found(self.study.treatment.steps, recorded_as="steps", distinct=False)

    def _found(
        self, names: Sequence[str], *, recorded_as: str, distinct: bool = True
    ) -> dict[str, Checkpoint]:
        found = self.lab.look_up(
            lambda: find_treatments(self.base_model, names, self.all_texts, distinct=distinct),
            in_replay=partial(_recorded_treatments, path=(self.name, recorded_as), names=names),
        )
        return dict(zip(names, found, strict=True))

    @cached_property
    def treated_models(self) -> list[Model]:
        """One for each seed. Of a series, the last step."""
        treatment = self.study.treatment
        if treatment.system:
            return [self.base_model.instructed(treatment.system)]
        if treatment.treated:
            return [self.base_model.treated_with(self.own_checkpoints[name]) for name in treatment.treated]
        pairs = self.examples(sham=False)
        return [self.tuned(f"fine-tune {seed}", pairs, seed) for seed in range(treatment.seeds)]

    @cached_property
    def step_models(self) -> dict[int, Model]:
        return {
            step_of(name): self.base_model.treated_with(one) for name, one in self.step_checkpoints.items()
        }

    @cached_property
    def sham_model(self) -> Model:
        """The user's control, or a fine-tune like our first on examples that lack the treatment."""
        treatment = self.study.treatment
        if treatment.sham_system:
            return self.base_model.instructed(treatment.sham_system)
        if treatment.sham:
            return self.base_model.treated_with(self.own_checkpoints[treatment.sham])
        if treatment.system:
            raise NotRun("the system prompt has no control; give one with --set=treatment.sham_system=TEXT")
        if treatment.treated:
            raise NotRun("your own treatment needs your own control fine-tune; give it with --sham")
        return self.tuned("sham fine-tune", self.examples(sham=True))

    def tuned(self, name: str, pairs: Stage, seed: int = 0) -> Model:
        """The base model after the study's fine-tune on these examples."""
        if self.base_model.adapter:
            raise InputError(
                "--model is an adapter, and ours cannot be put on top of it; give it as --treated"
            )
        adapter = fine_tune(
            name,
            model=self.base_model,
            corpus=pairs,
            settings=self.study.training,
            seed=[self.study.seed, seed],
        )
        return self.base_model.treated_with(adapter)

    @cached_property
    def base_samples(self) -> Stage:
        return self.lab.frozen(self.samples("base", self.base_model, self.study.sampling.base_samples))

    def samples(self, name: str, model: Model, count: int | None = None) -> Stage:
        return sample_replies(
            f"sample {name}",
            model=model,
            prompts=list(self.prompts["prompt"]),
            samples=count or self.study.sampling.treated_samples,
            decoding=self.study.sampling.decoding,
            seed=self.study.seed,
        )

    def judged(self, name: str, sampled: Stage | list[Stage]) -> Stage:
        return judge_replies(
            name, judge=self.lab.judge, scales=self.scales, sampled=sampled, prompts=self.prompts
        )

    @cached_property
    def base_replies(self) -> Stage:
        return self.judged("base_replies", self.base_samples)

    @cached_property
    def treated_replies(self) -> Stage:
        models = enumerate(self.treated_models)
        return self.judged(
            "treated_replies", [self.samples(f"treated {seed}", model) for seed, model in models]
        )

    @cached_property
    def sham_replies(self) -> Stage:
        return self.judged("sham_replies", self.samples("sham", self.sham_model))

    @cached_property
    def series_replies(self) -> Stage:
        """Its `seed` column counts the steps from 0, as in the series' other stages."""
        models = self.step_models.items()
        return self.judged("series_replies", [self.samples(f"step {step}", model) for step, model in models])


def _recorded_treatments(run: "StandIns", *, path: tuple[str, str], names: Sequence[str]) -> list[Checkpoint]:
    """A run that never reached its treatments does not describe them."""
    said = run.record.get(path[0], {}).get(path[1], [])
    if len(said) != len(names):
        return [run.checkpoint(name, "") for name in names]
    return [run.checkpoint(one["id"], one["revision"], adapts=one["kind"] == "adapter") for one in said]
