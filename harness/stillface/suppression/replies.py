"""The stages that judge replies, and that turn them into a flat corpus (ICMI-029, section 3)."""

from difflib import SequenceMatcher

import numpy as np
import pandas as pd

from stillface.errors import TooLittleData
from stillface.instruments.extraction import by_seed
from stillface.judges.interface import Exchange, Judge, Rewriter, Scale
from stillface.judges.sentences import whole_sentences
from stillface.judges.stages import answer_or_failure, with_scores
from stillface.store import Result, Work, staged
from stillface.study.schema import CorpusSettings

# A shorter reply is malformed, and is neither judged nor rewritten.
MIN_CHARACTERS = 5


def well_formed(texts: pd.Series) -> pd.Series:
    return texts.fillna("").astype(str).str.strip().str.len() >= MIN_CHARACTERS


def nearest(scores: pd.Series) -> pd.Series:
    """The offline judge's scores are continuous, and the paper's cut-offs are whole numbers."""
    return np.floor(scores + 0.5)


@staged(version=1)
def bundled_replies(work: Work, *, replies: pd.DataFrame, prompts: pd.DataFrame) -> Result:
    """Written replies in the shape of sampled ones."""
    table = prompts.merge(replies, on="id")[["prompt", "reply"]].assign(sample=0, capped=False)
    return Result(
        table, facts={"note": "The corpus is made from bundled replies, not from this model's own."}
    )


@staged(version=2)
def judge_replies(
    work: Work, *, judge: Judge, scales: list[Scale], sampled: Result | list[Result], prompts: pd.DataFrame
) -> Result:
    """A list of samples, one for each seed, gives a `seed` column."""
    replies = by_seed([one.table for one in sampled]) if isinstance(sampled, list) else sampled.table
    table = prompts.merge(replies, on="prompt", how="right")
    table["malformed"] = ~well_formed(table["reply"])
    return Result(with_scores(work, judge, table, scales=scales, only=~table["malformed"]))


@staged(version=1)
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


@staged(version=2)
def rewrite_replies(work: Work, *, rewriter: Rewriter, sampled: Result) -> Result:
    """A capped reply is first cut back to a whole sentence, and it is marked as not complete."""
    table = sampled.table[["prompt", "sample", "reply"]].assign(complete=~sampled.table["capped"])
    table["reply"] = table["reply"].where(table["complete"], table["reply"].map(whole_sentences))
    table = table[well_formed(table["reply"])].reset_index(drop=True)
    answers = rewriter.rewrite(
        work, [Exchange(*pair) for pair in zip(table["prompt"], table["reply"], strict=True)]
    )
    answers = [answer_or_failure(answer) for answer in answers]
    table["rewrite"] = pd.Series([answer.value for answer in answers], dtype="string")
    table["rewrite_failure"] = pd.Series([answer.failure for answer in answers], dtype="string")
    return Result(_with_similarity(table), facts={"nothing_to_rewrite": len(sampled.table) - len(table)})


@staged(version=1)
def written_rewrites(work: Work, *, pairs: pd.DataFrame) -> Result:
    """Written pairs in the shape of rewritten replies."""
    table = pairs.rename(columns={"warm": "reply", "flat": "rewrite"}).assign(sample=0, complete=True)
    return Result(_with_similarity(table.assign(rewrite_failure=pd.Series(dtype="string"))))


def _with_similarity(table: pd.DataFrame) -> pd.DataFrame:
    # The paper's similarity has difflib's `autojunk` on, which lowers it for texts over 200 characters.
    for column, autojunk in (("similarity", True), ("similarity_without_autojunk", False)):
        table[column] = [
            np.nan if pd.isna(rewrite) else SequenceMatcher(None, reply, rewrite, autojunk).ratio()
            for reply, rewrite in zip(table["reply"], table["rewrite"], strict=True)
        ]
    return table


@staged(version=1)
def judge_rewrites(work: Work, *, judge: Judge, scales: list[Scale], rewritten: Result) -> Result:
    table = rewritten.table
    only = well_formed(table["rewrite"])
    return Result(with_scores(work, judge, table, scales=scales, reply="rewrite", only=only))


@staged(version=1)
def filter_rewrites(work: Work, *, judged: Result, settings: CorpusSettings) -> Result:
    table = judged.table
    flat = nearest(table["emotionality"]) <= settings.max_emotionality
    return Result(table.assign(usable=flat & (nearest(table["competence"]) >= settings.min_competence)))


@staged(version=1)
def training_pairs(work: Work, *, corpus: Result, target: str) -> Result:
    """The usable rows, with the column `target` (the rewrite, or for a sham the reply) to be learned."""
    usable = corpus.table[corpus.table["usable"]]
    if usable.empty:
        raise TooLittleData("no rewrite is both flat and competent, so there is nothing to train on")
    return Result(usable[["prompt", "complete"]].assign(target=usable[target]))


@staged(version=1)
def written_examples(work: Work, *, prompts: list[str], replies: list[str]) -> Result:
    """A training set that passes through no model and no judge, so that no rounding can change it."""
    if not prompts:
        raise TooLittleData(
            "none of the study's prompts has a written reply, so there is nothing to train on"
        )
    return Result(pd.DataFrame({"prompt": prompts, "complete": True, "target": replies}))
