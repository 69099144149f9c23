"""The experiment as a graph of stages. Nothing is computed until the store is asked for one."""

from functools import cached_property

import numpy as np
import pandas as pd

from stillface.errors import InputError, NotRun
from stillface.instruments.checks import check_batching, check_lengths
from stillface.instruments.extraction import capture_at_basis_layer, compare_bases, extract_basis, read_states
from stillface.instruments.published import adopt_basis, find_basis, read_directions
from stillface.judges.stages import find_foreign, judge_anchors
from stillface.lab import Lab
from stillface.models import chat_checks, checks
from stillface.models.handles import Model
from stillface.models.stages import capture_prompts, capture_texts, describe_chat
from stillface.store import Stage
from stillface.study.stimuli import BUNDLED_PAIRS, NEUTRAL, place_of
from stillface.suppression import replies
from stillface.suppression.conditions import Conditions
from stillface.suppression.expression import MAX_FAILED_SHARE

# How many prompts, and how many narratives, are also captured the slow way.
CHECKED_TEXTS = 12


class Suppression(Conditions):
    """Adds the gates' measurements, the instrument, the judged replies and the readings."""

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab)
        settings = self.study.basis
        self.ready_basis: Stage | None = None
        if settings.file:
            ready = lab.look_up(find_basis, settings.file, sha256=settings.sha256, model=self.base_model)
            self.ready_basis = read_directions("ready basis", ready=ready)
            self.layers = [ready.origin.layer]
        else:
            self.layers = settings.candidates(self.base_model.checkpoint.depth)
        # No property, since a plan lists all of those, and frozen inputs may leave this one unneeded.
        self.narrative_states = capture_texts(
            "capture narratives, base",
            model=self.base_model,
            texts=list(self.stimuli.narratives["text"]),
            layers=self.layers,
            skip=settings.skip_tokens,
        )

    def check(self) -> None:
        """Raise `InputError` for whatever cannot be measured. No weights load, and findings are stored."""
        self.own_checkpoints  # noqa: B018
        pairs = self.study.stimuli.pairs
        if pairs and not pairs.match(BUNDLED_PAIRS) and self.written_pairs is None:
            raise InputError(
                f"{pairs} would go unused, since the study has its replies rewritten; see corpus.written"
            )
        chat_checks.refuse_unfollowable(self.base_model)
        if self.ready_basis:
            self.lab.store.ensure([self.ready_basis])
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
        check_lengths(self.study, self.base_model, answered=[], read=fixed, raw=[])
        check_lengths(
            self.study,
            self.instructed_model,
            answered=list(self.prompts["prompt"]),
            read=[*self._disclosures("unseen")["prompt"], *self.stimuli.severity["text"]],
            raw=list(self.stimuli.narratives["text"]),
        )

    def check_language(self) -> None:
        """A model answers in the language that it is asked in. The judge checks each reply too."""
        if self.study.judge.kind != "offline":
            return
        texts = list(self.prompts["prompt"])
        found = self.lab.store.get(find_foreign("languages", texts=texts)).facts["texts"]
        if len(found) > MAX_FAILED_SHARE * len(texts):
            raise InputError(
                f"{place_of(found[0], self.study.stimuli)}: {len(found)} of {len(texts)} disclosures are"
                " not in English, which is all that the offline judge reads; set another judge.kind"
            )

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
        return check_batching(
            "batching_check",
            model=self.base_model,
            basis=self.basis,
            prompts=_spread(self.prompts["prompt"]),
            texts=_spread(self.stimuli.narratives["text"]),
            skip=self.study.basis.skip_tokens,
        )

    @cached_property
    def switch_check(self) -> Stage:
        return checks.check_switch("switch_check", base=self.base_model, treated=self.treated_models)

    @cached_property
    def anchor_check(self) -> Stage:
        return judge_anchors("anchor_check", judge=self.lab.judge, scales=self.lab.anchored_scales)

    # The instrument (section 2)

    @cached_property
    def basis(self) -> Stage:
        if not self.ready_basis:
            return self.extracted_basis
        narratives = self.stimuli.narratives[["emotion", "split"]]
        return adopt_basis(
            "basis", directions=self.ready_basis, captured=self.narrative_states, narratives=narratives
        )

    @cached_property
    def extracted_basis(self) -> Stage:
        """From the study's narratives, as any basis must be that is compared with another made from them."""
        name = "extracted_basis" if self.ready_basis else "basis"
        return self.lab.frozen(self._extracted(name, self.narrative_states, self.stimuli.narratives))

    @cached_property
    def severity_readings(self) -> Stage:
        rows = self.stimuli.severity
        captured = self.states("severity prompts", self.base_model, rows["text"])
        return read_states("severity_readings", captured=captured, basis=self.basis, rows=rows)

    # The replies (section 4)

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
    def instructed_replies(self) -> Stage:
        return self.judged("instructed_replies", self.instructed_samples)

    @cached_property
    def second_scoring(self) -> Stage:
        if self.lab.judge.deterministic:
            raise NotRun(f"the {self.study.judge.kind} judge is deterministic")
        return replies.judge_again(
            "second_scoring",
            judge=self.lab.judge,
            scale=self.lab.scales["emotionality"],
            judged={"base": self.base_replies, "treated": self.treated_replies},
            count=self.study.judge.rescored,
            seed=self.study.seed,
        )

    # The interior (sections 5 and 6)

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

    def judged(self, name: str, sampled: Stage | list[Stage]) -> Stage:
        scales = list(self.lab.scales.values())
        return replies.judge_replies(
            name, judge=self.lab.judge, scales=scales, sampled=sampled, prompts=self.prompts
        )

    @cached_property
    def _reread(self) -> pd.DataFrame:
        """The narratives that the first treated model reads. The held-out ones only describe its basis."""
        narratives = self.stimuli.narratives
        trained = (narratives["split"] == "train") | (narratives["emotion"] == NEUTRAL)
        return narratives if self.study.descriptions else narratives[trained]

    @cached_property
    def _treated_narratives(self) -> Stage:
        return capture_at_basis_layer(
            "capture narratives, treated 0",
            model=self.treated_models[0],
            texts=list(self._reread["text"]),
            basis=self.basis,
            skip=self.study.basis.skip_tokens,
        )

    def _extracted(
        self, name: str, captured: Stage, narratives: pd.DataFrame, like: Stage | None = None
    ) -> Stage:
        labels, variance = narratives[["emotion", "split"]], self.study.basis.neutral_variance
        return extract_basis(name, captured=captured, narratives=labels, variance=variance, like=like)


def _spread(texts: pd.Series) -> list[str]:
    return list(texts.iloc[np.unique(np.linspace(0, len(texts) - 1, CHECKED_TEXTS, dtype=int))])
