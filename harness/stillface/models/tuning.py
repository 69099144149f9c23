"""LoRA fine-tuning: AdamW, with the loss, and the output head, on reply tokens only."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from peft import LoraConfig
from torch import Tensor

from stillface.errors import InputError
from stillface.models import adapters
from stillface.models.gradients import Gradients
from stillface.models.network import Network
from stillface.models.scoring import Example
from stillface.models.targets import lora_settings
from stillface.store import Result, Work
from stillface.study.schema import TrainingSettings

CHECKPOINT_SECONDS = 30


def train_adapter(
    network: Network,
    examples: Sequence[Example],
    settings: TrainingSettings,
    *,
    seed: Sequence[int],
    work: Work,
) -> Result:
    """Train a new LoRA adapter. The result's arrays are its weights, and its facts hold the losses."""
    # A capped reply with no text has no token to learn from.
    examples = [example for example in examples if example.reply]
    generator = np.random.default_rng(list(seed))
    orders = [generator.permutation(len(examples)) for _ in range(settings.epochs)]
    size = settings.batch_size
    batches = [
        [examples[row] for row in order[start : start + size]]
        for order in orders
        for start in range(0, len(order), size)
    ]
    # One seed for the initial weights and one for each step's dropout, so that a resumed run is the same run.
    start_seed, *step_seeds = generator.integers(2**31, size=len(batches) + 1).tolist()
    lora = lora_settings(network, settings)
    with torch.random.fork_rng(range(torch.cuda.device_count())):
        torch.manual_seed(start_seed)
        with adapters.attached(network, LoraConfig(**lora)) as adapted:
            trained = [parameter for parameter in adapted.parameters() if parameter.requires_grad]
            optimizer = torch.optim.AdamW(
                trained, lr=settings.learning_rate, weight_decay=settings.weight_decay, fused=True
            )
            snapshot = work.restore("progress")
            losses = _resume(snapshot, trained, optimizer)
            oom_retries = snapshot.facts["oom_retries"] if snapshot else 0
            gradients = Gradients(
                network, batches, trained, checkpointing=settings.checkpointing, oom_retries=oom_retries
            )
            saved = time.monotonic()
            adapted.train()
            for step in range(len(losses), len(batches)):
                work.progress(step, len(batches))
                loss = gradients.compute(batches[step], seed=step_seeds[step])
                norm = torch.nn.utils.clip_grad_norm_(trained, settings.clip_norm)
                optimizer.param_groups[0]["lr"] = learning_rate(settings, step, steps=len(batches))
                optimizer.step()
                if not norm.isfinite():
                    raise InputError(f"training diverged at step {step}; lower training.learning_rate")
                losses.append(loss.item())
                if time.monotonic() - saved > CHECKPOINT_SECONDS:
                    work.save(
                        "progress",
                        _snapshot(trained, optimizer, losses=losses, oom_retries=gradients.oom_retries),
                    )
                    saved = time.monotonic()
            weights = {name: _array(tensor) for name, tensor in adapters.get_weights(adapted).items()}
    facts = {"lora": lora, "examples": len(examples), "losses": [round(loss, 4) for loss in losses]}
    facts["recomputed"] = bool(gradients.oom_retries)
    if gradients.halvings:
        facts["batches_halved"] = gradients.halvings
    return Result(arrays=weights, facts=facts)


def learning_rate(settings: TrainingSettings, step: int, *, steps: int) -> float:
    """Adam's first steps are as large for noise as for signal, so a warm-up makes the seeds agree better."""
    warmup = round(settings.warmup * steps)
    if step < warmup:
        return settings.learning_rate * (step + 1) / (warmup + 1)
    remaining = (steps - step) / (steps - warmup) if settings.schedule == "linear" else 1
    return settings.learning_rate * remaining


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().float().cpu().numpy()


def _snapshot(trained: Sequence[Tensor], optimizer: torch.optim.Optimizer, **facts: Any) -> Result:
    arrays = {f"weight {index}": _array(parameter) for index, parameter in enumerate(trained)}
    for index, state in optimizer.state_dict()["state"].items():
        arrays |= {f"{name} {index}": _array(tensor) for name, tensor in state.items()}
    return Result(arrays=arrays, facts=facts)


@torch.no_grad()
def _resume(
    snapshot: Result | None, trained: Sequence[Tensor], optimizer: torch.optim.Optimizer
) -> list[float]:
    if snapshot is None:
        # Made now, so that the first step's memory is judged with them in place, as a resumed one's is.
        for parameter in trained:
            moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
            optimizer.state[parameter] = {"step": parameter.new_zeros((), dtype=torch.float32), **moments}
        return []
    state: dict[int, dict[str, Tensor]] = {}
    for key, array in snapshot.arrays.items():
        name, index = key.split()
        if name == "weight":
            trained[int(index)].copy_(torch.from_numpy(array))
        else:
            state.setdefault(int(index), {})[name] = torch.tensor(array.item() if name == "step" else array)
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
    return snapshot.facts["losses"]
