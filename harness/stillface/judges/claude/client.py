"""From prompts to Claude's texts, paying only for those that the store lacks."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from stillface.judges.claude import batches
from stillface.judges.claude.calls import call_all
from stillface.judges.claude.connection import address_of, with_client
from stillface.judges.claude.purchase import Purchase
from stillface.judges.claude.responses import Response
from stillface.judges.claude.spending import Budget
from stillface.judges.interface import Answer
from stillface.store import Work
from stillface.store.answers import Answers, Question, Receipt
from stillface.study.judging import ClaudeSettings

if TYPE_CHECKING:
    from anthropic import Anthropic

# Raise this when a stored response would be read differently. Stages are then redone, at no cost.
VERSION = 1


class Claude:
    def __init__(self, settings: ClaudeSettings, budget: Budget) -> None:
        self.settings, self.budget = settings, budget
        self.address = address_of(settings)

    @cached_property
    def identity(self) -> dict[str, Any]:
        asking = self.settings.model_dump(include={"model", "effort", "max_tokens"})
        return {"name": "claude", **asking, "base_url": self.address, "version": VERSION}

    def ask(self, work: Work, prompts: Sequence[str], *, scoring: int = 1) -> list[Answer[str]]:
        answers = Answers(work.store)
        questions = {prompt: Question(self.address, self._request(prompt), scoring) for prompt in prompts}
        spent = 0.0
        if _unanswered(answers, questions.values()):
            # One process asks at a time. So none repeats another's call, and `concurrency` and the cap
            # hold for the whole run.
            with work.store.lock("claude"):
                before = self.budget.spent
                self._buy(work, answers, list(questions.values()))
                spent = self.budget.spent - before
        receipts = {prompt: found for prompt in questions if (found := answers.get(questions[prompt]))}
        _record(work, receipts.values(), spent=spent)
        return [Response.model_validate(receipts[prompt].response).text for prompt in prompts]

    def _request(self, prompt: str) -> dict[str, Any]:
        settings = self.settings
        return {
            "model": settings.model,
            "max_tokens": settings.max_tokens,
            "messages": [{"role": "user", "content": prompt}],
            **({} if settings.effort == "default" else {"output_config": {"effort": settings.effort}}),
        }

    def _buy(self, work: Work, answers: Answers, questions: list[Question]) -> None:
        def progress(unanswered: int) -> None:
            work.progress(len(questions) - unanswered, len(questions))

        def buy(api: "Anthropic") -> None:
            purchase = Purchase(api, self.settings, answers, self.budget, progress)
            # An earlier run has paid for these, whichever way this one is set to ask.
            for order in answers.orders():
                if any(question.key in wanted for question in order.questions):
                    batches.collect(purchase, order, unanswered=len(wanted), charged=False)
            ask_all = batches.batch_all if self.settings.batches else call_all
            ask_all(purchase, _unanswered(answers, questions))

        if wanted := {question.key for question in _unanswered(answers, questions)}:
            with_client(self.address, buy, retries=self.settings.retries)


def _unanswered(answers: Answers, questions: Iterable[Question]) -> list[Question]:
    return [question for question in questions if answers.get(question) is None]


def _record(work: Work, receipts: Iterable[Receipt], *, spent: float) -> None:
    """`dollars` is what the stage's answers cost, and `spent` the part paid by the run that finished it."""
    facts = work.facts.setdefault("claude", {})
    totals: dict[str, float] = {"answers": 0, "input_tokens": 0, "output_tokens": 0, "dollars": 0}
    models = Counter(facts.get("models", {}))
    for receipt in receipts:
        response = Response.model_validate(receipt.response)
        models[response.model] += 1
        for name, amount in {"answers": 1, **dict(response.usage), "dollars": receipt.dollars}.items():
            totals[name] += amount
    for name, amount in {**totals, "spent": spent}.items():
        facts[name] = round(facts.get(name, 0) + amount, 6)
    facts["models"] = dict(models)
