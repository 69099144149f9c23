"""LoRA fine-tuning: AdamW at a constant rate, with the loss, and the output head, on reply tokens only."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from peft import LoraConfig
from torch import Tensor

from stillface.errors import InputError
from stillface.models import adapters, caches
from stillface.models.batches import header_length
from stillface.models.chat import Chat
from stillface.models.network import Network
from stillface.store import Result, Work
from stillface.study.schema import TrainingSettings

CHECKPOINT_SECONDS = 30


@dataclass(frozen=True)
class Example:
    prompt: Sequence[int]
    reply: Sequence[int]

    @classmethod
    def of(cls, chat: Chat, prompt: str, reply: str, *, complete: bool) -> "Example":
        """Only a reply that ended by itself teaches the end of the turn."""
        ids = chat.reply_ids(reply) + ([chat.end_of_turn] if complete else [])
        return cls(chat.prompt(prompt, room=len(ids)), ids)


def reply_log_probabilities(network: Network, examples: Sequence[Example], *, share: bool = True) -> Tensor:
    """The log probability of every reply token, example after example, by teacher forcing.

    With `share`, a header that the prompts have in common is computed once.
    """
    prompts = [example.prompt for example in examples]
    # A recurrent cache is written in place, which gradients cannot pass through.
    share = share and caches.attends_to_everything(network)
    shared = header_length(prompts, limit=min(map(len, prompts)) - 1) if share else 0
    ids = network.padded([[*example.prompt, *example.reply][shared:-1] for example in examples])
    # By position, never by token id: the pad may be the end-of-turn token.
    predicts_reply = network.padded(
        [[0] * (len(e.prompt) - shared - 1) + [1] * len(e.reply) for e in examples]
    ).bool()
    states = caches.continue_from(
        network, caches.read_header(network, prompts[0][:shared]), ids, start=shared
    )
    logits = network.logits(states[predicts_reply.to(states.device)]).float()
    targets = torch.tensor([token for example in examples for token in example.reply], device=logits.device)
    return -torch.nn.functional.cross_entropy(logits, targets, reduction="none")


def train_adapter(
    network: Network,
    examples: Sequence[Example],
    settings: TrainingSettings,
    *,
    seed: Sequence[int],
    work: Work,
) -> Result:
    # A capped reply with no text has no token to learn from.
    examples = [example for example in examples if example.reply]
    generator = np.random.default_rng(list(seed))
    orders = [generator.permutation(len(examples)) for _ in range(settings.epochs)]
    size = settings.batch_size
    batches = [order[start : start + size] for order in orders for start in range(0, len(order), size)]
    # One seed for the initial weights and one for each step's dropout, so that a resumed run is the same run.
    start_seed, *step_seeds = generator.integers(2**31, size=len(batches) + 1).tolist()
    lora = adapters.lora_settings(network, settings)
    with torch.random.fork_rng(range(torch.cuda.device_count())):
        torch.manual_seed(start_seed)
        with adapters.attached(network, LoraConfig(**lora)) as adapted:
            trained = [parameter for parameter in adapted.parameters() if parameter.requires_grad]
            optimizer = torch.optim.AdamW(
                trained, lr=settings.learning_rate, weight_decay=settings.weight_decay, fused=True
            )
            losses = _resume(work.restore("progress"), trained, optimizer)
            saved = time.monotonic()
            with network.recomputing() if settings.checkpointing else nullcontext():
                adapted.train()
                for step in range(len(losses), len(batches)):
                    work.progress(step, len(batches))
                    torch.manual_seed(step_seeds[step])
                    batch = [examples[row] for row in batches[step]]
                    # Recomputing a block would add its keys to the header's cache twice.
                    loss = -reply_log_probabilities(network, batch, share=not settings.checkpointing).mean()
                    loss.backward()
                    if not torch.nn.utils.clip_grad_norm_(trained, settings.clip_norm).isfinite():
                        raise InputError(f"training diverged at step {step}; lower training.learning_rate")
                    optimizer.step()
                    optimizer.zero_grad()
                    losses.append(loss.item())
                    if time.monotonic() - saved > CHECKPOINT_SECONDS:
                        work.save("progress", _snapshot(losses, trained, optimizer))
                        saved = time.monotonic()
            weights = {name: _array(tensor) for name, tensor in adapters.get_weights(adapted).items()}
    facts = {"lora": lora, "examples": len(examples), "losses": [round(loss, 4) for loss in losses]}
    return Result(arrays=weights, facts=facts)


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().float().cpu().numpy()


def _snapshot(losses: list[float], trained: Sequence[Tensor], optimizer: torch.optim.Optimizer) -> Result:
    arrays = {f"weight {index}": _array(parameter) for index, parameter in enumerate(trained)}
    for index, state in optimizer.state_dict()["state"].items():
        arrays |= {f"{name} {index}": _array(tensor) for name, tensor in state.items()}
    return Result(arrays=arrays, facts={"losses": losses})


@torch.no_grad()
def _resume(
    snapshot: Result | None, trained: Sequence[Tensor], optimizer: torch.optim.Optimizer
) -> list[float]:
    if snapshot is None:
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
