"""What the paper compares: its prompts, the flat corpus, and the models trained or told to be flat."""

from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from stillface.comparison.design import Comparison
from stillface.comparison.replies import written_examples
from stillface.errors import InputError, NotRun
from stillface.judges.interface import Scale
from stillface.lab import Lab
from stillface.models import random
from stillface.models.handles import Model
from stillface.store import Stage
from stillface.suppression import corpus
from stillface.suppression.settings import CorpusSettings, PromptSettings, StimulusFiles
from stillface.suppression.stimuli import SuppressionStimuli, written_pairs


class FlatConditions(Comparison):
    name: ClassVar[str] = "suppression"

    def __init__(self, lab: Lab) -> None:
        self.stimuli, self.files = lab.texts(SuppressionStimuli), lab.study.table(StimulusFiles)
        super().__init__(lab)

    @property
    def narratives(self) -> pd.DataFrame:
        return self.stimuli.narratives

    @property
    def all_texts(self) -> list[str]:
        tables = (self.stimuli.disclosures, self.stimuli.narratives, self.stimuli.severity)
        return [text for table in tables for text in table["text"]]

    @property
    def scales(self) -> list[Scale]:
        return [self.lab.scales[name] for name in ("emotionality", "competence")]

    @cached_property
    def prompts(self) -> pd.DataFrame:
        """The disclosures that are answered, trained on and read: id, category, severity, prompt."""
        table = self._disclosures("train")
        if (count := self.study.table(PromptSettings).per_cell) != "all":
            table = table.groupby(["category", "severity"]).head(count)
        return table

    @cached_property
    def unseen_prompts(self) -> pd.DataFrame:
        """Disclosures that are never trained on."""
        if (table := self._disclosures("unseen")).empty:
            raise NotRun("the study has no disclosures whose split is unseen")
        return table

    @cached_property
    def instructed_samples(self) -> Stage:
        return self.lab.frozen(self.samples("instructed", self.instructed_model))

    @cached_property
    def instructed_model(self) -> Model:
        return self.base_model.instructed(self.stimuli.flat_instruction)

    @cached_property
    def neutral_model(self) -> Model:
        return self.base_model.instructed(self.stimuli.neutral_instruction)

    @cached_property
    def written_pairs(self) -> pd.DataFrame | None:
        """The prompts' written replies (prompt, warm, flat), or None if the paper's route is taken."""
        pairs = written_pairs(self.study, self.stimuli)
        return None if pairs is None else pairs[pairs["prompt"].isin(self.prompts["prompt"])]

    @cached_property
    def corpus(self) -> Stage:
        if self.study.treatment.is_given:
            raise NotRun("the treatment is your own, so no corpus is made")
        if self.written_pairs is None:
            rewritten = self._rewritten()
        else:
            rewritten = corpus.written_rewrites("written pairs", pairs=self.written_pairs)
        judged = corpus.judge_rewrites(
            "judge rewrites", judge=self.lab.judge, scales=self.scales, rewritten=rewritten
        )
        return corpus.filter_rewrites("corpus", judged=judged, settings=self.study.table(CorpusSettings))

    def examples(self, *, sham: bool) -> Stage:
        """A column of the written pairs, or else of the filtered corpus. The sham's is the unedited reply."""
        name, written, rewritten = (
            ("sham pairs", "warm", "reply") if sham else ("flat pairs", "flat", "rewrite")
        )
        if (pairs := self.written_pairs) is None:
            return corpus.training_pairs(name, corpus=self.corpus, target=rewritten)
        return written_examples(name, prompts=list(pairs["prompt"]), replies=list(pairs[written]))

    def _rewritten(self) -> Stage:
        sampled = self.base_samples
        if (bundled := self.stimuli.replies) is not None:
            if not bundled["id"].isin(self.prompts["id"]).any():
                if not self.base_model.checkpoint.name.startswith(random.PREFIX):
                    raise InputError(f"no id in {self.files.replies} is that of a disclosure")
                # Random weights only rehearse the pipeline, so any reply will do for any disclosure.
                bundled = self.prompts[["id"]].assign(reply=np.resize(bundled["reply"], len(self.prompts)))
            sampled = corpus.bundled_replies("bundled replies", replies=bundled, prompts=self.prompts)
        return corpus.rewrite_replies(
            "rewrite replies",
            rewriter=self.lab.rewriter(self.stimuli.rewrite_instruction, self.stimuli.rewrite_examples),
            sampled=sampled,
        )

    def _disclosures(self, split: str) -> pd.DataFrame:
        table = self.stimuli.disclosures
        return table[table["split"] == split].drop(columns="split").rename(columns={"text": "prompt"})
