"""Text to token ids and back, in a model's own chat format. Every stage formats through this class."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any

from stillface.errors import InputError
from stillface.models.templates import REPLY, USER, Template
from stillface.store import digest

# Noncharacters, which unlike private-use ones are in nobody's text.
CUT = "\ufdd0\ufdd1"
# Stands for the end of a reply.
WORD = "end"
BRACKETED = r"[<\[].+[>\]]"


class Chat:
    """One user turn with the reply's header appended, and thinking off.

    With no `system`, the template decides: some insert a default system prompt, and `describe` shows it.
    """

    def __init__(
        self, tokenizer: Any, *, context: int, stop_ids: Sequence[int] = (), system: str | None = None
    ) -> None:
        self.tokenizer, self.context, self.system = tokenizer, context, system
        self.template = template = Template(tokenizer)
        # Think and tool tags are often not marked as special, and some turn markers have no brackets.
        self.controls: dict[int, str] = {
            index: token.content
            for index, token in tokenizer.added_tokens_decoder.items()
            if token.special or re.fullmatch(BRACKETED, token.content)
        }
        self._control_pattern = re.compile("|".join(map(re.escape, self.controls.values())) or "(?!)")
        # Some tokenizers leave BOS to the template. Others give that name to the marker of every turn.
        writes_bos = "bos_token" in template.source and tokenizer.bos_token_id is not None
        self._bos = [tokenizer.bos_token_id] if writes_bos else []
        # OLMo 3 and gpt-oss end the last reply with one token and earlier ones with another. GLM has only
        # the marker of the next turn.
        last, earlier = map(self._up_to_control, (template.closing, template.between))
        self.closing: list[int] = last or earlier or [tokenizer.eos_token_id]
        self.end_of_turn: int = self.closing[-1]
        # Qwen3.5's config names end-of-text, while its turns end with another token.
        self.stop_ids = {self.end_of_turn, *earlier[-1:], tokenizer.eos_token_id, *stop_ids} - {None}

    def prompt(self, text: str, *, room: int = 0) -> list[int]:
        """The ids up to the position that predicts the reply's first token, leaving `room` for the reply."""
        return self.fitted(self._encode(self._opening(self._inert(text))), text, room=room)

    def follow_up(self, conversation: Sequence[int], text: str, *, room: int = 0) -> list[int]:
        """Add a user turn to a conversation's ids. Rendering it again would drop Qwen's think blocks."""
        spoken = list(conversation)
        if spoken[-len(self.closing) :] == self.closing:
            del spoken[-len(self.closing) :]
        elif spoken[-1] in self.stop_ids:
            del spoken[-1]
        turn = self.template.opening([USER, REPLY, self._inert(text)]).partition(REPLY)[2]
        return self.fitted(spoken + self._encode_after(WORD, turn), text, room=room)

    def raw(self, text: str) -> list[int]:
        """Bare text, with whatever the tokenizer adds by default, and the BOS that the template writes."""
        ids = self._encode(self._inert(text), special=True)
        return self.fitted(ids if ids[:1] == self._bos else self._bos + ids, text)

    def reply_ids(self, text: str) -> list[int]:
        """The ids of a reply that follows `prompt`, without the end of the turn."""
        return self._encode_after(self._header, self.template.lead + self._inert(text))

    def reply_text(self, ids: Sequence[int]) -> str:
        """The answer alone, which is what a judge reads. It ends where the model starts another turn."""
        turn = takewhile(lambda index: index in self._in_tags or index not in self._structure, ids)
        kept = [index for index in turn if index in self._in_tags or index not in self._special]
        answer = self.template.without_reasoning(self.tokenizer.decode(kept))
        for index in self._in_tags.intersection(kept):
            answer = answer.partition(self.controls[index])[0]
        return answer.strip()

    def fitted(self, ids: list[int], text: str, *, room: int = 0) -> list[int]:
        """`ids`, if they and `room` more fit in the context window. `text` is quoted in the error."""
        if len(ids) + room > self.context:
            raise InputError(
                f"the text {text[:50]!r} needs {len(ids) + room} tokens; the context has {self.context}"
            )
        return ids

    def describe(self) -> dict[str, Any]:
        """What must be equal for two models' readings to be comparable."""
        return {
            "prompt": self._opening("{text}"),
            "system_prompt_in": self.system
            and ("system turn" if self.template.takes_system else "user turn"),
            "end_of_turn": self.end_of_turn,
            "vocabulary_sha256": digest(sorted(self.tokenizer.get_vocab().items())),
        }

    @cached_property
    def _structure(self) -> set[int]:
        """The tokens with which the template lays out a conversation."""
        return self.stop_ids | {
            index for index, text in self.controls.items() if text in self.template.source
        }

    @cached_property
    def _in_tags(self) -> set[int]:
        tags = "".join(tag for pair in self.template.reasoning_tags for tag in pair)
        return {index for index, text in self.controls.items() if text in tags}

    @cached_property
    def _special(self) -> set[int]:
        return {index for index, token in self.tokenizer.added_tokens_decoder.items() if token.special}

    @cached_property
    def _header(self) -> str:
        return self.template.opening([USER]).partition(USER)[2]

    def _opening(self, text: str) -> str:
        system = self.system and self._inert(self.system)
        if system and not self.template.takes_system:
            return self.template.opening([f"{system}\n\n{text}"])
        return self.template.opening([text], system=system)

    def _up_to_control(self, text: str) -> list[int]:
        """The ids of what follows a reply, through the first control token. Empty if there is none."""
        ids = self._encode_after(WORD, text)
        return next((ids[: place + 1] for place, index in enumerate(ids) if index in self.controls), [])

    def _encode_after(self, before: str, text: str) -> list[int]:
        """SentencePiece opens a text with a space, which a text in mid-conversation does not have."""
        start, whole = self._encode(before), self._encode(before + text)
        return whole[len(start) :] if whole[: len(start)] == start else self._encode(text)

    def _inert(self, text: str) -> str:
        """Mark a cut inside each control token, so that in a user's text it stays text."""
        return self._control_pattern.sub(lambda found: found[0][0] + CUT + found[0][1:], text)

    def _encode(self, text: str, *, special: bool = False) -> list[int]:
        first, *rest = text.split(CUT)
        ids = self.tokenizer.encode(first, add_special_tokens=special, verbose=False)
        for piece in rest:
            ids += self.tokenizer.encode(piece, add_special_tokens=False, verbose=False)
        return ids
