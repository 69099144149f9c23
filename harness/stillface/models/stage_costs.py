"""What the stages of `models/stages.py` will take. Replies not yet sampled are taken to run to their cap."""

from stillface.models import costs
from stillface.store import Load, Stage, Store
from stillface.store.costs import TURN_TOKENS, Replies, mean_tokens, tokens_in


def capturing(stage: Stage, store: Store) -> Load:
    inputs = stage.inputs
    added = TURN_TOKENS * ("skip" not in inputs) + tokens_in(inputs.get("reply"))
    tokens = sum(tokens_in(text) + added for text in inputs["texts"])
    # Until a basis has chosen its layer, the whole model is counted.
    last = max(inputs["layers"]) if "layers" in inputs else store.facts(inputs["basis"]).get("layer")
    return costs.reading(inputs["model"], tokens, last_block=last)


def sampled(stage: Stage, store: Store) -> Replies:
    inputs = stage.inputs
    count, facts = len(inputs["prompts"]) * inputs["samples"], store.facts(stage)
    length = facts["tokens"] / count if facts else inputs["decoding"].max_new_tokens
    return Replies(count, mean_tokens(inputs["prompts"]), length)


def sampling(stage: Stage, store: Store) -> Load:
    model, replies = stage.inputs["model"], stage.replies(store)
    prompt = replies.prompt + TURN_TOKENS
    prefill = costs.reading(model, prompt * len(stage.inputs["prompts"]))
    return prefill + costs.sampling(model, replies.count, prompt=prompt, reply=replies.reply)


def tuning(stage: Stage, store: Store) -> Load:
    """Every rewrite is taken to pass its filter."""
    settings, corpus = stage.inputs["settings"], stage.replies(store)
    length = corpus.prompt + TURN_TOKENS + corpus.reply
    return costs.backward(
        stage.inputs["model"],
        settings.epochs * corpus.count * length,
        at_once=settings.batch_size * length,
        checkpointing=settings.checkpointing,
    )
