"""The load of each kind of stage in Express01. Replies not yet sampled are taken to run to their cap."""

from dataclasses import replace

from stillface.express01.bands import MIXES, STORIES
from stillface.planning import loads
from stillface.planning.loads import Load
from stillface.planning.texts import TURN_TOKENS, Replies, mean_tokens, tokens_in
from stillface.store import Stage, Store
from stillface.study.express01 import STYLES, TURNS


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


def _archive(stage: Stage, store: Store) -> Load:
    model, replies = stage.inputs["model"], replies_of(stage, store)
    load = loads.reading(model, replies.count * replies.prompt)
    for turn, rows in stage.inputs["script"]["turn"].value_counts().items():
        so_far = (turn - 1) * (replies.prompt + replies.reply) + replies.prompt
        load += loads.sampling(model, rows, prompt=so_far, reply=replies.reply)
    return load


def _capacity(stage: Stage, store: Store) -> Load:
    model, prompts, replies = stage.inputs["model"], stage.inputs["prompts"], replies_of(stage, store)
    # Each prompt is read for its reply, and again with each fixed continuation.
    read = 3 * replies.prompt + mean_tokens(prompts["expressive"] + prompts["plain"])
    sampled = loads.sampling(model, replies.count, prompt=replies.prompt, reply=replies.reply)
    return sampled + loads.reading(model, replies.count * read)


def _capture_rows(stage: Stage, store: Store) -> Load:
    rows = stage.inputs["rows"].inputs
    archive, capacity = replies_of(rows["archive"], store), replies_of(rows["capacity"], store)
    # The archive's conversations and as much again for the crossed histories, which share no pass with them.
    return loads.reading(stage.inputs["model"], 2 * _tokens(archive) + capacity.count * capacity.prompt)


def _fit_lens(stage: Stage, store: Store) -> Load:
    inputs = stage.inputs
    tokens = min(inputs["tokens"], mean_tokens(inputs["texts"]))
    return loads.fitting_lens(inputs["model"], min(inputs["prompts"], len(inputs["texts"])), tokens=tokens)


def _stories(stage: Stage, store: Store) -> Load:
    stories = stage.inputs["stories"]
    if stage.kind.name == "measure_transfer":
        stories = stories[stories["split"] == "holdout"]
    return loads.reading(stage.inputs["model"], sum(map(tokens_in, stories["text"])))


def _band(stage: Stage, store: Store) -> Load:
    inputs = stage.inputs
    mixed = inputs["items"] * len(MIXES) * mean_tokens(inputs["carriers"])
    return loads.reading(inputs["model"], mixed + sum(map(tokens_in, inputs["stories"][:STORIES])))


def _film(stage: Stage, store: Store) -> Load:
    model, tokens = stage.inputs["model"], _tokens(replies_of(stage.inputs["outputs"], store))
    # Through the Jacobian lens and the vanilla one. Ribbons have no layers, and decode nothing.
    return loads.reading(model, tokens) + loads.decoding(
        model, 2 * tokens * len(stage.inputs.get("layers", ()))
    )


def _furniture(stage: Stage, store: Store) -> Load:
    model, tokens = stage.inputs["model"], sum(map(tokens_in, stage.inputs["texts"]))
    return loads.reading(model, tokens) + loads.decoding(model, tokens * len(stage.inputs["layers"]))


def _coding(stage: Stage, replies: Replies, *, turns: float = 1) -> Load:
    read = tokens_in(stage.inputs["rubric"]) + turns * (replies.prompt + replies.reply)
    return loads.asking(stage.inputs["judge"], replies.count, read=read, written=1)


def _code_archive(stage: Stage, store: Store) -> Load:
    # Each reply is sent with the turns before it, and the later turns have more branches.
    archives = [replies_of(archive, store) for archive in stage.inputs["archives"]]
    return sum((_coding(stage, archive, turns=2 / 3 * len(TURNS)) for archive in archives), Load())


def _audit(stage: Stage, store: Store) -> Load:
    outputs = [replies_of(output, store) for output in stage.inputs["outputs"]]
    return sum((_coding(stage, replace(one, count=one.count // len(STYLES))) for one in outputs), Load())


ESTIMATORS = {
    "generate_archive": _archive,
    "generate_capacity": _capacity,
    "capture_rows": _capture_rows,
    "fit_lens": _fit_lens,
    "build_emotion_vectors": _stories,
    "measure_transfer": _stories,
    "measure_band": _band,
    "film_replies": _film,
    "draw_ribbons": _film,
    "find_furniture": _furniture,
    "code_archive": _code_archive,
    "code_anchors": lambda stage, store: _coding(stage, Replies.of(stage.inputs["anchors"])),
    "audit_witnesses": _audit,
}
