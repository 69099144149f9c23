"""The stages that turn replies into a flat corpus (ICMI-029, section 3)."""

from difflib import SequenceMatcher

import numpy as np
import pandas as pd

from stillface.comparison.replies import well_formed
from stillface.errors import TooLittleData
from stillface.judges import costs
from stillface.judges.interface import Exchange, Judge, Rewriter, Scale
from stillface.judges.sentences import whole_sentences
from stillface.judges.stages import answer_or_failure, with_scores
from stillface.store import Result, Work, staged
from stillface.store.costs import Replies
from stillface.suppression.settings import CorpusSettings


def nearest(scores: pd.Series) -> pd.Series:
    """The offline judge's scores are continuous, and the paper's cut-offs are whole numbers."""
    return np.floor(scores + 0.5)


@staged(
    version=1,
    replies=lambda stage, _: Replies.of(stage.inputs["prompts"].merge(stage.inputs["replies"], on="id")),
)
def bundled_replies(work: Work, *, replies: pd.DataFrame, prompts: pd.DataFrame) -> Result:
    """Written replies in the shape of sampled ones."""
    table = prompts.merge(replies, on="id")[["prompt", "reply"]].assign(sample=0, capped=False)
    return Result(
        table, facts={"note": "The corpus is made from bundled replies, not from this model's own."}
    )


@staged(version=2, cost=costs.of_rewriting)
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


@staged(
    version=1, replies=lambda stage, _: Replies.of(stage.inputs["pairs"].rename(columns={"flat": "reply"}))
)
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


@staged(version=1, cost=costs.of_replies)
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
