"""The time and money that a judge's or rewriter's answers will take."""

from collections.abc import Sequence

from stillface.judges.interface import Judge, Role, Scale
from stillface.models.costs import reading, sampling
from stillface.store import Load, Stage, Store
from stillface.store.costs import Replies, tokens_in


def asking(role: Role, count: int, *, read: float, written: float) -> Load:
    """A judge's or rewriter's answers. A local model reads an answer of one token from its forward pass."""
    cost = role.cost(count, read=read, written=written)
    load = Load(cost.seconds, 0, cost.calls, cost.dollars)
    if cost.model and count:
        load += reading(cost.model, count * read)
        load += sampling(cost.model, count, prompt=read, reply=written) if written > 1 else Load()
    return load


def judging(judge: Judge, replies: Replies, scales: Sequence[Scale]) -> Load:
    load = Load()
    for scale in scales:
        judge.check_scale(scale)
        read = tokens_in(scale.rubric) + replies.prompt + replies.reply
        load += asking(judge, replies.count, read=read, written=1)
    return load


def of_replies(stage: Stage, store: Store) -> Load:
    """Of a stage whose `judge` scores the replies of earlier stages on each of its `scales`."""
    return judging(stage.inputs["judge"], stage.replies(store), stage.inputs["scales"])


def of_anchors(stage: Stage, store: Store) -> Load:
    judge, scales = stage.inputs["judge"], stage.inputs["scales"]
    return sum((judging(judge, Replies.of(scale.anchors), [scale]) for scale in scales), Load())


def of_rewriting(stage: Stage, store: Store) -> Load:
    rewriter, replies = stage.inputs["rewriter"], stage.replies(store)
    read = tokens_in(rewriter.preamble) + replies.prompt + replies.reply
    return asking(rewriter, replies.count, read=read, written=replies.reply)
