"""Reading from the hub. Its client retries a dead address for minutes, and waits on a silent one for ever."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
# A hub that is merely slower than this costs nothing: what is not cached is still asked for.
PATIENCE_SECONDS = 3


def fetch(load: Callable[..., T], /, *args: Any, **options: Any) -> T:
    """If the hub does not answer, the cache is tried first."""
    from huggingface_hub import constants

    if not constants.HF_HUB_OFFLINE and not _answers():
        # With `local_files_only`, transformers would still ask the hub for an adapter's config.
        constants.HF_HUB_OFFLINE = True
        try:
            with suppress(OSError):
                return load(*args, **options)
        finally:
            constants.HF_HUB_OFFLINE = False
    return load(*args, **options)


@cache
def _answers() -> bool:
    from huggingface_hub import constants, get_session

    try:
        get_session().head(constants.ENDPOINT, timeout=PATIENCE_SECONDS, follow_redirects=False)
    except Exception:  # Each HTTP library that the hub has used has its own errors.
        return False
    return True
