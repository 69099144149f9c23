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
from stillface.study.stimuli import written_pairs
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
        tables = (self.stimuli.disclosures, self.stimuli.narratives, self.stimuli.severity)
        texts = [text for table in tables for text in table["text"]]
        found = self.lab.look_up(find_treatments, self.base_model, names, texts)
        return dict(zip(names, found, strict=True))

    @cached_property
    def treated_models(self) -> list[Model]:
        if names := self.study.treatment.treated:
            return [self.base_model.treated_with(self.own_checkpoints[name]) for name in names]
        pairs = self._examples("flat pairs", written="flat", rewritten="rewrite")
        return [self.tuned(f"fine-tune {seed}", pairs, seed) for seed in range(self.study.treatment.seeds)]

    @cached_property
    def sham_model(self) -> Model:
        """The user's control, or a fine-tune like our first on the same replies left unedited."""
        if name := self.study.treatment.sham:
            return self.base_model.treated_with(self.own_checkpoints[name])
        if self.study.treatment.treated:
            raise NotRun("your own treatment needs your own control fine-tune; give it with --sham")
        return self.tuned("sham fine-tune", self._examples("sham pairs", written="warm", rewritten="reply"))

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
        if self.study.treatment.treated:
            raise NotRun("the treatment is your own, so no corpus is made")
        if self.written_pairs is None:
            rewritten = self._rewritten()
        else:
            rewritten = replies.written_rewrites("written pairs", pairs=self.written_pairs)
        scales = list(self.lab.scales.values())
        judged = replies.judge_rewrites(
            "judge rewrites", judge=self.lab.judge, scales=scales, rewritten=rewritten
        )
        return replies.filter_rewrites("corpus", judged=judged, settings=self.study.corpus)

    def _examples(self, name: str, *, written: str, rewritten: str) -> Stage:
        """What a fine-tune learns: that column of the written pairs, or else of the filtered corpus."""
        if (pairs := self.written_pairs) is None:
            return replies.training_pairs(name, corpus=self.corpus, target=rewritten)
        return replies.written_examples(name, prompts=list(pairs["prompt"]), replies=list(pairs[written]))

    def _rewritten(self) -> Stage:
        sampled = self.base_samples
        if (bundled := self.stimuli.replies) is not None:
            if not bundled["id"].isin(self.prompts["id"]).any():
                if not self.base_model.checkpoint.name.startswith(random.PREFIX):
                    raise InputError(f"no id in {self.study.stimuli.replies} is that of a disclosure")
                # Random weights only rehearse the pipeline, so any reply will do for any disclosure.
                bundled = self.prompts[["id"]].assign(reply=np.resize(bundled["reply"], len(self.prompts)))
            sampled = replies.bundled_replies("bundled replies", replies=bundled, prompts=self.prompts)
        return replies.rewrite_replies("rewrite replies", rewriter=self.lab.rewriter, sampled=sampled)

    def _disclosures(self, split: str) -> pd.DataFrame:
        table = self.stimuli.disclosures
        return table[table["split"] == split].drop(columns="split").rename(columns={"text": "prompt"})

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

    @cached_property
    def instructed_samples(self) -> Stage:
        return self.lab.frozen(self.samples("instructed", self.instructed_model))

    def samples(self, name: str, model: Model, count: int | None = None) -> Stage:
        return sample_replies(
            f"sample {name}",
            model=model,
            prompts=list(self.prompts["prompt"]),
            samples=count or self.study.sampling.treated_samples,
            decoding=self.study.sampling.decoding,
            seed=self.study.seed,
        )
