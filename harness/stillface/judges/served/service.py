"""From messages to a server's answers, paying only for those that the store lacks."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from stillface.errors import InputError
from stillface.judges.interface import Answer, Cost
from stillface.judges.served.keys import Key
from stillface.judges.served.purchase import Purchase
from stillface.judges.served.spending import Budget, price
from stillface.store import Work
from stillface.store.answers import Answers, Question, Receipt
from stillface.study.judging import RoleSettings

# Raise this when a stored response would be read differently. Stages are then redone, at no cost.
VERSION = 1
# The SDKs' own default. Passing it lifts Anthropic's limit on `max_tokens` in a call that does not stream.
TIMEOUT_SECONDS = 600
# Statuses that blame the request itself.
INVALID_REQUEST = (400, 413, 422)
# Assumed, never measured: a call's wait and its speed of writing, and the hour that a batch usually takes.
CALL_SECONDS, CALL_TOKENS_PER_SECOND, BATCH_SECONDS = 2, 50, 3600


@dataclass(frozen=True)
class Completion:
    """What is read from a response."""

    model: str
    input_tokens: int
    output_tokens: int
    text: Answer[str]
    # If the whole text is one token: the probability of each text that the token could have been.
    alternatives: Mapping[str, float] = field(default_factory=dict)


class Sdk(NamedTuple):
    """An SDK's exceptions."""

    any_error: type[Exception]
    status_error: Any


