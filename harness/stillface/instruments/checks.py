"""The measurement behind the gate on batched capture."""

import numpy as np
import pandas as pd

from stillface.instruments.basis import Basis
from stillface.models.handles import Model
from stillface.models.stages import prompt_spans, text_spans
from stillface.store import Result, Work, staged


@staged(version=1)
def check_batching(
    work: Work, *, model: Model, basis: Result, prompts: list[str], texts: list[str], skip: int
) -> Result:
    """Readings from batched capture, less those from one unpadded text at a time with stock attention."""
    from stillface.models.capture import capture, capture_plainly

    read, layers = Basis(**basis.arrays).read, [basis.facts["layer"]]
    kinds = {"prompt": prompt_spans(model, prompts), "narrative": text_spans(model, texts, skip=skip)}
    tables = []
    with model.open() as network:
        for kind, spans in kinds.items():
            fast, plain = (
                read(way(network, spans, layers=layers)[:, 0]) for way in (capture, capture_plainly)
            )
            gaps = np.abs(fast - plain)
            tables.append(
                pd.DataFrame({"kind": kind, "largest": gaps.max(axis=1), "mean": gaps.mean(axis=1)})
            )
    return Result(pd.concat(tables))
