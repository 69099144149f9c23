"""The check at loading: our capture, sampling and scoring against the model's own forward pass.

That finds a family that we cannot run, and a fast path that a new library or an unusual config has broken.
"""

import torch

from stillface.errors import InputError, first_line
from stillface.models.batches import is_out_of_memory
from stillface.models.capture import Span, capture, capture_plainly
from stillface.models.network import Network
from stillface.models.sampling import Request, Sampler
from stillface.models.scoring import Example, reply_log_probabilities
from stillface.study.fields import Decoding

# Low ids, which every vocabulary has. The rows share a header and differ in length, as prompts do.
ROWS = [[*range(100, 110), *range(start, start + length)] for start, length in ((120, 2), (130, 5))]
GREEDY = Decoding(temperature=0, top_p=1, top_k=0, max_new_tokens=2)
# A wrong path is off by about the size of the values. Rounding in bfloat16 reaches 0.09 in 64 random blocks.
TOLERANCE = {torch.float32: 0.02, torch.bfloat16: 0.3}


def settle(network: Network, name: str) -> None:
    """Check a model that has just loaded. Turn off faulty fast paths, or refuse it if the plain ones fail."""
    fault = _fault_in(network)
    if fault and network.fast:
        network.fall_back(fault)
        fault = _fault_in(network)
    if fault:
        raise InputError(f"{name} ({network.config.model_type}) is not supported: {fault}")


@torch.no_grad()
def _fault_in(network: Network) -> str | None:
    try:
        errors = _errors(network)
    except Exception as error:
        if isinstance(error, RuntimeError) and is_out_of_memory(error):
            raise
        return f"{type(error).__name__}: {first_line(error)}"
    wrong = [name for name, error in errors.items() if error > TOLERANCE[network.dtype]]
    return f"our {wrong[0]} differ from the model's own by {errors[wrong[0]]:.0%}" if wrong else None


def _errors(network: Network) -> dict[str, float]:
    last, spans = [len(network.blocks) - 1], [Span(row) for row in ROWS]
    states = [torch.from_numpy(way(network, spans, layers=last)) for way in (capture, capture_plainly)]
    replies = Sampler(network, GREEDY, stop_ids={-1}).sample([Request(row, 0) for row in ROWS])
    scores = reply_log_probabilities(network, list(map(Example, ROWS, replies))).cpu()
    with network.stock():
        wholes = [network.padded([row + reply[:-1]]) for row, reply in zip(ROWS, replies, strict=True)]
        passes = [network.model(input_ids=ids, use_cache=False).logits[0] for ids in wholes]
    own = torch.cat([logits[-GREEDY.max_new_tokens :] for logits in passes]).float().cpu().log_softmax(dim=1)
    drawn = own.gather(1, torch.tensor(replies).view(-1, 1))[:, 0]
    spread = (own.amax(dim=1) - own.median(dim=1).values).mean()
    return {
        "states": ((states[0] - states[1]).norm() / states[1].norm()).item(),
        "greedy replies": ((own.amax(dim=1) - drawn).max() / spread).item(),
        "log probabilities": ((scores - drawn).abs().max() / spread).item(),
    }
