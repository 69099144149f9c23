"""A machine's GPUs, found without starting CUDA, and their division among its workers.

This file is also sent to each worker before pytest starts there, so it imports only the standard library.
"""

import os
import socket
import subprocess
from collections.abc import Sequence
from itertools import takewhile

VISIBLE = "CUDA_VISIBLE_DEVICES"
# The driver can take a few seconds to wake for each card.
LISTING_SECONDS = 60


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES would name them."""
    try:
        listing = subprocess.run(
            ["nvidia-smi", "-L"], capture_output=True, text=True, timeout=LISTING_SECONDS, check=False
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    cards = [line for line in listing.splitlines() if line.startswith("GPU ")]
    indices = [str(index) for index in range(len(cards))]
    if VISIBLE not in os.environ:
        return indices

    def exists(name: str) -> bool:
        return name in indices or (name.startswith(("GPU-", "MIG-")) and bool(cards))

    # CUDA itself stops at the first entry that names no device, such as -1.
    return list(dict.fromkeys(takewhile(exists, map(str.strip, os.environ[VISIBLE].split(",")))))


def share_of(gpus: Sequence[str], *, worker: int, workers: int) -> list[str]:
    """Shares are equal, so that a model which fits one worker fits all. A remainder is left idle."""
    size = len(gpus) // workers
    return list(gpus[worker * size : (worker + 1) * size])


if __name__ == "__channelexec__":
    globals()["channel"].send((socket.gethostname(), tuple(visible_gpus())))
