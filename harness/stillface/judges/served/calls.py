"""Asking with concurrent calls."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from stillface.judges.served.purchase import Purchase
from stillface.judges.served.spending import highest_price
from stillface.store.answers import Question


def call_all(purchase: Purchase, questions: Sequence[Question], send: Callable[..., Any]) -> None:
    """After an error or an interrupt nothing more is sent, and the calls in flight are still stored."""
    settings, budget = purchase.service.settings, purchase.service.budget

    def call(question: Question) -> float:
        response = send(**question.request)
        return purchase.keep(question, response.http_response.json(), batched=False)

    waiting = deque(questions)
    # The most that each call in flight could cost.
    held: dict[Future[float], float] = {}
    try:
        with ThreadPoolExecutor(settings.concurrency) as pool:
            while waiting or held:
                if waiting and len(held) < settings.concurrency:
                    most = highest_price(settings, waiting[0])
                    if not most or sum(held.values()) + most <= budget.left:
                        held[pool.submit(call, waiting.popleft())] = most
                        continue
                    if not held:
                        raise budget.exhausted(len(waiting))
                for finished in wait(held, return_when=FIRST_COMPLETED).done:
                    del held[finished]
                    budget.charge(finished.result())
                purchase.progress(len(waiting) + len(held))
    finally:
        budget.charge(sum(late.result() for late in held if late.done() and not late.exception()))
