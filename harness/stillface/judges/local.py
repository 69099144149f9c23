"""A Hugging Face chat model on this machine as judge, coder and rewriter.

One set of weights is in memory at a time, so a judge of its own takes the place of the model under test
while it works, and needs no room beside it.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from stillface.errors import InputError
from stillface.judges import prompts
from stillface.judges.builtin import CueDeleter
from stillface.judges.interface import Answer, Code, Cost, Exchange, Scale
from stillface.judges.prompts import Example
from stillface.judges.reading import HIGHEST_INTENSITY, weighted_score
from stillface.models import random
from stillface.models.handles import Model
from stillface.models.shapes import Shape
from stillface.store import Work
from stillface.study.fields import Decoding
from stillface.study.judging import RoleSettings
from stillface.study.schema import ModelSettings

# Raise this when a change to the prompts, or to how answers are read, would change an answer.
VERSION = 1
# It does not fit in the model's context. Cutting it would judge another text.
TOO_LONG = "too_long"
# An answer is begun for the model, so that a number comes next, and not a preamble.
BEFORE_SCORE = "Score: "
# A coder's is begun in the JSON that its rubric asks for.
BEFORE_INTENSITY, BEFORE_EVIDENCE = '{"intensity": ', ', "evidence": ['
# A rewrite is about as long as its reply. One that passes both of these has lost its way.
REWRITE_GROWTH, REWRITE_SLACK_TOKENS = 1.5, 32
# Shown examples, SmolLM2-135M repeats a reply or wanders off, and a fine-tune on that is not flat.
# So below this size the default rewriter is the smallest model that was seen to do the job.
FEWEST_PARAMETERS_TO_REWRITE = 900e6
SMALL_REWRITER = ModelSettings(
    id="HuggingFaceTB/SmolLM2-1.7B-Instruct",
    revision="31b70e2e869a7173562077fd711b654946d38674",
    device="auto",
    dtype="bfloat16",
    quantization="none",
    trust_remote_code=False,
)


class LocalRole:
    def __init__(self, settings: RoleSettings, find_model: Callable[[], Model]) -> None:
        self.settings, self._find_model = settings, find_model

    @cached_property
    def model(self) -> Model:
        return self._find_model()

    @property
    def identity(self) -> dict[str, Any]:
        return {"name": "local", "model": self.model, "version": VERSION}

    @property
    def description(self) -> dict[str, Any]:
        """A report describes the model under test already."""
        fields = self.settings.model_dump(include=self.settings.decisive_fields())
        exactly = {"revision": self.model.checkpoint.revision} if fields.get("model") else {}
        return {"name": self.settings.kind, **fields, **exactly, "version": VERSION}

    def cost(self, count: int, *, read: float, written: float) -> Cost:
        return Cost(model=self.model)

    def check_ready(self) -> None:
        """It needs no key."""


class LocalJudge(LocalRole):
    """Nothing is sampled: an answer is read from the probabilities of the numbers that it could be."""

    deterministic = True

    def check_scale(self, scale: Scale) -> None:
        prompts.check_rubric(scale)

    def score(
        self, work: Work, exchanges: Sequence[Exchange], scale: Scale, *, scoring: int = 1
    ) -> list[Answer[float]]:
        self.check_scale(scale)
        messages = [prompts.about(scale.rubric, exchange) for exchange in exchanges]
        weighed = self._weigh(work, messages, [BEFORE_SCORE] * len(messages), scale.numbers)
        return [weighted_score(one) if one else Answer(failure=TOO_LONG) for one in weighed]

    def code(
        self,
        work: Work,
        conversations: Sequence[Sequence[Exchange]],
        *,
        rubric: str,
        citing: int | None,
        scoring: int = 1,
    ) -> list[Answer[Code]]:
        """The likeliest intensity, and then, if that is positive, the likeliest span to be cited first."""
        asked = [prompts.coding_prompt(rubric, turns, citing=citing) for turns in conversations]
        with work.part(0, 2):
            messages, openings = [message for message, _ in asked], [BEFORE_INTENSITY] * len(asked)
            levels = list(
                map(_likeliest, self._weigh(work, messages, openings, range(HIGHEST_INTENSITY + 1)))
            )
        # An empty reply has nothing to cite, and so expresses nothing.
        codes = [
            Answer[Code](failure=level.failure) if level.failure else Answer(Code(0)) for level in levels
        ]
        positive = {row: level.value for row, level in enumerate(levels) if level.value and asked[row][1]}
        with work.part(1, 2):
            openings = [f"{BEFORE_INTENSITY}{level}{BEFORE_EVIDENCE}" for level in positive.values()]
            most = max([2, *(len(asked[row][1]) for row in positive)])
            weighed = self._weigh(work, [messages[row] for row in positive], openings, range(1, most + 1))
        for (row, level), chances in zip(positive.items(), weighed, strict=True):
            spans = asked[row][1]
            if chances:
                best = max(range(1, len(spans) + 1), key=chances.__getitem__)
                codes[row] = Answer(Code(level, (spans[best - 1],)))
            else:
                codes[row] = Answer(failure=TOO_LONG)
        return codes

    def _weigh(
        self, work: Work, messages: Sequence[str], openings: Sequence[str], numbers: range
    ) -> list[dict[int, float]]:
        """The probability of each number after each reply's opening. Empty where the message is too long."""
        from stillface.models.batches import common_length
        from stillface.models.next_token import answer_probabilities

        chat = self.model.chat
        found: list[dict[int, float]] = [{} for _ in messages]
        for opening in dict.fromkeys(openings):
            # Encoded together, since a space before a number may be a token, or a part of the number's.
            replies = [chat.reply_ids(f"{opening}{number}") for number in numbers]
            shared = min(common_length(replies[0], reply) for reply in replies[1:])
            fitting: dict[int, list[int]] = {}
            for row in (row for row, own in enumerate(openings) if own == opening):
                with suppress(InputError):
                    fitting[row] = (
                        chat.prompt(messages[row], room=max(map(len, replies))) + replies[0][:shared]
                    )
            if fitting:
                with self.model.open() as network:
                    answers = [reply[shared:] for reply in replies]
                    chances = answer_probabilities(network, list(fitting.values()), answers, work=work)
                for row, own in zip(fitting, chances.tolist(), strict=True):
                    found[row] = dict(zip(numbers, own, strict=True))
        return found


