"""The stages that judge sampled replies, and that turn written ones into a training set."""

from dataclasses import replace

import pandas as pd

from stillface.errors import TooLittleData
from stillface.instruments.extraction import by_seed
from stillface.judges import costs
from stillface.judges.interface import Judge, Scale
from stillface.judges.stages import with_scores
from stillface.store import Load, Result, Stage, Store, Work, staged
from stillface.store.costs import Replies, mean_tokens

# A shorter reply is malformed, and is neither judged nor rewritten.
MIN_CHARACTERS = 5


def well_formed(texts: pd.Series) -> pd.Series:
    return texts.fillna("").astype(str).str.strip().str.len() >= MIN_CHARACTERS


@staged(version=2, cost=costs.of_replies)
def judge_replies(
    work: Work, *, judge: Judge, scales: list[Scale], sampled: Result | list[Result], prompts: pd.DataFrame
) -> Result:
    """A list of samples, one for each seed, gives a `seed` column."""
    replies = by_seed([one.table for one in sampled]) if isinstance(sampled, list) else sampled.table
    table = prompts.merge(replies, on="prompt", how="right")
    table["malformed"] = ~well_formed(table["reply"])
    return Result(with_scores(work, judge, table, scales=scales, only=~table["malformed"]))


def _second_scoring(stage: Stage, store: Store) -> Load:
    inputs = stage.inputs
    count = sum(min(inputs["count"], arm.replies(store).count) for arm in inputs["judged"].values())
    return costs.judging(inputs["judge"], replace(stage.replies(store), count=count), [inputs["scale"]])


@staged(version=1, cost=_second_scoring)
def judge_again(
    work: Work, *, judge: Judge, scale: Scale, judged: dict[str, Result], count: int, seed: int
) -> Result:
    """A blind second scoring of a random sample from each arm."""
    samples = []
    for arm, result in judged.items():
        scored = result.table.dropna(subset=scale.name)
        samples.append(scored.sample(min(count, len(scored)), random_state=seed).assign(arm=arm))
    table = pd.concat(samples, ignore_index=True).rename(columns={scale.name: "first"})
    table = table[["arm", "id", "prompt", "reply", "first"]]
    return Result(with_scores(work, judge, table, scales=[scale], scoring=2))


def _written(stage: Stage, store: Store) -> Replies:
    prompts = stage.inputs["prompts"]
    return Replies(len(prompts), mean_tokens(prompts), mean_tokens(stage.inputs["replies"]))


@staged(version=1, replies=_written)
def written_examples(work: Work, *, prompts: list[str], replies: list[str]) -> Result:
    """A training set that passes through no model and no judge, so that no rounding can change it."""
    if not prompts:
        raise TooLittleData(
            "none of the study's prompts has a written reply, so there is nothing to train on"
        )
    return Result(pd.DataFrame({"prompt": prompts, "complete": True, "target": replies}))
