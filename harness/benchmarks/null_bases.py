"""Seconds for both nulls at the size of the paper's study, on Gaussian states.

python harness/benchmarks/null_bases.py [WIDTH [CANDIDATE_LAYERS [PROMPTS]]]
"""

import sys
import time
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from stillface.comparison.design import DRAWS
from stillface.comparison.null_stages import read_random, read_shuffled, shuffle_labels
from stillface.store import Result
from stillface.store.stages import StageKind


def timed(stage: StageKind, **inputs: Any) -> Result:
    start = time.perf_counter()
    result = stage.function(SimpleNamespace(track=iter), **inputs)
    print(f"{stage.name:<16}{time.perf_counter() - start:5.1f} s")
    return result


def main(width: int = 5120, layers: int = 23, prompts: int = 240) -> None:
    generator = np.random.default_rng(0)

    def captured(texts: int) -> Result:
        states = generator.standard_normal((texts, layers, width), np.float32)
        return Result(arrays={"states": states}, facts={"layers": list(range(layers))})

    emotions = [f"emotion {n}" for n in range(171)]
    narratives = pd.DataFrame({"emotion": [*emotions * 6, *["neutral"] * 24], "split": "train"})
    recipe = {"captured": captured(len(narratives)), "narratives": narratives, "variance": 0.5}
    conditions = {
        "base": captured(prompts),
        "treated": [captured(prompts), captured(prompts)],
        "others": {"instructed": captured(prompts), "neutral": captured(prompts)},
        "categories": ["good_news"] * prompts,
    }
    basis = Result(facts={"layer": 0, "emotions": emotions})
    timed(read_random, basis=basis, **recipe, conditions=conditions, draws=DRAWS, seed=0)
    timed(read_shuffled, basis=basis, **recipe, conditions=conditions, draws=DRAWS, seed=0)
    timed(shuffle_labels, **recipe, draws=DRAWS, seed=0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
