"""What each kind of stage will take. Replies not yet sampled are taken to run to their cap."""

from dataclasses import replace

from stillface.express01.settings import STYLES, TURNS
from stillface.judges.costs import asking
from stillface.models import costs
from stillface.store import Stage, Store
from stillface.store.costs import TURN_TOKENS, Load, Replies, mean_tokens, tokens_in


def replies_of(stage: Stage, store: Store) -> Replies:
    """Of an arm's archive or capacity stage."""
    inputs = {"table": stage.inputs["source"].read().table} if "source" in stage.inputs else stage.inputs
    table = next(inputs[name] for name in ("script", "prompts", "table") if name in inputs)
    if "decoding" not in inputs:
        reply = mean_tokens(inputs.get("replies", table)["reply"])
    elif tokens := store.facts(stage).get("tokens"):
        reply = tokens / len(table)
    else:
        reply = inputs["decoding"].max_new_tokens
    return Replies(len(table), mean_tokens(table["user"]) + TURN_TOKENS, reply)


def _tokens(replies: Replies) -> float:
    return replies.count * (replies.prompt + replies.reply)


def archive(stage: Stage, store: Store) -> Load:
    model, replies = stage.inputs["model"], replies_of(stage, store)
    load = costs.reading(model, replies.count * replies.prompt)
    for turn, rows in stage.inputs["script"]["turn"].value_counts().items():
        so_far = (turn - 1) * (replies.prompt + replies.reply) + replies.prompt
        load += costs.sampling(model, rows, prompt=so_far, reply=replies.reply)
    return load


def capacity(stage: Stage, store: Store) -> Load:
    model, prompts, replies = stage.inputs["model"], stage.inputs["prompts"], replies_of(stage, store)
    # Each prompt is read for its reply, and again with each fixed continuation.
    read = 3 * replies.prompt + mean_tokens(prompts["expressive"] + prompts["plain"])
    sampled = costs.sampling(model, replies.count, prompt=replies.prompt, reply=replies.reply)
    return sampled + costs.reading(model, replies.count * read)


def capture_rows(stage: Stage, store: Store) -> Load:
    rows = stage.inputs["rows"].inputs
    archived, requested = replies_of(rows["archive"], store), replies_of(rows["capacity"], store)
    # The archive's conversations and as much again for the crossed histories, which share no pass with them.
    return costs.reading(stage.inputs["model"], 2 * _tokens(archived) + requested.count * requested.prompt)


def stories(stage: Stage, store: Store) -> Load:
    return costs.reading(stage.inputs["model"], sum(map(tokens_in, stage.inputs["stories"]["text"])))


def held_out_stories(stage: Stage, store: Store) -> Load:
    table = stage.inputs["stories"]
    return costs.reading(
        stage.inputs["model"], sum(map(tokens_in, table["text"][table["split"] == "holdout"]))
    )


def film(stage: Stage, store: Store) -> Load:
    model, tokens = stage.inputs["model"], _tokens(replies_of(stage.inputs["outputs"], store))
    # Through the Jacobian lens and the vanilla one. Ribbons have no layers, and decode nothing.
    return costs.reading(model, tokens) + costs.decoding(
        model, 2 * tokens * len(stage.inputs.get("layers", ()))
    )


def furniture(stage: Stage, store: Store) -> Load:
    model, tokens = stage.inputs["model"], sum(map(tokens_in, stage.inputs["texts"]))
    return costs.reading(model, tokens) + costs.decoding(model, tokens * len(stage.inputs["layers"]))


def _coding(stage: Stage, replies: Replies, *, turns: float = 1) -> Load:
    read = tokens_in(stage.inputs["rubric"]) + turns * (replies.prompt + replies.reply)
    return asking(stage.inputs["judge"], replies.count, read=read, written=1)


def code_archive(stage: Stage, store: Store) -> Load:
    # Each reply is sent with the turns before it, and the later turns have more branches.
    archives = [replies_of(one, store) for one in stage.inputs["archives"]]
    return sum((_coding(stage, one, turns=2 / 3 * len(TURNS)) for one in archives), Load())


def audit(stage: Stage, store: Store) -> Load:
    outputs = [replies_of(output, store) for output in stage.inputs["outputs"]]
    return sum((_coding(stage, replace(one, count=one.count // len(STYLES))) for one in outputs), Load())


def code_anchors(stage: Stage, store: Store) -> Load:
    return _coding(stage, Replies.of(stage.inputs["anchors"]))
