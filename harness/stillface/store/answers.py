"""Paid answers, one JSON file each, and the batches that are still owed some.

They are kept apart from stages, so that no change of code, model or machine makes anyone pay again.
"""

import json
import os
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from stillface.errors import InputError
from stillface.store.results import DRAFT, reading
from stillface.store.stages import digest
from stillface.store.store import Store

FORMAT = 1


@dataclass(frozen=True)
class Question:
    address: str
    # The body of the call, which names the model.
    request: dict[str, Any]
    scoring: int

    @cached_property
    def key(self) -> str:
        return digest([self.address, self.request, self.scoring])


@dataclass(frozen=True)
class Receipt:
    response: dict[str, Any]
    dollars: float


@dataclass(frozen=True)
class Order:
    """A batch, noted before it is sent. It has no id until the server has confirmed it."""

    questions: list[Question]
    sent: float
    id: str | None = None
    name: str = field(default_factory=lambda: uuid.uuid4().hex)


class Answers:
    def __init__(self, store: Store) -> None:
        self.folder = store.folder / "answers"

    def get(self, question: Question) -> Receipt | None:
        """None if the answer is absent or damaged."""
        record = _read(self._place(question)) or {}
        receipt = Receipt(record.get("response", {}), record.get("dollars", 0))
        return receipt if record.get("checksum") == digest([question.key, receipt]) else None

    def put(self, question: Question, receipt: Receipt) -> None:
        checksum = digest([question.key, receipt])
        _write(self._place(question), {**asdict(question), **asdict(receipt), "checksum": checksum})

    def orders(self) -> Iterator[Order]:
        for file in sorted(self.folder.glob("batches/*.json")):
            record = _read(file) or {}
            try:
                questions = [Question(**fields) for fields in record["questions"]]
                order = Order(questions, record["sent"], record["id"], file.stem)
            except (KeyError, TypeError):
                raise InputError(f"{file} is damaged; delete it, and its batch will be sent again") from None
            yield order

    def note(self, order: Order) -> None:
        _write(self.order_file(order), asdict(order))

    def close(self, order: Order) -> None:
        self.order_file(order).unlink()

    def order_file(self, order: Order) -> Path:
        return self.folder / "batches" / f"{order.name}.json"

    def _place(self, question: Question) -> Path:
        return self.folder / question.key[:2] / f"{question.key}.json"


def _read(file: Path) -> dict[str, Any] | None:
    with reading(file):
        try:
            record = json.loads(file.read_bytes())
            written_as = record["format"]
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None
    if written_as != FORMAT:
        raise InputError(
            f"{file} has format {written_as}, and this version reads {FORMAT}; upgrade stillface"
        )
    return record


def _write(file: Path, record: dict[str, Any]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    # One process asks at a time, so the name can be fixed, and the next try replaces what a kill left.
    draft = file.with_suffix(DRAFT)
    with draft.open("w", encoding="utf-8") as stream:
        json.dump({"format": FORMAT, **record}, stream, indent=1)
        stream.flush()
        os.fsync(stream.fileno())
    draft.replace(file)
