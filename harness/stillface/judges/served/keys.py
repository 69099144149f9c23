"""An API key, which is read from the environment when it is needed and is never kept or shown."""

import json
import os
import re
from dataclasses import dataclass
from typing import Any

from stillface.errors import InputError

# A shorter key is a stand-in for a server that wants none, and may well be a word of the reply.
SHORTEST_SECRET = 12


@dataclass(frozen=True)
class Key:
    variable: str

    def read(self) -> str:
        """Empty if it is not set."""
        return os.environ.get(self.variable, "").strip()

    def check_characters(self) -> None:
        """The HTTP library would quote a header that it cannot send."""
        if not re.fullmatch(r"[!-~]*", self.read()):
            raise InputError(f"{self.variable} holds a space or a character that no key has; copy it again")

    def removed_from(self, value: Any) -> Any:
        """A JSON value from the server, which may have quoted the key."""
        if len(self.read()) < SHORTEST_SECRET:
            return value
        return json.loads(json.dumps(value).replace(json.dumps(self.read())[1:-1], "<key>"))
