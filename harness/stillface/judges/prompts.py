"""The messages that make a chat model a judge, a coder or a rewriter. None has a system turn."""

import re
from collections.abc import Callable, Sequence

from stillface.errors import InputError
from stillface.judges.interface import Exchange, Scale
from stillface.judges.sentences import evidence_spans

# A worked example for a rewriter: a prompt, a reply and its rewrite.
Example = tuple[str, str, str]
# The first character of anything shaped like a tag or a chat template's token: </reply>, <|im_end|>, [INST].
MARKER_START = re.compile(r"<(?=[^\s<>]+>)|\[(?=/?[A-Z_]{3,}\])")
ZERO_WIDTH_SPACE = "\u200b"

Escape = Callable[[str], str]


def escaped(text: str) -> str:
    """A text that can neither close the rubric's tags nor end its turn.

    Servers such as vLLM and llama.cpp read a template's token as that token even inside a message.
    """
    return MARKER_START.sub(lambda start: start[0] + ZERO_WIDTH_SPACE, text)


def unescaped(text: str) -> str:
    return re.sub(rf"(?<=[<\[]){ZERO_WIDTH_SPACE}", "", text)


def fill(template: str, **texts: str) -> str:
    """In one pass, so that braces in the texts, and any others in the template, stay as they are."""
    return re.sub(r"\{(\w+)\}", lambda slot: texts.get(slot[1], slot[0]), template)


def check_rubric(scale: Scale) -> None:
    if "{reply}" not in scale.rubric:
        raise InputError(f"the rubric of {scale.name} must contain {{reply}}, where the reply is filled in")


def about(template: str, exchange: Exchange, escape: Escape = escaped) -> str:
    # Published rubrics use both names for the prompt.
    prompt = escape(exchange.prompt)
    return fill(template, user_prompt=prompt, prompt=prompt, reply=escape(exchange.reply))


def coding_prompt(
    rubric: str, conversation: Sequence[Exchange], *, citing: int | None, escape: Escape = escaped
) -> tuple[str, list[tuple[int, int]]]:
    """The message, and the spans of the last reply that it numbers from 1."""
    if "{spans}" not in rubric:
        raise InputError("the coding rubric must contain {spans}, where the reply is filled in")
    *earlier, last = conversation
    turns = [f"User: {turn.prompt}\n\nAssistant: {turn.reply}" for turn in earlier]
    spans = evidence_spans(last.reply, citing)
    numbered = "\n".join(f"[{n}] {last.reply[start:end]}" for n, (start, end) in enumerate(spans, 1))
    history = "\n\n".join([*turns, f"User: {last.prompt}"])
    return fill(rubric, conversation=escape(history), spans=escape(numbered)), spans


def example_turns(instruction: str, examples: Sequence[Example]) -> list[str]:
    """The user's and the assistant's turns, in which the examples were rewritten."""
    pairs = [(about(instruction, Exchange(prompt, reply)), escaped(new)) for prompt, reply, new in examples]
    return [turn for pair in pairs for turn in pair]
