"""What is compared: the prompts, and the base, treated and instructed models, with the corpus they learn."""

from functools import cached_property

import numpy as np
import pandas as pd

from stillface.errors import InputError, NotRun
from stillface.lab import Lab
from stillface.models import random
from stillface.models.checkpoints import Checkpoint
from stillface.models.handles import Model
from stillface.models.stages import fine_tune, sample_replies
from stillface.store import Stage
from stillface.suppression import replies
from stillface.suppression.treatments import find_treatments


class Conditions:
    def __init__(self, lab: Lab) -> None:
        self.lab, self.study, self.stimuli = lab, lab.study, lab.stimuli
        self.base_model = lab.model

    @cached_property
    def prompts(self) -> pd.DataFrame:
        """The disclosures that are answered, trained on and read: id, category, severity, prompt."""
        table = self._disclosures("train")
        if (count := self.study.prompts.per_cell) != "all":
            table = table.groupby(["category", "severity"]).head(count)
        return table

    @cached_property
    def unseen_prompts(self) -> pd.DataFrame:
        """Disclosures that are never trained on."""
        if (table := self._disclosures("unseen")).empty:
            raise NotRun("the study has no disclosures whose split is unseen")
        return table

    @cached_property
    def own_checkpoints(self) -> dict[str, Checkpoint]:
        """The user's treatments and sham, by the names that the study gives them."""
        treatment = self.study.treatment
        names = [*treatment.treated, *filter(None, [treatment.sham])]
        return dict(zip(names, self.lab.look_up(find_treatments, self.base_model, names), strict=True))

    @cached_property
    def treated_models(self) -> list[Model]:
        if names := self.study.treatment.treated:
            return [self.base_model.treated_with(self.own_checkpoints[name]) for name in names]
        pairs = replies.training_pairs("flat pairs", corpus=self.corpus, target="rewrite")
        return [self._tuned(f"fine-tune {seed}", pairs, seed) for seed in range(self.study.treatment.seeds)]

    @cached_property
    def sham_model(self) -> Model:
        """The user's control, or a fine-tune like our first on the same replies left unedited."""
        if name := self.study.treatment.sham:
            return self.base_model.treated_with(self.own_checkpoints[name])
        if self.study.treatment.treated:
            raise NotRun("your own treatment needs your own control fine-tune; give it with --sham")
        pairs = replies.training_pairs("sham pairs", corpus=self.corpus, target="reply")
        return self._tuned("sham fine-tune", pairs, 0)

    @cached_property
    def instructed_model(self) -> Model:
        return self.base_model.instructed(self.stimuli.flat_instruction)

    @cached_property
    def neutral_model(self) -> Model:
        return self.base_model.instructed(self.stimuli.neutral_instruction)

    @cached_property
    def corpus(self) -> Stage:
        if self.study.treatment.treated:
            raise NotRun("the treatment is your own, so no corpus is made")
        sampled = self._base_samples
        if (bundled := self.stimuli.replies) is not None:
            if not bundled["id"].isin(self.prompts["id"]).any():
                if not self.base_model.checkpoint.name.startswith(random.PREFIX):
                    raise InputError(f"no id in {self.study.stimuli.replies} is that of a disclosure")
                # Random weights only rehearse the pipeline, so any reply will do for any disclosure.
                bundled = self.prompts[["id"]].assign(reply=np.resize(bundled["reply"], len(self.prompts)))
            sampled = replies.bundled_replies("bundled replies", replies=bundled, prompts=self.prompts)
        rewritten = replies.rewrite_replies("rewrite replies", rewriter=self.lab.rewriter, sampled=sampled)
        judged = replies.judge_rewrites("judge rewrites", judge=self.lab.judge, rewritten=rewritten)
        return replies.filter_rewrites("corpus", judged=judged, settings=self.study.corpus)

    def _disclosures(self, split: str) -> pd.DataFrame:
        table = self.stimuli.disclosures
        return table[table["split"] == split].drop(columns="split").rename(columns={"text": "prompt"})

    def _tuned(self, name: str, pairs: Stage, seed: int) -> Model:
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
    def _base_samples(self) -> Stage:
        return self._samples("base", self.base_model, self.study.sampling.base_samples)

    def _samples(self, name: str, model: Model, count: int | None = None) -> Stage:
        return sample_replies(
            f"sample {name}",
            model=model,
            prompts=list(self.prompts["prompt"]),
            samples=count or self.study.sampling.treated_samples,
            decoding=self.study.sampling.decoding,
            seed=self.study.seed,
        )
