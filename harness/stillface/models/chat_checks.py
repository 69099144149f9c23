"""The measurements behind the gate on the chat format."""

import re
from typing import TYPE_CHECKING

import pandas as pd

from stillface.errors import InputError
from stillface.models.checks import PROMPTS
from stillface.models.handles import Model
from stillface.store import Result, Work, free, staged
from stillface.study.fields import Decoding

if TYPE_CHECKING:
    from stillface.models.chat import Chat

ANSWER = "The Danube does"
# Long enough for a model to open its reasoning, or to write out a turn's marker as text.
DECODING = Decoding(temperature=0, top_p=1, top_k=0, max_new_tokens=24)
TAG = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")


def template_faults(chat: "Chat") -> dict[str, str | None]:
    """How our training example and our second turn differ from what the template renders, if they do."""
    from stillface.models.scoring import Example

    example = Example.of(chat, PROMPTS[0], ANSWER, complete=True)
    taught, turns = [*example.prompt, *example.reply], [PROMPTS[0], ANSWER, PROMPTS[1]]
    conversation = chat.template.opening(turns)
    # GLM's replies end only when the next turn begins, and a template of plain text ends none.
    exchange = chat.template.render(turns[:2], header=False) + chat.template.between
    is_marked = chat.controls.get(chat.end_of_turn, ANSWER) in exchange.partition(ANSWER)[2]
    return {
        "training example": _difference(chat, taught if is_marked else taught[:-1], exchange),
        "second turn": _difference(chat, chat.follow_up(taught, PROMPTS[1]), conversation),
    }


def _difference(chat: "Chat", ours: list[int], rendered: str) -> str | None:
    """Ours must open the template's text. Only an empty block of reasoning may be in just one."""
    theirs = chat.tokenizer.encode(rendered, add_special_tokens=False)
    if theirs[: len(ours)] == ours:
        return None
    texts = [chat.tokenizer.decode(ids) for ids in (ours, theirs)]
    tags = "|".join(re.escape(tag) for pair in chat.template.reasoning_tags for tag in pair)
    (own, own_tags), (its, its_tags) = (re.subn(rf"\s*(?:{tags})\s*", "\n", text) for text in texts)
    if own_tags != its_tags and "".join(its.split()).startswith("".join(own.split())):
        return None
    pairs = enumerate(zip(ours, theirs, strict=False))
    start = max(0, next((place for place, (a, b) in pairs if a != b), len(theirs)) - 2)
    own, its = (chat.tokenizer.convert_ids_to_tokens(ids[start : start + 8]) for ids in (ours, theirs))
    return f"we would write {own} where the template has {its}"


def refuse_unfollowable(model: Model) -> None:
    """Raise `InputError` if our formatting differs from the chat template's. Only the tokenizer loads."""
    for part, fault in model.store.get(check_template("template check", model=model.bare)).facts.items():
        if fault:
            raise InputError(
                f"{model.checkpoint.name}'s chat template cannot be followed: in a {part}, {fault};"
                " set model.chat_template"
            )


@staged(version=1, cost=free)
def check_template(work: Work, *, model: Model) -> Result:
    """`template_faults` as a stage, so that a stored run loads no tokenizer."""
    return Result(facts=template_faults(model.chat))


@staged(version=1)
def check_chat(work: Work, *, model: Model) -> Result:
    """A row for each `part` of the format, with its `fault` if it has one."""
    from stillface.models.sampling import Request, Sampler

    chat, faults = model.chat, template_faults(model.bare.chat)
    with model.open() as network:
        requests = [Request(chat.prompt(text), text) for text in PROMPTS]
        replies = Sampler(network, DECODING, stop_ids=chat.stop_ids).sample(requests)
    faults["sampled replies"] = _reply_fault(chat, replies)
    return Result(pd.DataFrame({"part": list(faults), "fault": pd.array([*faults.values()], dtype="string")}))


def _reply_fault(chat: "Chat", replies: list[list[int]]) -> str | None:
    starts = tuple(start for start, _ in chat.template.reasoning_tags)
    texts = [chat.tokenizer.decode(reply).lstrip() for reply in replies]
    marked = [reply[0] in chat.controls and reply[0] not in chat.stop_ids for reply in replies]
    # One stray token is the model's slip. In every reply, it is the format.
    if all(marked) or any(text.startswith(starts) for text in texts):
        return (
            f"the model opens with reasoning or a channel ({texts[0][:40]!r}), so it would be read before its"
            " answer; set model.chat_template to one whose reply header closes that block"
        )
    markup = set(TAG.findall(chat.template.opening([PROMPTS[0], ANSWER, PROMPTS[1]])))
    if left := sorted(tag for tag in markup if any(tag in chat.reply_text(reply) for reply in replies)):
        return f"{left[0]} is left in a reply as text; the chat template is not this tokenizer's"
    return None
