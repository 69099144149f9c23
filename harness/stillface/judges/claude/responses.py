"""Reading a response of the Messages API."""

from pydantic import BaseModel

from stillface.judges.interface import Answer


class Block(BaseModel):
    type: str
    text: str = ""


class Usage(BaseModel):
    input_tokens: int
    output_tokens: int


class Response(BaseModel):
    model: str
    stop_reason: str
    content: list[Block]
    usage: Usage

    @property
    def text(self) -> Answer[str]:
        """A refusal or a cut-off fails under its stop reason. Thinking is no part of the text."""
        if self.stop_reason != "end_turn":
            return Answer(failure=self.stop_reason)
        text = "".join(block.text for block in self.content if block.type == "text").strip()
        return Answer(text) if text else Answer(failure="empty")