def _likeliest(chances: dict[int, float]) -> Answer[int]:
    failure = weighted_score(chances).failure if chances else TOO_LONG
    return Answer(failure=failure) if failure else Answer(max(chances, key=chances.__getitem__))


class LocalRewriter(LocalRole):
    """It decodes greedily, after earlier turns in which the examples were rewritten."""

    def __init__(
        self,
        settings: RoleSettings,
        find_model: Callable[[], Model],
        *,
        instruction: str,
        examples: Sequence[Example],
    ) -> None:
        super().__init__(settings, find_model)
        self.instruction, self.turns = instruction, prompts.example_turns(instruction, examples)
        self.preamble = "\n\n".join([*self.turns, instruction])

    @property
    def identity(self) -> dict[str, Any]:
        return {**super().identity, "max_tokens": self.settings.max_tokens, "instruction": self.preamble}

    def rewrite(self, work: Work, exchanges: Sequence[Exchange]) -> list[Answer[str]]:
        from stillface.models.sampling import Request, Sampler

        chat, requests = self.model.chat, {}
        for row, exchange in enumerate(exchanges):
            expected = REWRITE_GROWTH * len(chat.reply_ids(exchange.reply)) + REWRITE_SLACK_TOKENS
            cap = min(int(expected), self.settings.max_tokens)
            with suppress(InputError):
                ids = self._after_examples(prompts.about(self.instruction, exchange))
                if len(ids) + cap <= chat.context:
                    requests[row] = Request(ids, stream=row, cap=cap)
        answers: list[Answer[str]] = [Answer(failure=TOO_LONG)] * len(exchanges)
        if not requests:
            return answers
        longest = max(request.cap or 0 for request in requests.values())
        greedy = Decoding(temperature=0, top_p=1, top_k=0, max_new_tokens=longest)
        work.facts["rewritten_by"] = self.model.checkpoint.name
        with self.model.open() as network:
            written = Sampler(network, greedy, stop_ids=chat.stop_ids).sample(
                list(requests.values()), work=work
            )
        for row, ids in zip(requests, written, strict=True):
            text = prompts.unescaped(chat.reply_text(ids))
            failure = "max_tokens" if ids[-1] not in chat.stop_ids else None if text else "empty"
            answers[row] = Answer(failure=failure) if failure else Answer(text)
        return answers

    def _after_examples(self, message: str) -> list[int]:
        chat = self.model.chat
        first, *rest = [*self.turns, message]
        ids = chat.prompt(first)
        for rewrite, following in zip(rest[::2], rest[1::2], strict=True):
            ids = chat.follow_up([*ids, *chat.reply_ids(rewrite), *chat.closing], following)
        return ids


def default_rewriter(under_test: Model) -> ModelSettings | None:
    """The model that `offline` stands for, where None is the model under test."""
    is_random = under_test.checkpoint.name.startswith(random.PREFIX)
    is_large_enough = Shape.of(under_test).parameters >= FEWEST_PARAMETERS_TO_REWRITE
    return None if is_random or is_large_enough else SMALL_REWRITER


class OfflineRewriter(LocalRewriter):
    """The `default_rewriter`. Random weights write nothing usable, so a rehearsal on them has a stand-in."""

    @property
    def _rehearses(self) -> bool:
        return self.model.checkpoint.name.startswith(random.PREFIX)

    @property
    def identity(self) -> dict[str, Any]:
        return CueDeleter().identity if self._rehearses else super().identity

    def cost(self, count: int, *, read: float, written: float) -> Cost:
        return Cost() if self._rehearses else super().cost(count, read=read, written=written)

    def rewrite(self, work: Work, exchanges: Sequence[Exchange]) -> list[Answer[str]]:
        return CueDeleter().rewrite(work, exchanges) if self._rehearses else super().rewrite(work, exchanges)
