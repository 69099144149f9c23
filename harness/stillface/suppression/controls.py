"""The controls that the paper lacks, as a graph of stages on top of the experiment's own."""

from functools import cached_property
from typing import Any

from stillface.errors import NotRun
from stillface.instruments.extraction import centre_basis, extract_calibrated
from stillface.instruments.nulls import DRAWS
from stillface.models.handles import Model
from stillface.models.stages import captured
from stillface.store import Result, Stage, Work, staged
from stillface.suppression.design import Suppression
from stillface.suppression.null_stages import read_random, read_shuffled, shuffle_labels

# The nulls hold a few matrices of this many rows and columns, 256 MB each.
MAX_NARRATIVES = 8000


@staged(version=1)
def capture_reply(work: Work, *, model: Model, texts: list[str], reply: str, layers: list[int]) -> Result:
    """The mean state over one reply, teacher-forced after each prompt."""
    from stillface.models.capture import Span

    ids = model.chat.reply_ids(reply)
    spans = [Span(model.chat.prompt(text, room=len(ids)) + ids, -len(ids)) for text in texts]
    return captured(work, model, spans, layers)


class Controls:
    def __init__(self, suppression: Suppression) -> None:
        self.suppression, self.study, self.stimuli = suppression, suppression.study, suppression.stimuli

    # Bases that know nothing about emotion

    @cached_property
    def random_null(self) -> Stage:
        return read_random(
            "random_null",
            basis=self.suppression.basis,
            **self._recipe,
            conditions=self._conditions,
            draws=DRAWS,
            seed=self.study.seed,
        )

    @cached_property
    def shuffled_bases(self) -> Stage:
        if self.suppression.ready_basis:
            raise NotRun("the basis is ready-made, so there are no labels to shuffle")
        return shuffle_labels("shuffled_bases", **self._recipe, draws=DRAWS, seed=self.study.seed)

    @cached_property
    def shuffled_null(self) -> Stage:
        return read_shuffled(
            "shuffled_null", shuffled=self.shuffled_bases, **self._recipe, conditions=self._conditions
        )

    # Treatments that are not about emotion

    @cached_property
    def sham_readings(self) -> Stage:
        states = self.suppression.states("sham", self.suppression.sham_model)
        return self.suppression.readings("sham_readings", states)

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
        return extract_calibrated("calibrated_basis", **self._narratives)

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
    def _narratives(self) -> dict[str, Any]:
        narratives = self.stimuli.narratives[["emotion", "split"]]
        return {"captured": self.suppression.narrative_states, "narratives": narratives}

    @property
    def _recipe(self) -> dict[str, Any]:
        if (count := (self.stimuli.narratives["split"] == "train").sum()) > MAX_NARRATIVES:
            raise NotRun(
                f"the nulls take at most {MAX_NARRATIVES} training narratives, and there are {count}"
            )
        return {**self._narratives, "variance": self.study.basis.neutral_variance}

    @property
    def _conditions(self) -> dict[str, Any]:
        suppression = self.suppression
        return {
            "base": suppression.base_states,
            "treated": suppression.treated_states,
            "others": {
                "instructed": suppression.states("instructed", suppression.instructed_model),
                "neutral": suppression.states("neutral prompt", suppression.neutral_model),
            },
            "categories": list(suppression.prompts["category"]),
        }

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
