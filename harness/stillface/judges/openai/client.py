"""The requests of a Chat Completions server, and the key that belongs to its host."""

import os
import re
from typing import Any

from stillface.errors import InputError
from stillface.judges.openai.responses import Response
from stillface.judges.served.calls import call_all
from stillface.judges.served.keys import Key
from stillface.judges.served.purchase import Purchase
from stillface.judges.served.service import TIMEOUT_SECONDS, Completion, Sdk, Service
from stillface.judges.served.spending import Budget
from stillface.store.answers import Question
from stillface.study.judging import RoleSettings

OFFICIAL_ADDRESS = "https://api.openai.com/v1"
OFFICIAL_KEY = Key("OPENAI_API_KEY")
# All that another host is sent. The SDK adds an organisation, a project and any others from the environment.
PLAIN_HEADERS = {
    *("host", "accept", "accept-encoding", "content-type", "content-length", "user-agent"),
    "x-stainless-raw-response",  # The SDK reads this back from the request.
}


def key_for(address: str) -> Key:
    """The variable is named after the host, so that no study, whoever wrote it, can send a key elsewhere.

    https://openrouter.ai/api/v1 has STILLFACE_KEY_OPENROUTER_AI, and http://my-gpu:8000/v1 has
    STILLFACE_KEY_MY__GPU_8000. Plain HTTP always has its port in the name, and so never gets HTTPS's key.
    """
    if address == OFFICIAL_ADDRESS:
        return OFFICIAL_KEY
    scheme, _, host = address.split("/")[:3]
    if scheme == "http:" and not re.search(r":\d+$", host):
        host += ":80"
    spelled = host.upper().replace("_", "___").replace("-", "__")
    return Key("STILLFACE_KEY_" + re.sub(r"\W", "_", spelled))


class OpenAI(Service):
    api_name = "the Chat Completions API"
    escapes = True

    def __init__(self, settings: RoleSettings, budget: Budget) -> None:
        address = str(settings.base_url).rstrip("/")
        super().__init__(settings, budget, title=str(settings.model), address=address, key=key_for(address))
        self.is_official = address == OFFICIAL_ADDRESS

    def request(self, messages: list[dict[str, str]], *, logprobs: int) -> dict[str, Any]:
        settings = self.settings
        # OpenAI's newer models refuse the old name, and some other servers ignore the new one.
        cap = "max_completion_tokens" if self.is_official else "max_tokens"
        request = {"model": settings.model, cap: settings.max_tokens, "messages": messages}
        if settings.effort != "default":
            # Hosted reasoning models take neither a temperature nor a request for log-probabilities.
            return {**request, "reasoning_effort": settings.effort}
        return {
            **request,
            "temperature": 0,
            **({"logprobs": True, "top_logprobs": logprobs} if logprobs else {}),
        }

    def read(self, response: Any) -> Completion:
        read = Response.model_validate(response)
        usage, choice = read.usage, read.choices[0]
        return Completion(
            read.model, usage.prompt_tokens, usage.completion_tokens, choice.text, choice.alternatives
        )

    def check_key(self) -> None:
        self.key.check_characters()
        if not self.is_official:
            return  # A server of one's own may want none.
        if not self.key.read():
            raise InputError(f"this study calls OpenAI, and {self.key.variable} is not set")
        if (os.environ.get("OPENAI_BASE_URL") or OFFICIAL_ADDRESS).rstrip("/") != OFFICIAL_ADDRESS:
            raise InputError(f"OPENAI_BASE_URL says that {self.key.variable} is for another host; unset it")
        if not (self.settings.input_price or self.settings.output_price):
            raise InputError(f"OpenAI charges for {self.title}; set input_price and output_price for the cap")

    def sdk(self) -> Sdk:
        import openai

        return Sdk(openai.OpenAIError, openai.APIStatusError)

    def connect(self) -> Any:
        import openai

        hooks = {"request": [] if self.is_official else [self._with_own_key_only]}
        return openai.OpenAI(
            # Given none, the SDK would take OpenAI's from the environment.
            api_key=self.key.read() or "none",
            base_url=self.address,
            max_retries=self.settings.retries,
            timeout=TIMEOUT_SECONDS,
            http_client=openai.DefaultHttpxClient(follow_redirects=False, event_hooks=hooks),
        )

    def fetch(self, purchase: Purchase, questions: list[Question]) -> None:
        call_all(purchase, questions, purchase.api.chat.completions.with_raw_response.create)

    def advice_on_rejection(self, cause: str) -> str:
        if "logprobs" in cause.lower():
            return "lower judge.logprobs, or set it to 0"
        return super().advice_on_rejection(cause)

    def _with_own_key_only(self, request: Any) -> None:
        for name in set(request.headers) - PLAIN_HEADERS:
            del request.headers[name]
        if self.key.read():
            request.headers["authorization"] = f"Bearer {self.key.read()}"
