"""A request for one reply, as every sampler takes it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stillface.store import digest
from stillface.study.fields import Decoding


@dataclass(frozen=True)
class Request:
    """A prompt's token ids, for which one reply is to be sampled."""

    prompt: Sequence[int]
    # Names the reply's own random stream, so that it does not depend on the rest of its batch.
    stream: object
    # A cap for this reply alone, below the study's.
    cap: int | None = None

    def cap_under(self, decoding: Decoding) -> int:
        """The most tokens that the reply may have."""
        return min(self.cap or decoding.max_new_tokens, decoding.max_new_tokens)

    def seed(self) -> int:
        """For a GPU's generator, which takes 63 bits."""
        return int(digest(self.stream), 16) % 2**63

    def generator(self) -> np.random.Generator:
        """The reply's random numbers, for drawing on the host."""
        return np.random.default_rng(int(digest(self.stream), 16))
