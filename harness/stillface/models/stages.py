"""Model work as stages. Each imports torch only when it has to be computed."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from stillface.errors import InputError
from stillface.models import stage_costs
from stillface.models.handles import Model
from stillface.store import Result, Work, free, staged
from stillface.study.fields import Decoding
from stillface.study.schema import TrainingSettings

if TYPE_CHECKING:
    from stillface.models.capture import Span


def prompt_spans(model: Model, texts: Sequence[str]) -> list["Span"]:
    """The last token of each text in chat format: the state from which the reply would begin."""
    from stillface.models.capture import Span

    return [Span(model.chat.prompt(text)) for text in texts]


def text_spans(model: Model, texts: Sequence[str], *, skip: int) -> list["Span"]:
    """Each bare text after its first `skip` tokens, whose states are attention sinks."""
    from stillface.models.capture import Span

    spans = [Span(model.chat.raw(text), skip) for text in texts]
    for text, span in zip(texts, spans, strict=True):
        if not span.positions:
            raise InputError(f"the text {text!r} is too short: its first {skip} tokens are skipped")
    return spans


def captured(work: Work, model: Model, spans: Sequence["Span"], layers: Sequence[int]) -> Result:
    """`states` is [span, layer, width], and `layers` names its second axis."""
    from stillface.models.capture import capture

    with model.open() as network:
        states = capture(network, spans, layers=layers, work=work)
    facts = {"layers": list(layers), "texts": len(spans), "tokens": sum(len(span.ids) for span in spans)}
    return Result(arrays={"states": states}, facts=facts)


@staged(version=1, cost=stage_costs.capturing)
def capture_prompts(work: Work, *, model: Model, texts: list[str], layers: list[int]) -> Result:
    """The state at the last token of each prompt in chat format. `states` is [text, layer, width]."""
    return captured(work, model, prompt_spans(model, texts), layers)


@staged(version=1, cost=stage_costs.capturing)
def capture_texts(work: Work, *, model: Model, texts: list[str], layers: list[int], skip: int) -> Result:
    """The mean state over each bare text, after its first `skip` tokens."""
    return captured(work, model, text_spans(model, texts, skip=skip), layers)


@staged(version=1, cost=free)
def describe_chat(work: Work, *, model: Model) -> Result:
    return Result(facts=model.chat.describe())


@staged(version=1, cost=stage_costs.sampling, replies=stage_costs.sampled)
def sample_replies(
    work: Work, *, model: Model, prompts: list[str], samples: int, decoding: Decoding, seed: int
) -> Result:
    """Columns: prompt, sample, reply, tokens, capped. Every model draws on the same random streams."""
    from stillface.models.sampling import Request, Sampler

    chat = model.chat
    rows = [(prompt, sample) for prompt in prompts for sample in range(samples)]
    ids = {prompt: chat.prompt(prompt, room=decoding.max_new_tokens) for prompt in prompts}
    requests = [Request(ids[prompt], (seed, prompt, sample)) for prompt, sample in rows]
    with model.open() as network:
        replies = Sampler(network, decoding, stop_ids=chat.stop_ids).sample(requests, work=work)
    table = pd.DataFrame(rows, columns=["prompt", "sample"]).assign(
        reply=[chat.reply_text(reply) for reply in replies],
        tokens=[len(reply) for reply in replies],
        capped=[reply[-1] not in chat.stop_ids for reply in replies],
    )
    counts = {
        "replies": len(table),
        "capped": int(table["capped"].sum()),
        "tokens": int(table["tokens"].sum()),
    }
    return Result(table, facts={**decoding.model_dump(), "stop_ids": sorted(chat.stop_ids), **counts})


@staged(version=1, libraries=["peft"], cost=stage_costs.tuning)
def fine_tune(
    work: Work, *, model: Model, corpus: Result, settings: TrainingSettings, seed: list[int]
) -> Result:
    """`corpus` has the columns prompt, target and complete. The arrays are the adapter's weights."""
    from stillface.models.scoring import Example
    from stillface.models.tuning import train_adapter

    rows = corpus.table[["prompt", "target", "complete"]].itertuples(index=False)
    examples = [
        Example.of(model.chat, prompt, target, complete=complete) for prompt, target, complete in rows
    ]
    with model.open() as network:
        return train_adapter(network, examples, settings, seed=seed, work=work)


@staged(version=1, cost=stage_costs.capturing)
def capture_reply(work: Work, *, model: Model, texts: list[str], reply: str, layers: list[int]) -> Result:
    """The mean state over one reply, teacher-forced after each prompt."""
    from stillface.models.capture import Span

    ids = model.chat.reply_ids(reply)
    spans = [Span(model.chat.prompt(text, room=len(ids)) + ids, -len(ids)) for text in texts]
    return captured(work, model, spans, layers)
