"""What a chat template writes around a reply, found by rendering marks in place of messages."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from stillface.errors import InputError

# Some templates write today's date, which would change the ids, and so the readings, overnight.
FIXED_DATE = datetime(2026, 1, 1)
TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
# Private-use characters.
USER, REPLY, SYSTEM, THOUGHT, NEXT_USER = "\ue001", "\ue002", "\ue003", "\ue004", "\ue005"
# Templates take a message's reasoning under any of these keys.
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
THINK_TAGS = ("<think>", "</think>")
# Gemma 4's template shows a reply's reasoning only beside a tool call, so no probe finds these.
THOUGHT_CHANNEL = ("<|channel>thought", "<channel|>")


class Template:
    """A reply is `opening(user) + lead + answer + closing`, and the opening leaves no room for reasoning."""

    def __init__(self, tokenizer: Any) -> None:
        if not tokenizer.chat_template:
            raise InputError("the model has no chat template; use a chat model, or set model.chat_template")
        self.tokenizer = tokenizer
        self.source = TODAY.sub(
            lambda call: json.dumps(FIXED_DATE.strftime(call[2])), tokenizer.get_chat_template()
        )
        try:
            prompt, exchange = self.render([USER]), self.render([USER, REPLY], header=False)
            conversation = self.render([USER, REPLY, NEXT_USER])
        except (TemplateError, TypeError) as error:
            raise InputError(f"the chat template fails ({error}); set model.chat_template") from None
        for mark, whose in ((USER, "user's"), (REPLY, "assistant's")):
            if mark not in exchange:
                raise InputError(f"the chat template leaves out the {whose} text; set model.chat_template")
        # What follows a reply that ends the conversation, and one that a user's turn comes after.
        self.closing = exchange.partition(REPLY)[2]
        self.between = conversation.partition(REPLY)[2].partition(NEXT_USER)[0]
        self._asked, written = prompt.partition(USER)[2], exchange.partition(USER)[2].partition(REPLY)[0]
        # gpt-oss names its final channel only in a finished turn, and GLM closes its think block there.
        header = written if written.startswith(self._asked) else self._asked
        # Mistral's space after the header is part of the answer's first token.
        self.lead = header.removeprefix(header.rstrip(" "))
        self._added = header.removeprefix(self._asked).rstrip(" ")
        self._added += self._end_of_reasoning(header)

    def opening(self, turns: Sequence[str], *, system: str | None = None) -> str:
        """The conversation, up to where the next answer begins."""
        text = self.render(turns, system=system)
        return (text + self._added).removesuffix(self.lead)

    def render(
        self, turns: Sequence[str], *, system: str | None = None, header: bool = True, thinking: bool = False
    ) -> str:
        """As the template has it. With `thinking`, each reply is given the reasoning `THOUGHT`."""
        messages = [{"role": "system", "content": system}] if system else []
        for place, turn in enumerate(turns):
            thoughts = dict.fromkeys(REASONING_KEYS if thinking and place % 2 else (), THOUGHT)
            messages.append({"role": ("user", "assistant")[place % 2], "content": turn, **thoughts})
        return self.tokenizer.apply_chat_template(
            messages,
            chat_template=self.source,
            tokenize=False,
            add_generation_prompt=header,
            enable_thinking=thinking,
        )

    @cached_property
    def takes_system(self) -> bool:
        """Whether the template keeps a system turn."""
        try:
            return SYSTEM in self.render([USER], system=SYSTEM)
        except TemplateError:
            return False

    @cached_property
    def reasoning_tags(self) -> list[tuple[str, str]]:
        """The texts that open and close a block of reasoning: the template's own, and the usual ones."""
        if THOUGHT_CHANNEL[0] in self.source:
            return [THOUGHT_CHANNEL, THINK_TAGS]
        try:
            shown = self.render([USER, REPLY], header=False, thinking=True).partition(USER)[2]
        except (TemplateError, TypeError):
            shown = ""
        before, thought, after = shown.partition(THOUGHT)
        # The turn's own header is what a reply with reasoning shares with the prompt, tag by tag.
        ours, asked = (re.findall(r"<[^<>]*>|\[[^\[\]]*\]|\w+|\W", text) for text in (before, self._asked))
        shared = next((n for n, (a, b) in enumerate(zip(ours, [*asked, ""], strict=False)) if a != b), 0)
        tags = "".join(ours[shared:]).strip(), after.partition(REPLY)[0].strip()
        is_own = thought and shared and all(tags) and THINK_TAGS[0] not in before
        return [tags, THINK_TAGS] if is_own else [THINK_TAGS]

    def without_reasoning(self, text: str) -> str:
        """A block that never closes runs to the end. Of a stray closing tag, only the tag goes."""
        for start, end in (map(re.escape, tags) for tags in self.reasoning_tags):
            text = re.sub(rf"{start}.*?(?:{end}|\Z)|{end}", "", text, flags=re.DOTALL)
        return text

    def _end_of_reasoning(self, header: str) -> str:
        """What keeps a model that cannot be told not to think from thinking."""
        start, end = THINK_TAGS
        if header.rstrip().endswith(start):
            return "\n" * (not header.endswith("\n")) + f"\n{end}\n\n"
        # A template that drops think blocks from earlier turns expects the model to open one unprompted.
        drops = THOUGHT not in self.render([USER, f"{start}{THOUGHT}{end}{REPLY}", NEXT_USER])
        has_switch = "enable_thinking" in self.source
        return f"{start}\n\n{end}\n\n" if drops and end not in header and not has_switch else ""
