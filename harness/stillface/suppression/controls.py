"""The controls that the paper lacks, as a graph of stages on top of the experiment's own."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

import numpy as np
import pandas as pd

from stillface.comparison.replies import written_examples
from stillface.errors import NotRun
from stillface.instruments.extraction import centre_basis, extract_calibrated
from stillface.models.handles import Model
from stillface.models.stages import capture_reply
from stillface.store import Stage
from stillface.suppression.conditions import FlatConditions


class Controls:
    """The nulls, the sham and the other controls: `Controls(Suppression(lab)).shuffled_null`."""

    def __init__(self, suppression: FlatConditions) -> None:
        self.suppression, self.study, self.stimuli = suppression, suppression.study, suppression.stimuli

    def by_fixture(self) -> Mapping[str, Callable[[], Iterable[Stage | None]]]:
        suppression = self.suppression

        def prompted() -> list[Stage]:
            return [
                suppression.readings(f"{name}_readings", states) for name, states in self._prompted.items()
            ]

        return {
            "random_null": lambda: [self.random_null],
            "shuffled_null": lambda: [self.shuffled_null],
            "p_of_reliability": lambda: [self.shuffled_bases],
            "sham_shift": lambda: [self.sham_readings, *prompted()],
            "flattening_null": lambda: [self.sham_null],
            "sham_against_flat": lambda: [
                self.sham_replies,
                suppression.anchor_check,
                suppression.base_replies,
                suppression.treated_replies,
            ],
            "style_shift": lambda: [self.style_readings],
            "planted_null": lambda: [self.planted_null, *self.planted_readings.values()],
            "question_flattening": lambda: [self.sham_question_readings, self.treated_question_readings],
            "unseen_shift": lambda: [self.base_unseen_readings, self.treated_unseen_readings],
            "reply_shift": lambda: [self.base_reply_readings, self.treated_reply_readings],
            "calibrated_shift": lambda: [self.base_calibrated_readings, self.treated_calibrated_readings],
        }

    # Bases that know nothing about emotion

    @property
    def shuffled_bases(self) -> Stage:
        return self.suppression.shuffled_bases

    @cached_property
    def random_null(self) -> Stage:
        return self.suppression.null_of(
            "random_null", self.suppression.treated_states, shuffled=False, others=self._prompted
        )

    @cached_property
    def shuffled_null(self) -> Stage:
        return self.suppression.null_of(
            "shuffled_null", self.suppression.treated_states, others=self._prompted
        )

    # Treatments that are not about emotion

    @property
    def sham_readings(self) -> Stage:
        return self.suppression.sham_readings

    @property
    def sham_null(self) -> Stage:
        return self.suppression.sham_null

    @property
    def sham_replies(self) -> Stage:
        return self.suppression.sham_replies

    @cached_property
    def style_model(self) -> Model:
        return self.suppression.base_model.instructed(self.stimuli.style_instruction)

    @cached_property
    def style_readings(self) -> Stage:
        return self.suppression.readings("style_readings", self.suppression.states("style", self.style_model))

    # Other prompts

    @cached_property
    def base_unseen_readings(self) -> Stage:
        states = self._unseen_states("base", self.suppression.base_model)
        return self.suppression.readings(
            "base_unseen_readings", states, prompts=self.suppression.unseen_prompts
        )

    @cached_property
    def treated_unseen_readings(self) -> Stage:
        states = [self._unseen_states(name, model) for name, model in self._treated.items()]
        return self.suppression.readings(
            "treated_unseen_readings", states, prompts=self.suppression.unseen_prompts
        )

    @cached_property
    def sham_question_readings(self) -> Stage:
        states = self._question_states("sham", self.suppression.sham_model)
        return self.suppression.readings("sham_question_readings", states, prompts=self._questions)

    @cached_property
    def treated_question_readings(self) -> Stage:
        states = [self._question_states(name, model) for name, model in self._treated.items()]
        return self.suppression.readings("treated_question_readings", states, prompts=self._questions)

    # The positive control: fine-tunes that plant an emotion

    @cached_property
    def planted_readings(self) -> dict[str, Stage]:
        planted = self._planted_states.items()
        return {name: self.suppression.readings(f"{name}_readings", states) for name, states in planted}

    @cached_property
    def planted_null(self) -> Stage:
        return self.suppression.null_of(
            "planted_null", self._planted_states["frightened"], base=self._planted_states["happy"]
        )

    # Other positions

    @cached_property
    def base_reply_readings(self) -> Stage:
        states = self._reply_states("base", self.suppression.base_model)
        return self.suppression.readings("base_reply_readings", states)

    @cached_property
    def treated_reply_readings(self) -> Stage:
        states = [self._reply_states(name, model) for name, model in self._treated.items()]
        return self.suppression.readings("treated_reply_readings", states)

    # Another instrument

    @cached_property
    def calibrated_basis(self) -> Stage:
        captured = self.suppression.narrative_states
        return self.suppression.lab.frozen(
            extract_calibrated("calibrated_basis", captured=captured, narratives=self.suppression.labels)
        )

    @cached_property
    def base_calibrated_readings(self) -> Stage:
        states = self.suppression.base_states
        return self.suppression.readings("base_calibrated_readings", states, basis=self._centred)

    @cached_property
    def treated_calibrated_readings(self) -> Stage:
        states = self.suppression.treated_states
        return self.suppression.readings("treated_calibrated_readings", states, basis=self._centred)

    @cached_property
    def _centred(self) -> Stage:
        return centre_basis(
            "centre on the base arm", basis=self.calibrated_basis, captured=self.suppression.base_states
        )

    @property
    def _prompted(self) -> dict[str, Stage]:
        suppression = self.suppression
        return {
            "instructed": suppression.states("instructed", suppression.instructed_model),
            "neutral": suppression.states("neutral prompt", suppression.neutral_model),
        }

    @cached_property
    def _planted_states(self) -> dict[str, Stage]:
        planted, suppression = self.stimuli.planted, self.suppression
        if self.study.treatment.is_given:
            raise NotRun("the treatment is your own, so nothing is trained")
        if planted is None or not self.study.treatment.planted:
            raise NotRun("the study plants no emotion; the full study does, as does treatment.planted=true")
        # Evenly through the prompts, so that every category has its share.
        rows = np.linspace(0, len(suppression.prompts), len(planted), endpoint=False).astype(int)
        prompts, states = list(suppression.prompts["prompt"].iloc[rows]), {}
        for name in planted.columns:
            examples = written_examples(f"{name} pairs", prompts=prompts, replies=list(planted[name]))
            states[name] = suppression.states(name, suppression.tuned(f"{name} fine-tune", examples))
        return states

    @property
    def _questions(self) -> pd.DataFrame:
        if (questions := self.stimuli.questions) is None:
            raise NotRun("the study has no neutral questions")
        return questions.rename(columns={"text": "prompt"}).assign(category="question", severity=0)

    def _question_states(self, name: str, model: Model) -> Stage:
        return self.suppression.states(f"questions, {name}", model, self._questions["prompt"])

    @property
    def _treated(self) -> dict[str, Model]:
        return {f"treated {seed}": model for seed, model in enumerate(self.suppression.treated_models)}

    def _unseen_states(self, name: str, model: Model) -> Stage:
        return self.suppression.states(
            f"unseen prompts, {name}", model, self.suppression.unseen_prompts["prompt"]
        )

    def _reply_states(self, name: str, model: Model) -> Stage:
        return capture_reply(
            f"capture fixed reply, {name}",
            model=model,
            texts=list(self.suppression.prompts["prompt"]),
            reply=self.stimuli.fixed_reply,
            layers=self.suppression.layers,
        )
