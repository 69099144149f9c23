"""The experiment as a graph of stages. Nothing is computed until the store is asked for one."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from stillface.comparison.design import Comparison
from stillface.comparison.replies import written_examples
from stillface.concept.directions import (
    adopt_directions,
    capture_replies,
    centre_pairs,
    extract_directions,
    opposite,
)
from stillface.concept.settings import ConceptSettings
from stillface.concept.stimuli import NONE, POLES, ConceptStimuli, place_of
from stillface.errors import InputError, NotRun
from stillface.experiment import FixtureDesign
from stillface.instruments.basis import FOLDS
from stillface.instruments.checks import check_lengths
from stillface.judges.interface import Scale
from stillface.lab import Lab
from stillface.models.stages import sample_replies
from stillface.replay.identity import treatment_contradictions
from stillface.seal.phrases import decoding_in_words, judge_in_words, treatment_in_words
from stillface.store import Stage

# The scale's name in the tables, whatever the concept is called.
BEHAVIOUR = "behaviour"


def scales(lab: Lab) -> list[Scale]:
    texts, (low, high) = lab.texts(ConceptStimuli), lab.study.table(ConceptSettings).scale
    return [Scale(BEHAVIOUR, texts.rubric, low, high, texts.anchors)] if texts.rubric else []


def summary(lab: Lab, sealed: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    study, settings, texts = lab.study, lab.study.table(ConceptSettings), lab.texts(ConceptStimuli)
    yield "Concept", f"{settings.name}, which is expected to {settings.expect}."
    sham = "their sham replies" if texts.pairs is not None and "sham" in texts.pairs else None
    yield (
        "Treatment",
        treatment_in_words(study, sealed, corpus="Written pairs are the corpus.", sham_corpus=sham),
    )
    source = (
        "labelled texts" if texts.texts is not None else "the model's replies under opposed system prompts"
    )
    yield "Direction", f"From {f'the file {study.basis.file.name}' if study.basis.file else source}."
    judge = "none" if study.judge.kind == "none" else judge_in_words(study.judge)
    yield (
        "Sample",
        f"{len(texts.prompts)} prompts. Replies are {decoding_in_words(study.sampling)}. Judge: {judge}.",
    )


class Concept(Comparison, FixtureDesign):
    """The stages of a question of your own: `lab.table(Concept(lab).treated_readings)`."""

    name: ClassVar[str] = "concept"
    sealed_modules: ClassVar[Sequence[str]] = ["stillface.concept.design", "stillface.concept.estimates"]
    summary = staticmethod(summary)
    contradictions = staticmethod(partial(treatment_contradictions, name))

    def __init__(self, lab: Lab) -> None:
        self.settings, self.stimuli = lab.study.table(ConceptSettings), lab.texts(ConceptStimuli)
        super().__init__(lab)

    def by_fixture(self) -> Mapping[str, Callable[[], Iterable[Stage | None]]]:
        def shift() -> Iterator[Stage]:
            yield from (self.base_readings, self.treated_readings, self.random_null)
            yield self.shuffled_null  # A ready basis has none.

        return {
            "model_gates": lambda: [self.hook_check, self.chat_check],
            "capture_gate": lambda: [self.basis, self.batching_check],
            "judge_gate": lambda: [self.anchor_check] if self.scales else [],
            "treatment_gate": lambda: [self.switch_check],
            "shift": shift,
            "sham_null": lambda: [self.sham_readings, self.sham_null],
            "replies": lambda: [self.base_replies, self.treated_replies],
            "series": self.series_stages,
        }

    def check(self, stages: Sequence[Stage] = ()) -> None:
        if self.study.basis.neutral_variance:
            raise InputError(
                "basis.neutral_variance is set, and a concept's direction would ignore it; drop it"
            )
        self.check_treatments()
        texts, treatment = self.stimuli, self.study.treatment
        check = partial(check_lengths, self.study, place_of=partial(place_of, files=self.settings.stimuli))
        raw = list(texts.texts["text"]) if texts.texts is not None and "prompt" not in texts.texts else []
        longest = max([treatment.system or "", treatment.sham_system or ""], key=len) or None
        check(self.base_model.instructed(longest), answered=list(self.prompts["prompt"]), read=[], raw=raw)
        if texts.questions is not None and texts.instructions is not None:
            longest = max(texts.instructions[POLES].stack(), key=len)
            check(
                self.base_model.instructed(longest), answered=list(texts.questions["prompt"]), read=[], raw=[]
            )

    # What is compared

    @property
    def prompts(self) -> pd.DataFrame:
        return self.stimuli.prompts

    @property
    def all_texts(self) -> list[str]:
        return list(self.prompts["prompt"])

    @property
    def scales(self) -> list[Scale]:
        return (
            [] if self.study.judge.kind == "none" else [self.lab.scales[one.name] for one in scales(self.lab)]
        )

    @property
    def treatment_in_brief(self) -> str:
        """The opening of the page's first sentence."""
        treatment = self.study.treatment
        if treatment.system:
            return f"Under the system prompt “{treatment.system}”"
        return "With your treatment" if treatment.treated else "After a fine-tune on your pairs"

    def require_judge(self) -> None:
        if not self.stimuli.rubric:
            raise NotRun("the study has no rubric; name one as concept.stimuli.rubric, with its anchors")
        if not self.scales:
            raise NotRun(
                "no judge is named; add --set=judge.kind=local --set=judge.model=ID, or openai or claude"
            )

    def examples(self, *, sham: bool) -> Stage:
        if (pairs := self.stimuli.pairs) is None:
            raise InputError(
                "the study has no treatment; give --system, --treated, --checkpoints or concept.stimuli.pairs"
            )
        if (column := "sham" if sham else "reply") not in pairs:
            raise NotRun("the pairs have no sham column, so there is no control fine-tune")
        name = "sham pairs" if sham else "pairs"
        return written_examples(name, prompts=list(pairs["prompt"]), replies=list(pairs[column]))

    # The directions

    @cached_property
    def _askings(self) -> list[tuple[Any, pd.DataFrame]]:
        """Each pair of instructions, with the questions that are answered under it.

        A concept's last pair answers the held-out questions, and no others. So its direction is tested on new
        instructions too, and cannot pass by recognising the words of one system prompt.
        """
        instructions, questions = self.stimuli.instructions, self.stimuli.questions
        if instructions is None or questions is None:
            return []
        splits = instructions.duplicated("concept", keep="last").map({True: "train", False: "holdout"})
        rows = zip(instructions.itertuples(), splits, strict=True)
        return [(row, questions[questions["split"] == split]) for row, split in rows]

    @cached_property
    def narratives(self) -> pd.DataFrame:
        """The `items` of `directions.py`, in the order of `narrative_states`."""
        if (texts := self.stimuli.texts) is not None:
            folds = texts.groupby(["concept", "split"]).cumcount() % FOLDS
            groups = pd.factorize(texts["prompt"])[0] if "prompt" in texts else texts.index
            return texts.rename(columns={"concept": "emotion"}).assign(fold=folds, group=groups)
        parts = []
        for row, asked in self._askings:
            # A fold is a pair of instructions, so that the layer which is chosen carries over to new ones.
            has_several = sum(other.concept == row.concept for other, _ in self._askings) > 2
            folds = row.Index if has_several else np.arange(len(asked)) % FOLDS
            for label in (row.concept, opposite(row.concept)):
                parts.append(asked.assign(emotion=label, text=asked["prompt"], group=asked.index, fold=folds))
        return pd.concat(parts, ignore_index=True)

    @cached_property
    def narrative_states(self) -> Stage:
        if (texts := self.stimuli.texts) is None:
            pairs = [
                tuple(self._replies_under(row, pole, asked) for pole in POLES) for row, asked in self._askings
            ]
            return centre_pairs("replies under opposed prompts", pairs=pairs)
        if "prompt" not in texts:
            return super().narrative_states
        written = written_examples(
            "labelled replies", prompts=list(texts["prompt"]), replies=list(texts["text"])
        )
        return capture_replies(
            "capture labelled replies",
            model=self.base_model,
            replies=written,
            column="target",
            layers=self.layers,
        )

    def _replies_under(self, row: Any, pole: str, asked: pd.DataFrame) -> Stage:
        model, name = self.base_model.instructed(getattr(row, pole)), f"instruction {row.Index + 1}, {pole}"
        sampled = sample_replies(
            f"sample {name}",
            model=model,
            prompts=list(asked["prompt"]),
            samples=1,
            decoding=self.study.sampling.decoding,
            seed=self.study.seed,
        )
        return capture_replies(
            f"capture {name}", model=model, replies=sampled, column="reply", layers=self.layers
        )

    @cached_property
    def basis(self) -> Stage:
        items, target = self.narratives[["emotion", "split", "fold", "group"]], self.settings.name
        inputs = {"captured": self.narrative_states, "items": items, "target": target}
        if self.ready_basis:
            return adopt_directions("basis", ready=self.ready_basis, **inputs)
        source = self.stimuli.instructions if self.stimuli.texts is None else self.stimuli.texts
        assert source is not None
        return extract_directions("basis", names=sorted(set(source["concept"]) - {NONE}), **inputs)

    @cached_property
    def batching_check(self) -> Stage:
        return self._batching_check(texts=[])

    @cached_property
    def shuffled_null(self) -> Stage:
        return self.null_of("shuffled_null", self.treated_states)

    @cached_property
    def random_null(self) -> Stage:
        return self.null_of("random_null", self.treated_states, shuffled=False)
