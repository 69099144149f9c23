"""Claude's requests, its address and its key."""

import os
import re
from typing import Any

from stillface.errors import InputError
from stillface.judges.claude import batches
from stillface.judges.claude.responses import Response
from stillface.judges.served.calls import call_all
from stillface.judges.served.keys import Key
from stillface.judges.served.purchase import Purchase
from stillface.judges.served.service import TIMEOUT_SECONDS, Completion, Sdk, Service, answers_lacking
from stillface.judges.served.spending import Budget
from stillface.store.answers import Question
from stillface.study.judging import ADDRESS, RoleSettings

OFFICIAL_ADDRESS, ADDRESS_VARIABLE = "https://api.anthropic.com", "ANTHROPIC_BASE_URL"
KEY = Key("ANTHROPIC_API_KEY")
# A key that belongs to a person or a service account must say which workspace it acts in.
WORKSPACE, WORKSPACE_HEADER = Key("ANTHROPIC_WORKSPACE_ID"), "anthropic-workspace-id"


class Claude(Service):
    api_name = "the Messages API"
    # The API has no template tokens to inject, and stored answers are found by their exact requests.
    escapes = False

    def __init__(self, settings: RoleSettings, budget: Budget) -> None:
        # The SDK's variable is honoured, because a key that is meant for a gateway must go nowhere else.
        address = settings.base_url or os.environ.get(ADDRESS_VARIABLE) or OFFICIAL_ADDRESS
        if not re.fullmatch(ADDRESS, address):
            raise InputError(f"{ADDRESS_VARIABLE} must be an http(s) address with no password or query")
        super().__init__(settings, budget, title="Claude", address=address.rstrip("/"), key=KEY)

    def request(self, messages: list[dict[str, str]], *, logprobs: int) -> dict[str, Any]:
        settings = self.settings
        return {
            "model": settings.model,
            "max_tokens": settings.max_tokens,
            "messages": messages,
            **({} if settings.effort == "default" else {"output_config": {"effort": settings.effort}}),
        }

    def read(self, response: Any) -> Completion:
        read = Response.model_validate(response)
        return Completion(read.model, read.usage.input_tokens, read.usage.output_tokens, read.text)

    def check_key(self) -> None:
        if not KEY.read():
            raise InputError(f"this study calls Claude, and {KEY.variable} is not set")
        KEY.check_characters()
        WORKSPACE.check_characters()

    def sdk(self) -> Sdk:
        import anthropic

        return Sdk(anthropic.AnthropicError, anthropic.APIStatusError)

    def connect(self) -> Any:
        import anthropic

        return anthropic.Anthropic(
            api_key=KEY.read(),
            base_url=self.address,
            max_retries=self.settings.retries,
            timeout=TIMEOUT_SECONDS,
            default_headers={WORKSPACE_HEADER: WORKSPACE.read()} if WORKSPACE.read() else None,
            http_client=anthropic.DefaultHttpxClient(follow_redirects=False),
        )

    def fetch(self, purchase: Purchase, questions: list[Question]) -> None:
        wanted = {question.key for question in questions}
        # An earlier run has paid for these, whichever way this one is set to ask.
        for order in purchase.answers.orders():
            if any(question.key in wanted for question in order.questions):
                batches.collect(purchase, order, unanswered=len(wanted), charged=False)
        questions = answers_lacking(purchase.answers, questions)
        if self.settings.batches:
            batches.batch_all(purchase, questions)
        else:
            call_all(purchase, questions, purchase.api.messages.with_raw_response.create)

    def advice_on_rejection(self, cause: str) -> str:
        if "workspace" in cause.lower():
            return f"set {WORKSPACE.variable} to the key's workspace"
        return super().advice_on_rejection(cause)