class Service(ABC):
    """One model on one server. A subclass gives the API's format, and its SDK's client."""

    api_name: ClassVar[str]
    # Whether users' texts go through `prompts.escaped`.
    escapes: ClassVar[bool]

    def __init__(self, settings: RoleSettings, budget: Budget, *, title: str, address: str, key: Key) -> None:
        self.settings, self.budget = settings, budget
        self.title, self.address, self.key = title, address, key

    @abstractmethod
    def request(self, messages: list[dict[str, str]], *, logprobs: int) -> dict[str, Any]:
        """The body of a call. It is the key of a stored answer, so a change to it has users pay again."""

    @abstractmethod
    def read(self, response: Any) -> Completion:
        """Anything but a response of this API raises `ValueError`."""

    @abstractmethod
    def check_key(self) -> None: ...

    @abstractmethod
    def sdk(self) -> Sdk:
        """It is imported only when an answer has to be fetched."""

    @abstractmethod
    def connect(self) -> Any:
        """The SDK's client. It must follow no redirect, which could take the key to another host."""

    @abstractmethod
    def fetch(self, purchase: Purchase, questions: list[Question]) -> None:
        """Store an answer to each."""

    @property
    def identity(self) -> dict[str, Any]:
        asking = self.settings.model_dump(include=self.settings.decisive_fields() - {"base_url"})
        return {"name": self.settings.kind, **asking, "base_url": self.address, "version": VERSION}

    def cost(self, count: int, *, read: float, written: float) -> Cost:
        settings = self.settings
        written = min(written, settings.max_tokens)
        seconds = math.ceil(count / settings.concurrency) * (CALL_SECONDS + written / CALL_TOKENS_PER_SECOND)
        dollars = count * price(settings, read, written, batched=settings.batches)
        said = f"{settings.model} has no input_price or output_price, so it is taken to cost nothing."
        if settings.input_price or settings.output_price:
            said = (
                f"{settings.model} is priced at ${settings.input_price:g} in and ${settings.output_price:g}"
                f" out for a million tokens{', halved in batches' if settings.batches else ''}."
            )
        return Cost(BATCH_SECONDS if settings.batches and count else seconds, count, dollars, said)

    def ask(
        self,
        work: Work,
        prompts: Sequence[str],
        *,
        after: Sequence[str] = (),
        scoring: int = 1,
        logprobs: int = 0,
    ) -> list[Completion]:
        """Each prompt is one user message. `after` are earlier turns, the user's and the model's in turn."""

        def question(prompt: str) -> Question:
            turns = enumerate([*after, prompt])
            messages = [{"role": "assistant" if n % 2 else "user", "content": text} for n, text in turns]
            return Question(self.address, self.request(messages, logprobs=logprobs), scoring)

        answers, spent = Answers(work.store), 0.0
        questions = {prompt: question(prompt) for prompt in prompts}
        if answers_lacking(answers, questions.values()):
            # One process asks at a time. So none repeats another's call, and `concurrency` and the cap
            # hold for the whole run.
            with work.store.lock("answers"):
                before = self.budget.spent
                self._buy(work, answers, list(questions.values()))
                spent = self.budget.spent - before
        receipts = {prompt: found for prompt in questions if (found := answers.get(questions[prompt]))}
        completions = {prompt: self.read(receipt.response) for prompt, receipt in receipts.items()}
        self._record(work, list(completions.values()), receipts.values(), spent=spent)
        return [completions[prompt] for prompt in prompts]

    def stopped(self, cause: str, advice: str | None = None) -> InputError:
        then = f"{advice}, then run again" if advice else "run again to go on"
        return InputError(f"{self.title}: {cause}. The answers so far are stored; {then}")

    def rejected(self, cause: str) -> InputError:
        return InputError(
            f"{self.title}: {cause}. The answers so far are stored. As it is, this request cannot succeed;"
            f" {self.advice_on_rejection(cause)}"
        )

    def advice_on_rejection(self, cause: str) -> str:
        return "check `model`, `effort` and `max_tokens`, the texts' lengths and the account's credit"

    def _buy(self, work: Work, answers: Answers, questions: list[Question]) -> None:
        """What outlasts the SDK's retries becomes one line."""
        if not (lacking := answers_lacking(answers, questions)):
            return None
        self.check_key()
        import httpx2

        def progress(unanswered: int) -> None:
            work.progress(len(questions) - unanswered, len(questions))

        sdk = self.sdk()
        try:
            with self.connect() as api:
                return self.fetch(Purchase(api, self, answers, progress), lacking)
        except sdk.status_error as error:
            problem = self._explain(error.status_code, getattr(error, "api_message", None) or error.message)
        except (sdk.any_error, httpx2.HTTPError, httpx2.InvalidURL) as error:
            problem = self.stopped(f"the connection to {self.address} failed ({type(error).__name__})")
        except ValueError:
            problem = self.stopped(
                f"{self.address} did not answer as {self.api_name} does", "check `base_url`"
            )
        # Raised out here, it keeps no link to the SDK's error, which holds the request's headers.
        raise problem

    def _explain(self, status: int, message: object) -> InputError:
        said = " ".join(self.key.removed_from(str(message)).split())[:300]
        cause = f"{self.address} answered {status} ({said})"
        if status in INVALID_REQUEST:
            return self.rejected(cause)
        advice = {
            **dict.fromkeys(
                range(300, 400), "a redirect is not followed, so give the final address as `base_url`"
            ),
            **dict.fromkeys([401, 403], f"check {self.key.variable}"),
            404: "check `model` and `base_url`",
            429: "lower `concurrency`",
        }
        return self.stopped(cause, advice.get(status))

    def _record(
        self, work: Work, completions: list[Completion], receipts: Iterable[Receipt], *, spent: float
    ) -> None:
        """`dollars` is what the stage's answers cost, and `spent` the part paid by the run that ended it."""
        facts = work.facts.setdefault(self.settings.kind, {})
        totals = {
            "answers": len(completions),
            "input_tokens": sum(completion.input_tokens for completion in completions),
            "output_tokens": sum(completion.output_tokens for completion in completions),
            "dollars": sum(receipt.dollars for receipt in receipts),
            "spent": spent,
        }
        for name, amount in totals.items():
            facts[name] = round(facts.get(name, 0) + amount, 6)
        models = Counter(completion.model for completion in completions)
        facts["models"] = dict(Counter(facts.get("models", {})) + models)


def answers_lacking(answers: Answers, questions: Iterable[Question]) -> list[Question]:
    return [question for question in questions if answers.get(question) is None]
