"""Which rows go through the model together, and running those batches so that a kill loses only one.

Low-precision rounding depends on a batch's shape, so the plan is stored and a resumed run follows it.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from stillface.models.memory import release_gpu
from stillface.models.network import Network
from stillface.store import Result, Work

Plan = list[list[int]]
Arrays = dict[str, np.ndarray]

# Tokens in one pass: on a CPU, enough for the matrix kernels while activations stay in cache.
TOKENS_PER_PASS = {"cpu": 1024, "mps": 4096, "cuda": 8192}
# A batch that is half full takes no row of which more than this share would be padding.
PADDING = 0.02
# A shorter shared header saves less than handling it costs.
MIN_HEADER = 8
# MPS raises a plain RuntimeError.
MPS_FULL = "MPS backend out of memory"


def is_out_of_memory(error: RuntimeError) -> bool:
    """Whether a GPU ran out of memory, so that a smaller batch may succeed."""
    return isinstance(error, torch.OutOfMemoryError) or MPS_FULL in str(error)


def free_on_gpu(network: Network) -> int | None:
    """Free bytes on the first of the model's GPUs. None if it is not on a GPU."""
    if network.device.type != "cuda":
        return None
    release_gpu()
    return torch.cuda.mem_get_info(network.device)[0]


def budget_on_gpu(network: Network) -> int:
    """Bytes for activations: half of what the weights leave.

    Free memory is not used for this, since it varies, and a rerun must choose the same batches.
    """
    return (torch.cuda.get_device_properties(network.device).total_memory - network.weight_bytes) // 2


def by_length(lengths: Sequence[int], network: Network) -> Plan:
    """Batches of similar length, so that little is padding. The longest is first, to fail early."""
    plan: Plan = []
    most = TOKENS_PER_PASS[network.device.type]
    for row in np.argsort(np.negative(lengths), kind="stable").tolist():
        width, rows = (lengths[plan[-1][0]], len(plan[-1])) if plan else (most + 1, 0)
        wasteful = width * rows >= most / 2 and lengths[row] < (1 - PADDING) * width
        if width * (rows + 1) <= most and not wasteful:
            plan[-1].append(row)
        else:
            plan.append([row])
    return plan


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    """The length of the two sequences' common prefix."""
    differences = (
        place for place, (one, other) in enumerate(zip(first, second, strict=False)) if one != other
    )
    return next(differences, min(len(first), len(second)))


def header_length(sequences: Sequence[Sequence[int]], *, limit: int) -> int:
    """The length of the prefix that all the sequences share, up to `limit`. 0 if it is too short to help."""
    shared = min(limit, common_length(min(map(tuple, sequences)), max(map(tuple, sequences))))
    return shared if shared >= MIN_HEADER and len(sequences) > 1 else 0


def run_batches(plan: Plan, compute: Callable[[list[int]], Arrays], work: Work | None) -> Arrays:
    """`compute(rows)` for each batch, joined along the first axis in the plan's order.

    A batch that runs out of GPU memory is halved, and the stage's facts say so.
    """

    def attempt(rows: list[int]) -> Result:
        try:
            return Result(arrays=compute(rows), facts={"sizes": [len(rows)]})
        except RuntimeError as error:
            if len(rows) == 1 or not is_out_of_memory(error):
                raise
        release_gpu()
        return joined([attempt(rows[: len(rows) // 2]), attempt(rows[len(rows) // 2 :])])

    def joined(pieces: list[Result]) -> Result:
        if len(pieces) == 1:
            return pieces[0]
        return Result(
            arrays={
                name: np.concatenate([piece.arrays[name] for piece in pieces]) for name in pieces[0].arrays
            },
            facts={"sizes": [size for piece in pieces for size in piece.facts["sizes"]]},
        )

    if work is None:
        return joined([attempt(rows) for rows in plan]).arrays
    series = work.series()
    plan = work.once(f"{series}-plan", lambda: Result(facts={"plan": plan})).facts["plan"]
    pieces = []
    for index, rows in enumerate(plan):
        with work.part(index, len(plan)):
            pieces.append(work.once(f"{series}-{index}", lambda rows=rows: attempt(rows)))  # type: ignore[misc]
    result = joined(pieces)
    work.facts.setdefault("batch_sizes", []).extend(result.facts["sizes"])
    if halved := len(result.facts["sizes"]) - len(plan):
        work.facts["batches_halved"] = work.facts.get("batches_halved", 0) + halved
    return result.arrays
