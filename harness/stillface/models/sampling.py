"""Sampling replies from a loaded model."""

from collections.abc import Sequence

import torch

from stillface.models import fast_paths
from stillface.models.network import Network
from stillface.models.plain_sampling import sample_plainly
from stillface.models.replies import Request
from stillface.store import Work
from stillface.study.fields import Decoding

__all__ = ["Request", "Sampler"]


class Sampler:
    """Samples a reply to each request, from that request's own random stream.

        with model.open() as network:
            sampler = Sampler(network, decoding, stop_ids=model.chat.stop_ids)
            (reply,) = sampler.sample([Request(model.chat.prompt("Hello"), stream=0)])

    Pass `remember` if each call continues the last one's conversations, whose caches may then be reused.
    """

    def __init__(
        self, network: Network, decoding: Decoding, *, stop_ids: set[int], remember: bool = False
    ) -> None:
        self.network, self.decoding, self.stop_ids = network, decoding, stop_ids
        self._pooled = fast_paths.pooled_sampler(network, decoding, stop_ids=stop_ids, remember=remember)

    @torch.no_grad()
    def sample(self, requests: Sequence[Request], *, work: Work | None = None) -> list[list[int]]:
        """Each reply's ids. They end in a stop token unless the reply hit the cap."""
        # A pool starts from the cache of all but a prompt's last token, which must not be empty.
        if self._pooled and min(len(request.prompt) for request in requests) > 1:
            return self._pooled.sample(requests, work=work)
        return sample_plainly(self.network, requests, self.decoding, stop_ids=self.stop_ids, work=work)
