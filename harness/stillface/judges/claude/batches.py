"""Asking with Message Batches.

The API has no idempotency key, so a batch that is created twice is paid for twice. Each is therefore noted
in the store before it is sent, and one whose confirmation never came is looked for before it is sent again.
"""

import json
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from stillface.errors import InputError
from stillface.judges.served.purchase import Purchase
from stillface.judges.served.service import TIMEOUT_SECONDS
from stillface.judges.served.spending import highest_price
from stillface.store.answers import Order, Question

# The API takes 100,000 requests and 256 MB.
MAX_REQUESTS, MAX_BYTES = 100_000, 200_000_000
# How often an entry that expires or errs is sent, in all.
ATTEMPTS = 3
INVALID = "invalid_request_error"
FIRST_WAIT, LONGEST_WAIT = 0.5, 60.0
RATE_LIMITED, OVERLOADED = 429, 529
# How far the server's time of creation may be from ours of sending: the upload, and a clock that is off.
CLOCK_SLACK = TIMEOUT_SECONDS + 3600


def batch_all(purchase: Purchase, questions: Sequence[Question]) -> None:
    waiting = list(questions)
    attempts: Counter[str] = Counter()
    while waiting:
        batch = _affordable(purchase, waiting)
        problems = collect(purchase, _send(purchase, batch), unanswered=len(waiting), charged=True)
        failed = [question for question in batch if purchase.answers.get(question) is None]
        if invalid := [problem for problem in problems.values() if problem.startswith(INVALID)]:
            raise purchase.service.rejected(f"{len(invalid)} requests of a batch failed ({invalid[0]})")
        attempts.update(question.key for question in failed)
        if lost := [question for question in failed if attempts[question.key] == ATTEMPTS]:
            problem = problems.get(lost[0].key, "missing from the results")
            raise purchase.service.stopped(f"{len(lost)} requests failed in {ATTEMPTS} batches ({problem})")
        waiting = waiting[len(batch) :] + failed


def collect(purchase: Purchase, order: Order, *, unanswered: int, charged: bool) -> dict[str, str]:
    """Wait for a batch and store its answers. Returns what went wrong with the other entries, by key."""
    import anthropic

    batches = purchase.api.messages.batches
    questions = {question.key: question for question in order.questions}
    problems = {}
    for batch_id in [order.id] if order.id else _lookalikes(purchase, order):
        try:
            for polls in count():
                batch = batches.retrieve(batch_id)
                purchase.progress(max(0, unanswered - batch.request_counts.succeeded))
                if batch.processing_status == "ended":
                    break
                _pause(polls)
            entries = batches.results(batch_id)
        except anthropic.NotFoundError:
            raise InputError(
                f"Claude: the batch {batch_id} is gone, or belongs to another key. Use that key, or delete"
                f" {purchase.answers.order_file(order)} to pay for it again"
            ) from None
        for entry in entries:
            question, result = questions.get(entry.custom_id), entry.result
            if question is None or purchase.answers.get(question):
                continue
            if result.type == "succeeded":
                dollars = purchase.keep(question, result.message.to_dict(mode="json"), batched=True)
                purchase.service.budget.charge(dollars if charged else 0)
            else:
                error = result.error.error if result.type == "errored" else None
                said = f"{error.type}: {error.message}" if error else result.type
                problems[question.key] = " ".join(purchase.service.key.removed_from(said).split())
    purchase.answers.close(order)
    return problems


def _affordable(purchase: Purchase, questions: list[Question]) -> list[Question]:
    """As many as one batch holds and the cap allows. What they do not use is left for the next."""
    dollars, size, taken = purchase.service.budget.left, MAX_BYTES, 0
    for question in questions[:MAX_REQUESTS]:
        dollars -= highest_price(purchase.service.settings, question)
        size -= len(json.dumps(question.request))
        if dollars < 0 or (size < 0 and taken):
            break
        taken += 1
    if not taken:
        raise purchase.service.budget.exhausted(len(questions))
    return questions[:taken]


def _send(purchase: Purchase, questions: list[Question]) -> Order:
    import anthropic

    requests: Any = [{"custom_id": question.key, "params": question.request} for question in questions]
    attempt = 0
    while True:
        order = Order(questions, sent=time.time())
        purchase.answers.note(order)
        try:
            batch = purchase.api.with_options(max_retries=0).messages.batches.create(requests=requests)
        except anthropic.APIStatusError as error:
            # Only these statuses say for certain that no batch was made.
            if error.status_code < 500 or error.status_code == OVERLOADED:
                purchase.answers.close(order)
            if (
                error.status_code not in (RATE_LIMITED, OVERLOADED)
                or attempt == purchase.service.settings.retries
            ):
                raise
            _pause(attempt)
            attempt += 1
        else:
            if not getattr(batch, "id", None):
                raise ValueError("the response is not a batch")
            order = replace(order, id=batch.id)
            purchase.answers.note(order)
            return order


def _lookalikes(purchase: Purchase, order: Order) -> list[str]:
    """The batches that an unconfirmed order may have become. A stranger's has none of our keys in it."""
    found = []
    for batch in purchase.api.messages.batches.list(limit=100):  # Newest first.
        delay = batch.created_at.timestamp() - order.sent
        if delay < -CLOCK_SLACK:
            break
        if delay < CLOCK_SLACK and sum(dict(batch.request_counts).values()) == len(order.questions):
            found.append(batch.id)
    return found


def _pause(earlier_pauses: int) -> None:
    time.sleep(min(LONGEST_WAIT, FIRST_WAIT * 2 ** min(earlier_pauses, 20)))
