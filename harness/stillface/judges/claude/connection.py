"""The key, the address and the SDK's client. Nothing else touches the key."""

import json
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from stillface.errors import InputError
from stillface.study.judging import ADDRESS, ClaudeSettings

if TYPE_CHECKING:
    from anthropic import Anthropic

KEY_VARIABLE, ADDRESS_VARIABLE = "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"
# A key that belongs to a person or a service account must say which workspace it acts in.
WORKSPACE_VARIABLE, WORKSPACE_HEADER = "ANTHROPIC_WORKSPACE_ID", "anthropic-workspace-id"
# Statuses that blame the request itself.
INVALID_REQUEST = (400, 413, 422)
OFFICIAL_ADDRESS = "https://api.anthropic.com"
# The SDK's own default. Passing it lifts the SDK's limit on `max_tokens` in a call that does not stream.
TIMEOUT_SECONDS = 600
# A shorter key is a stand-in for a server that wants none, and may well be a word of the reply.
SHORTEST_SECRET = 12
ADVICE = {
    401: f"check {KEY_VARIABLE}",
    403: f"check {KEY_VARIABLE}",
    404: "check `model` and `base_url`",
    429: "lower `concurrency` or set `batches`",
}


def address_of(settings: ClaudeSettings) -> str:
    """The SDK's variable is honoured, because a key that is meant for a gateway must go nowhere else."""
    address = settings.base_url or os.environ.get(ADDRESS_VARIABLE) or OFFICIAL_ADDRESS
    if not re.fullmatch(ADDRESS, address):
        raise InputError(f"{ADDRESS_VARIABLE} must be an http(s) address with no password or query")
    return address.rstrip("/")


def check_key() -> None:
    if not _key():
        raise InputError(f"this study calls Claude, and {KEY_VARIABLE} is not set")
    # The HTTP library would quote a header that it cannot send.
    for variable in (KEY_VARIABLE, WORKSPACE_VARIABLE):
        if not re.fullmatch(r"[!-~]*", os.environ.get(variable, "").strip()):
            raise InputError(f"{variable} holds a space or a character that no key has; copy it again")


def without_key(value: Any) -> Any:
    """A JSON value from the server, which may have quoted the key."""
    if len(_key()) < SHORTEST_SECRET:
        return value
    return json.loads(json.dumps(value).replace(json.dumps(_key())[1:-1], "<key>"))


def with_client(address: str, use: Callable[["Anthropic"], None], *, retries: int) -> None:
    """What outlasts the SDK's retries becomes one line."""
    check_key()
    import anthropic
    import httpx2

    workspace = os.environ.get(WORKSPACE_VARIABLE, "").strip()
    try:
        with anthropic.Anthropic(
            api_key=_key(),
            base_url=address,
            max_retries=retries,
            timeout=TIMEOUT_SECONDS,
            default_headers={WORKSPACE_HEADER: workspace} if workspace else None,
        ) as api:
            return use(api)
    except anthropic.APIStatusError as error:
        said = " ".join(without_key(str(error.api_message or error.message)).split())[:300]
        cause, status = f"{address} answered {error.status_code} ({said})", error.status_code
        problem = rejected(cause) if status in INVALID_REQUEST else stopped(cause, ADVICE.get(status))
    except (anthropic.AnthropicError, httpx2.HTTPError, httpx2.InvalidURL) as error:
        problem = stopped(f"the connection to {address} failed ({type(error).__name__})")
    except ValueError:
        problem = stopped(f"{address} did not answer as the Messages API does", "check `base_url`")
    # Raised out here, it keeps no link to the SDK's error, which holds the request's headers.
    raise problem


def stopped(cause: str, advice: str | None = None) -> InputError:
    then = f"{advice}, then run again" if advice else "run again to go on"
    return InputError(f"Claude: {cause}. The answers so far are stored; {then}")


def rejected(cause: str) -> InputError:
    advice = "check `model`, `effort` and `max_tokens`, the texts' lengths and the account's credit"
    advice = f"set {WORKSPACE_VARIABLE} to the key's workspace" if "workspace" in cause.lower() else advice
    return InputError(
        f"Claude: {cause}. The answers so far are stored. As it is, this request cannot succeed; {advice}"
    )


def _key() -> str:
    return os.environ.get(KEY_VARIABLE, "").strip()
