"""What calls cost, and the cap on a run. A call is sent only if the most that it could cost still fits."""

import os
import uuid

from stillface.errors import InputError
from stillface.store import Store
from stillface.store.answers import Question
from stillface.study.judging import RoleSettings

BATCH_DISCOUNT = 0.5
# English has about four bytes to a token, and other scripts and code seldom fewer than two.
FEWEST_BYTES_PER_TOKEN = 2
# What the API adds around a message.
FRAMING_TOKENS = 32
# Every worker of one pytest-xdist run is given the same value.
RUN_VARIABLE = "PYTEST_XDIST_TESTRUNUID"


def price(settings: RoleSettings, tokens_in: float, tokens_out: float, *, batched: bool) -> float:
    dollars = (tokens_in * settings.input_price + tokens_out * settings.output_price) / 1e6
    return dollars * (BATCH_DISCOUNT if batched else 1)


def highest_price(settings: RoleSettings, question: Question) -> float:
    size = sum(len(message["content"].encode()) for message in question.request["messages"])
    tokens_in = FRAMING_TOKENS + size / FEWEST_BYTES_PER_TOKEN
    return price(settings, tokens_in, settings.max_tokens, batched=settings.batches)


class Budget:
    """One run's spending. It is kept in the store, a line for each answer, so that workers share it."""

    def __init__(self, store: Store, cap: float) -> None:
        self.cap = cap
        self._ledger = store.folder / "spending" / f"{os.environ.get(RUN_VARIABLE) or uuid.uuid4().hex}.txt"
        self._spent, self._read = 0.0, 0

    @property
    def spent(self) -> float:
        if self._ledger.is_file():
            with self._ledger.open("rb") as stream:
                stream.seek(self._read)
                self._spent += sum(map(float, stream))
                self._read = stream.tell()
        return self._spent

    @property
    def left(self) -> float:
        return self.cap - self.spent

    def charge(self, dollars: float) -> None:
        self._ledger.parent.mkdir(exist_ok=True)
        with self._ledger.open("a", encoding="ascii") as stream:
            print(dollars, file=stream)

    def exhausted(self, unanswered: int) -> InputError:
        return InputError(
            f"this run has spent ${self.spent:.2f}, and another call could pass its cap of"
            f" ${self.cap:.2f} ({unanswered} are left in this step). The answers so far are stored;"
            " raise judge.spending_cap, or run again"
        )
