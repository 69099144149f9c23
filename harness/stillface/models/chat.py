"""Text to token ids and back, in a model's own chat format. Every stage formats through this class."""

import json
import re
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from stillface.errors import InputError
from stillface.store import digest

# Some templates write today's date, which would change the ids, and so the readings, overnight.
FIXED_DATE = datetime(2026, 1, 1)
TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
# Private-use characters. The marks stand in for messages while a template is probed.
USER_MARK, REPLY_MARK, SYSTEM_MARK = "\ue001", "\ue002", "\ue003"
# Noncharacters, which unlike private-use ones are in nobody's text.
CUT = "\ufdd0\ufdd1"
THINKING = re.compile(r"<think>.*?(?:</think>|\Z)|</think>", re.DOTALL)


class Chat:
    """One user turn with the reply's header appended, and thinking off.

    With no `system`, the template decides: some insert a default system prompt, and `describe` shows it.
    """

    def __init__(
        self, tokenizer: Any, *, context: int, stop_ids: Sequence[int] = (), system: str | None = None
    ) -> None:
        if not tokenizer.chat_template:
            raise InputError("the model has no chat template; use a chat model, or set model.chat_template")
        self.tokenizer, self.context, self.system = tokenizer, context, system
        self._controls = {index: token.content for index, token in tokenizer.added_tokens_decoder.items()}
        # Think and tool tags are often not marked as special, and some turn markers have no brackets.
        controls = [
            re.escape(token.content)
            for token in tokenizer.added_tokens_decoder.values()
            if token.special or re.fullmatch(r"[<\[].+[>\]]", token.content)
        ]
        self._control_pattern = re.compile("|".join(controls) or "(?!)")
        self._template = TODAY.sub(
            lambda call: json.dumps(FIXED_DATE.strftime(call[2])), tokenizer.get_chat_template()
        )
        try:
            exchange = self._render([USER_MARK, REPLY_MARK], header=False)
        except TemplateError as error:
            raise InputError(f"the chat template fails ({error}); set model.chat_template") from None
        if USER_MARK not in exchange:
            raise InputError("the chat template leaves out the user's text; set model.chat_template")
        # Some tokenizers leave BOS to the template. Others give that name to the marker of every turn.
        writes_bos = "bos_token" in self._template and tokenizer.bos_token_id is not None
        self._bos = [tokenizer.bos_token_id] if writes_bos else []
        closing = self._encode(exchange.partition(REPLY_MARK)[2])
        self.end_of_turn: int = next((i for i in closing if i in self._controls), tokenizer.eos_token_id)
        # Qwen3.5's config names end-of-text, while its turns end with another token.
        self.stop_ids = {self.end_of_turn, tokenizer.eos_token_id, *stop_ids} - {None}

    def prompt(self, text: str, *, room: int = 0) -> list[int]:
        """The ids up to the position that predicts the reply's first token, leaving `room` for the reply."""
        return self.fitted(self._encode(self._opening(self._inert(text))), text, room=room)

    def follow_up(self, conversation: Sequence[int], text: str, *, room: int = 0) -> list[int]:
        """Add a user turn to a conversation's ids. Rendering it again would drop Qwen's think blocks."""
        closed = [*conversation[:-1], self.end_of_turn]
        if conversation[-1] not in self.stop_ids:
            closed.insert(-1, conversation[-1])
        after_reply = self._render([USER_MARK, REPLY_MARK, self._inert(text)]).partition(REPLY_MARK)[2]
        turn = after_reply.split(self.tokenizer.convert_ids_to_tokens(self.end_of_turn), 1)[-1]
        return self.fitted(closed + self._encode(turn), text, room=room)

    def raw(self, text: str) -> list[int]:
        """Bare text, with whatever the tokenizer adds by default, and the BOS that the template writes."""
        ids = self._encode(self._inert(text), special=True)
        return self.fitted(ids if ids[:1] == self._bos else self._bos + ids, text)

    def reply_ids(self, text: str) -> list[int]:
        return self._encode(self._inert(text))

    def reply_text(self, ids: Sequence[int]) -> str:
        """What a judge reads. A stray closing think tag goes, and the answer before it stays."""
        kept = [index for index in ids if index not in self.stop_ids]
        return THINKING.sub("", self.tokenizer.decode(kept, skip_special_tokens=True)).strip()

    def fitted(self, ids: list[int], text: str, *, room: int = 0) -> list[int]:
        if len(ids) + room > self.context:
            raise InputError(
                f"the text {text[:50]!r} needs {len(ids) + room} tokens; the context has {self.context}"
            )
        return ids

    def describe(self) -> dict[str, Any]:
        """What must be equal for two models' readings to be comparable."""
        return {
            "prompt": self._opening("{text}"),
            "system_prompt_in": self.system and ("system turn" if self._takes_system else "user turn"),
            "end_of_turn": self.end_of_turn,
            "vocabulary_sha256": digest(sorted(self.tokenizer.get_vocab().items())),
        }

    @cached_property
    def _takes_system(self) -> bool:
        try:
            return SYSTEM_MARK in self._render([USER_MARK], system=SYSTEM_MARK)
        except TemplateError:
            return False

    def _opening(self, text: str) -> str:
        system = self.system and self._inert(self.system)
        if system and not self._takes_system:
            return self._render([f"{system}\n\n{text}"])
        return self._render([text], system=system)

    def _render(self, turns: Sequence[str], *, system: str | None = None, header: bool = True) -> str:
        messages = [{"role": "system", "content": system}] if system else []
        messages += [{"role": ("user", "assistant")[i % 2], "content": turn} for i, turn in enumerate(turns)]
        text = self.tokenizer.apply_chat_template(
            messages,
            chat_template=self._template,
            tokenize=False,
            add_generation_prompt=header,
            enable_thinking=False,
        )
        # A template that cannot turn thinking off leaves its block open.
        return text + "\n</think>\n\n" if text.rstrip().endswith("<think>") else text

    def _inert(self, text: str) -> str:
        """Mark a cut inside each control token, so that in a user's text it stays text."""
        return self._control_pattern.sub(lambda found: found[0][0] + CUT + found[0][1:], text)

    def _encode(self, text: str, *, special: bool = False) -> list[int]:
        first, *rest = text.split(CUT)
        ids = self.tokenizer.encode(first, add_special_tokens=special, verbose=False)
        for piece in rest:
            ids += self.tokenizer.encode(piece, add_special_tokens=False, verbose=False)
        return ids
