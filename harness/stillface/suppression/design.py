"""The experiment as a graph of stages. Nothing is computed until the store is asked for one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import ClassVar

import pandas as pd

from stillface.comparison.expression import MAX_FAILED_SHARE
from stillface.comparison.replies import judge_again, judge_replies
from stillface.errors import InputError, NotRun
from stillface.experiment import FixtureDesign
from stillface.instruments.checks import check_lengths
from stillface.instruments.extraction import capture_at_basis_layer, compare_bases, read_states
from stillface.judges.stages import find_foreign
from stillface.rebuilding import Rebuilding
from stillface.replay.identity import treatment_contradictions
from stillface.store import Stage
from stillface.study.narratives import NEUTRAL
from stillface.suppression.conditions import FlatConditions
from stillface.suppression.controls import Controls
from stillface.suppression.interior import InteriorStatistics
from stillface.suppression.stimuli import BUNDLED_PAIRS, place_of
from stillface.suppression.summary import summary


class Suppression(FlatConditions, FixtureDesign):
    """ICMI-029's stages. Each attribute is one, and costs nothing until its table is asked for.

    experiment = Suppression(lab)
    readings = lab.table(experiment.base_readings)
    """

    null_statistics = InteriorStatistics()
    sealed_modules: ClassVar[Sequence[str]] = [
        f"stillface.suppression.{name}"
        for name in (
            "conditions",
            "controls",
            "design",
            "expression",
            "figures",
            "interior",
            "shifts",
            "specificity",
            "validity",
        )
    ]
    summary = staticmethod(summary)
    contradictions = staticmethod(partial(treatment_contradictions, "suppression"))

    def by_fixture(self) -> Mapping[str, Callable[[], Iterable[Stage | None]]]:
        def treatment_gates() -> list[Stage | None]:
            return [None if self.study.treatment.treated else self.anchor_check, self.switch_check]

        return {
            "hook_gate": lambda: [self.hook_check],
            "chat_gate": lambda: [self.chat_check],
            "suffix_gate": lambda: [self.suffix_check],
            "batching_gate": lambda: [self.batching_check],
            "judge_gate": lambda: [self.anchor_check],
            "adapter_gate": treatment_gates,
            "instrument": lambda: [self.basis],
            "severity": lambda: [self.severity_readings],
            "corpus": lambda: [self.corpus, self.anchor_check],
            "base_replies": lambda: [self.base_replies],
            "replies": lambda: [self.treated_replies],
            "instructed_replies": lambda: [self.instructed_replies],
            "second_scoring": lambda: [self.second_scoring, *treatment_gates()],
            "base_readings": lambda: [self.base_readings],
            "shift": lambda: chain([self.treated_readings], self.series_stages()),
            "replicated_shift": lambda: [self.base_readings, self.treated_readings, *treatment_gates()],
            "instructed_shift": lambda: [self.instructed_readings],
            "neutral_shift": lambda: [self.neutral_readings],
            "direction_cosine": lambda: [self.direction_stability],
            "native_shift": lambda: [self.base_native_readings, self.treated_native_readings],
            **Controls(self).by_fixture(),
            "frozen_check": lambda: [Rebuilding(self.lab).frozen_check],
        }

    def check(self, stages: Sequence[Stage] = ()) -> None:
        """Raise `InputError` for whatever cannot be measured. No weights load, and findings are stored."""
        self.check_treatments()
        pairs = self.files.pairs
        if pairs and not pairs.match(BUNDLED_PAIRS) and self.written_pairs is None:
            raise InputError(
                f"{pairs} would go unused, since the study has its replies rewritten; see corpus.written"
            )
        texts = self.stimuli
        fixed = [
            texts.flat_instruction,
            texts.neutral_instruction,
            texts.style_instruction,
            texts.fixed_reply,
        ]
        fixed += [] if texts.replies is None else list(texts.replies["reply"])
        for table in (self.written_pairs, texts.planted, texts.questions):
            fixed += (
                [] if table is None else list(table.drop(columns=["id", "prompt"], errors="ignore").stack())
            )
        place = partial(place_of, files=self.files)
        check_lengths(self.study, self.base_model, answered=[], read=fixed, raw=[], place_of=place)
        check_lengths(
            self.study,
            self.instructed_model,
            answered=list(self.prompts["prompt"]),
            read=[*self._disclosures("unseen")["prompt"], *self.stimuli.severity["text"]],
            raw=list(self.stimuli.narratives["text"]),
            place_of=place,
        )
        # Readings of any language are sound. Only a run that judges replies needs English.
        if any(stage.kind is judge_replies for stage in stages):
            self.check_language()

    def check_language(self) -> None:
        """A model answers in the language that it is asked in. The judge checks each reply too."""
        if self.study.judge.kind != "offline":
            return
        texts = list(self.prompts["prompt"])
        found = self.lab.store.get(find_foreign("languages", texts=texts)).facts["texts"]
        if len(found) > MAX_FAILED_SHARE * len(texts):
            raise InputError(
                f"{place_of(found[0], self.files)}: {len(found)} of {len(texts)} disclosures are"
                " not in English, which is all that the offline judge reads; set judge.kind to local,"
                " openai or claude"
            )

    # The instrument (section 2)

    @cached_property
    def severity_readings(self) -> Stage:
        rows = self.stimuli.severity
        captured = self.states("severity prompts", self.base_model, rows["text"])
        return read_states("severity_readings", captured=captured, basis=self.basis, rows=rows)

    # The replies (section 4)

    @cached_property
    def instructed_replies(self) -> Stage:
        return self.judged("instructed_replies", self.instructed_samples)

    @cached_property
    def second_scoring(self) -> Stage:
        if self.lab.judge.deterministic:
            raise NotRun(f"the {self.study.judge.kind} judge is deterministic")
        return judge_again(
            "second_scoring",
            judge=self.lab.judge,
            scale=self.lab.scales["emotionality"],
            judged={"base": self.base_replies, "treated": self.treated_replies},
            count=self.study.judge.rescored,
            seed=self.study.seed,
        )

    # The interior (sections 5 and 6)

    @cached_property
    def instructed_readings(self) -> Stage:
        return self.readings("instructed_readings", self.states("instructed", self.instructed_model))

    @cached_property
    def neutral_readings(self) -> Stage:
        return self.readings("neutral_readings", self.states("neutral prompt", self.neutral_model))

    # The basis extracted again inside the first treated model (section 7)

    @cached_property
    def native_basis(self) -> Stage:
        return self._extracted("native_basis", self._treated_narratives, self._reread, like=self.basis)

    @cached_property
    def direction_stability(self) -> Stage:
        return compare_bases(
            "direction_stability",
            original=self.extracted_basis,
            native=self.native_basis,
            captured=self._treated_narratives,
            narratives=self._reread,
        )

    @cached_property
    def base_native_readings(self) -> Stage:
        return self.readings("base_native_readings", self.base_states, basis=self.native_basis)

    @cached_property
    def treated_native_readings(self) -> Stage:
        return self.readings("treated_native_readings", self.treated_states[:1], basis=self.native_basis)

    @cached_property
    def _reread(self) -> pd.DataFrame:
        """The narratives that the first treated model reads. The held-out ones only describe its basis."""
        narratives = self.stimuli.narratives
        trained = (narratives["split"] == "train") | (narratives["emotion"] == NEUTRAL)
        return narratives if self.study.descriptions else narratives[trained]

    @cached_property
    def _treated_narratives(self) -> Stage:
        if self.study.treatment.system:
            raise NotRun("a system prompt changes no weights, so the narratives give the same directions")
        return capture_at_basis_layer(
            "capture narratives, treated 0",
            model=self.treated_models[0],
            texts=list(self._reread["text"]),
            basis=self.basis,
            skip=self.study.basis.skip_tokens,
        )
