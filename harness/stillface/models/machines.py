"""How much memory a device has, and how fast the machines that were measured are."""

from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

import psutil

OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# Where the two versions of cgroups keep a memory limit, by controller.
LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


@dataclass(frozen=True)
class Rates:
    """In bfloat16. The first three are tokens a second, times the parameters that each passes through."""

    machine: str
    reading: float
    sampling: float
    training: float
    # Bytes a second through memory, which bound a step of sampling.
    bandwidth: float
    # How many times longer float32 takes.
    float32: float


# SmolLM2-135M, with 106M parameters in its blocks. Capture went through 25 of the 30.
CPU = Rates("two CPU cores", 2950 * 106e6 * 25 / 30, 1100 * 135e6, 560 * 135e6, 15e9, float32=1.5)
# Qwen3.5-27B's shape, with 24.4B in its blocks. Capture went through 54 of the 64. Memory bounds its
# sampling, whose arithmetic is taken to be as fast as capture's. float32 was not measured.
_H100_READING = 103e3 / 7.3 * 24.4e9 * 54 / 64
GPU = Rates("one H100", _H100_READING, _H100_READING, 640 / 0.17 * 25.6e9, 2.4e12, float32=8)


@dataclass(frozen=True)
class Machine:
    device: str
    # In bytes.
    memory: int


MACHINES = {"h100": Machine("cuda", 85_000_000_000), "laptop": Machine("cpu", 16_000_000_000)}
# The machine that `stillface plan --device` stands in for this one. Nothing is computed while it is set.
PLANNED: ContextVar[Machine | None] = ContextVar("planned", default=None)


def rates_for(device: str) -> Rates:
    return GPU if device == "cuda" else CPU


def memory_limit() -> int | None:
    """The tightest limit, in bytes, that a container or `systemd-run` puts on this process."""
    limits = []
    for line in OWN_GROUPS.read_text(encoding="utf-8").splitlines() if OWN_GROUPS.exists() else []:
        _, controller, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents) if controller in LIMIT_FILES else ():
            with suppress(OSError, ValueError):
                limits.append(int((GROUPS / controller / group / LIMIT_FILES[controller]).read_bytes()))
    return min((limit for limit in limits if limit < psutil.virtual_memory().total), default=None)


def memory_of(device: str) -> int:
    """All of it, in bytes. What is free changes while other workers start."""
    if planned := PLANNED.get():
        return planned.memory
    if device == "cpu":
        return memory_limit() or psutil.virtual_memory().total
    import torch

    if device == "mps":
        return torch.mps.recommended_max_memory()
    return sum(
        torch.cuda.get_device_properties(card).total_memory for card in range(torch.cuda.device_count())
    )
