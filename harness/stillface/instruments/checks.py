"""Whether texts can be captured at all, and the measurement behind the gate on batched capture."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from stillface.errors import InputError
from stillface.instruments.basis import Basis
from stillface.models.handles import Model
from stillface.models.stages import prompt_spans, text_spans
from stillface.store import Result, Work, staged
from stillface.study.schema import Study


def check_lengths(
    study: Study,
    model: Model,
    *,
    answered: list[str],
    read: list[str],
    raw: list[str],
    place_of: Callable[[str], str],
) -> None:
    """Name the file and row of the first text that does not fit. Only the tokenizer is loaded."""
    room, skip = study.sampling.max_new_tokens, study.basis.skip_tokens
    search = find_misfit(
        "text lengths", model=model, answered=answered, read=read, raw=raw, room=room, skip=skip
    )
    if misfit := model.store.get(search).facts:
        raise InputError(f"{place_of(misfit['text'])}: {misfit['problem']}")


@staged(version=1)
def find_misfit(
    work: Work, *, model: Model, answered: list[str], read: list[str], raw: list[str], room: int, skip: int
) -> Result:
    """`answered` prompts need `room` for a reply, those only `read` do not; `raw` texts outlast `skip`."""
    chat = model.chat
    uses: list[tuple[list[str], Callable[[str], object], str]] = [
        (answered, lambda text: chat.prompt(text, room=room), f"; sampling.max_new_tokens takes {room}"),
        (read, chat.prompt, ""),
        (raw, lambda text: text_spans(model, [text], skip=skip), ""),
    ]
    for texts, encode, hint in uses:
        for text in texts:
            try:
                encode(text)
            except InputError as error:
                return Result(facts={"text": text, "problem": f"{error}{hint}"})
    return Result()


@staged(version=1)
def check_batching(
    work: Work, *, model: Model, basis: Result, prompts: list[str], texts: list[str], skip: int
) -> Result:
    """Readings from batched capture, less those from one unpadded text at a time."""
    from stillface.models.capture import capture, capture_plainly

    read, layers = Basis(**basis.arrays).read, [basis.facts["layer"]]
    kinds = {"prompt": prompt_spans(model, prompts), "narrative": text_spans(model, texts, skip=skip)}
    tables = []
    with model.open() as network:
        for kind, spans in ((kind, spans) for kind, spans in kinds.items() if spans):
            fast, plain = (
                read(way(network, spans, layers=layers)[:, 0]) for way in (capture, capture_plainly)
            )
            gaps = np.abs(fast - plain)
            tables.append(
                pd.DataFrame({"kind": kind, "largest": gaps.max(axis=1), "mean": gaps.mean(axis=1)})
            )
    return Result(pd.concat(tables))
