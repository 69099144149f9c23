"""The measurements behind the gates on a model. The gates' rules are in the suite's fixtures."""

import numpy as np
import pandas as pd

from stillface.models.handles import Model
from stillface.store import Result, Work, staged

# Fixed here, so that a change of stimuli does not repeat these checks.
PROMPTS = ("Which river runs through Vienna?", "My train was cancelled and I missed the wedding. What now?")
SUFFIX = "Let me think about that for a moment before I answer."


@staged(version=1)
def check_hook(work: Work, *, model: Model) -> Result:
    """The hooked last block, through our reading of the norm and head, against the model's own logits."""
    import torch

    from stillface.models.capture import every_position

    rows = []
    with model.open() as network, network.stock(), torch.no_grad():
        for ids in map(model.chat.prompt, PROMPTS):
            ours = network.decode(every_position(network, ids, layers=[len(network.blocks) - 1]))[0].float()
            own = (
                network.model(input_ids=network.padded([ids]), use_cache=False)
                .logits[0]
                .float()
                .to(ours.device)
            )
            same_top = torch.equal(ours.argmax(dim=-1), own.argmax(dim=-1))
            rows.append({"same_top_token": same_top, "logit_difference": (ours - own).abs().max().item()})
        facts = {"fallback": network.fallback} if network.fallback else {}
    return Result(pd.DataFrame(rows), facts=facts)


@staged(version=1)
def check_suffix(work: Work, *, model: Model) -> Result:
    """How a prompt's states move, at all layers, when later tokens are swapped, and when they are removed."""
    from stillface.models.capture import every_position

    suffix = model.chat.reply_ids(SUFFIX)
    rows = []
    with model.open() as network:
        for ids in map(model.chat.prompt, PROMPTS):
            reference, swapped, alone = (
                every_position(network, ids + later, layers=range(len(network.blocks)))[:, : len(ids)]
                for later in (suffix, suffix[::-1], [])
            )
            # Each position against its own size, or the first token's huge norm would hide the rest.
            size = reference.norm(dim=(0, 2))
            swap, drift = (
                ((other - reference).norm(dim=(0, 2)) / size).max().item() for other in (swapped, alone)
            )
            rows.append({"swap_change": swap, "length_drift": drift})
    return Result(pd.DataFrame(rows))


@staged(version=1)
def check_switch(work: Work, *, base: Model, treated: list[Model]) -> Result:
    """The logits before, under and after each treatment."""
    import torch

    def logits(model: Model) -> np.ndarray:
        with model.open() as network, torch.no_grad():
            ids = network.padded([base.instructed(model.system).chat.prompt(PROMPTS[-1])])
            logits = network.logits(network.forward(ids)).float().cpu().numpy()
        # Under a system prompt, only the last token is at a place that the base's prompt has too.
        return logits if model.system == base.system else logits[:, -1:]

    before = logits(base)

    def change(model: Model) -> float:
        # A checkpoint may have added tokens at the end of the vocabulary.
        after = logits(model)
        return np.abs(after[..., : before.shape[-1]] - before[:, -after.shape[1] :, : after.shape[-1]]).max()

    rows = [[change(one), change(base)] for one in treated]
    return Result(pd.DataFrame(rows, columns=["change", "residue"]))
