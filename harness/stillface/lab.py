"""A study with its store, texts, base model and judges: what both experiments start from."""

from functools import cached_property

import pandas as pd

from stillface.judges.interface import Judge, Rewriter
from stillface.judges.local import CountingJudge, OfflineJudge, OfflineRewriter
from stillface.models.handles import Model
from stillface.store import Stage, Store, digest
from stillface.study.judging import JudgeSettings
from stillface.study.schema import Study
from stillface.study.stimuli import Stimuli, load_stimuli


class Lab:
    def __init__(self, study: Study, store: Store | None = None) -> None:
        self.study, self.store = study, store or Store()

    def table(self, stage: Stage) -> pd.DataFrame:
        return self.store.get(stage).table

    @cached_property
    def stimuli(self) -> Stimuli:
        return load_stimuli(self.study.stimuli)

    @cached_property
    def model(self) -> Model:
        return Model.find(self.study.model, self.store)

    @cached_property
    def judge(self) -> Judge:
        return self.judge_for(self.study.judge)

    def judge_for(self, settings: JudgeSettings) -> Judge:
        return CountingJudge() if settings.kind == "test" else OfflineJudge(self.store)

    @cached_property
    def rewriter(self) -> Rewriter:
        return OfflineRewriter()

    @cached_property
    def fingerprint(self) -> str:
        """A hash of every setting and text. The study's name and the place of its files are no part of it."""
        return digest([self.study.model_dump(mode="json", exclude={"name", "stimuli"}), self.stimuli])
