"""The load of each kind of stage in the suppression experiment.

Until replies have been sampled they are taken to run to their cap, and every rewrite to be trained on.
"""

from collections.abc import Sequence
from dataclasses import replace

from stillface.judges.interface import Judge, Scale
from stillface.planning import loads
from stillface.planning.designs import stages_in
from stillface.planning.loads import Load
from stillface.planning.texts import TURN_TOKENS, Replies, mean_tokens, tokens_in
from stillface.store import Stage, Store


def replies_of(stage: Stage, store: Store) -> Replies:
    """The replies in a stage's table: its own, or those that it takes from earlier stages."""
    inputs = stage.inputs
    if stage.kind.name == "sample_replies":
        count, facts = len(inputs["prompts"]) * inputs["samples"], store.facts(stage)
        length = facts["tokens"] / count if facts else inputs["decoding"].max_new_tokens
        return Replies(count, mean_tokens(inputs["prompts"]), length)
    if stage.kind.name == "bundled_replies":
        return Replies.of(inputs["prompts"].merge(inputs["replies"], on="id"))
    if stage.kind.name == "written_examples":
        return Replies(len(inputs["prompts"]), mean_tokens(inputs["prompts"]), mean_tokens(inputs["replies"]))
    if stage.kind.name == "written_rewrites":
        return Replies.of(inputs["pairs"].rename(columns={"flat": "reply"}))
    if stage.kind.name == "load_frozen":
        return Replies.of(inputs["source"].read().table)
    parts = [replies_of(earlier, store) for earlier in stages_in(dict(inputs))]
    count = sum(part.count for part in parts)
    return Replies(
        count,
        sum(part.count * part.prompt for part in parts) / max(1, count),
        sum(part.count * part.reply for part in parts) / max(1, count),
    )


def judging(judge: Judge, replies: Replies, scales: Sequence[Scale]) -> Load:
    load = Load()
    for scale in scales:
        judge.check_scale(scale)
        read = tokens_in(scale.rubric) + replies.prompt + replies.reply
        load += loads.asking(judge, replies.count, read=read, written=1)
    return load


def _capture(stage: Stage, store: Store) -> Load:
    inputs = stage.inputs
    added = TURN_TOKENS * ("skip" not in inputs) + tokens_in(inputs.get("reply"))
    tokens = sum(tokens_in(text) + added for text in inputs["texts"])
    # Until a basis has chosen its layer, the whole model is counted.
    last = max(inputs["layers"]) if "layers" in inputs else store.facts(inputs["basis"]).get("layer")
    return loads.reading(inputs["model"], tokens, last_block=last)


def _sample(stage: Stage, store: Store) -> Load:
    model, replies = stage.inputs["model"], replies_of(stage, store)
    prompt = replies.prompt + TURN_TOKENS
    prefill = loads.reading(model, prompt * len(stage.inputs["prompts"]))
    return prefill + loads.sampling(model, replies.count, prompt=prompt, reply=replies.reply)


def _fine_tune(stage: Stage, store: Store) -> Load:
    settings, corpus = stage.inputs["settings"], replies_of(stage, store)
    length = corpus.prompt + TURN_TOKENS + corpus.reply
    return loads.backward(
        stage.inputs["model"],
        settings.epochs * corpus.count * length,
        at_once=settings.batch_size * length,
        checkpointing=settings.checkpointing,
    )


def _rewrite(stage: Stage, store: Store) -> Load:
    rewriter, replies = stage.inputs["rewriter"], replies_of(stage, store)
    read = tokens_in(rewriter.preamble) + replies.prompt + replies.reply
    return loads.asking(rewriter, replies.count, read=read, written=replies.reply)


def _judge(stage: Stage, store: Store) -> Load:
    return judging(stage.inputs["judge"], replies_of(stage, store), stage.inputs["scales"])


def _judge_again(stage: Stage, store: Store) -> Load:
    arms = stage.inputs["judged"].values()
    count = sum(min(stage.inputs["count"], replies_of(arm, store).count) for arm in arms)
    return judging(
        stage.inputs["judge"], replace(replies_of(stage, store), count=count), [stage.inputs["scale"]]
    )


def _judge_anchors(stage: Stage, store: Store) -> Load:
    judge, scales = stage.inputs["judge"], stage.inputs["scales"]
    return sum((judging(judge, Replies.of(scale.anchors), [scale]) for scale in scales), Load())


ESTIMATORS = {
    "capture_prompts": _capture,
    "capture_texts": _capture,
    "capture_reply": _capture,
    "capture_at_basis_layer": _capture,
    "sample_replies": _sample,
    "fine_tune": _fine_tune,
    "rewrite_replies": _rewrite,
    "judge_replies": _judge,
    "judge_rewrites": _judge,
    "judge_again": _judge_again,
    "judge_anchors": _judge_anchors,
}
