"""Peak GPU memory of each model stage of the `paper` study, on random weights at the true shapes.

    python harness/benchmarks/paper_memory.py suppression|express01 OUT.json [--rehearse]

The token caps, layers and training settings are the study's own. There are fewer prompts and training
steps, and one arm stands for the three of its shape. Random weights never end a turn, so every reply reaches
the cap. They write no usable text either, so the corpus and the vocabulary are filled in.
`--rehearse` uses tiny models and caps, to try the script on a CPU.
"""

import json
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import pandas as pd
import torch

from stillface.express01 import archive, films
from stillface.express01.design import Express01
from stillface.express01.readouts import SETS, read_with_fixed_decoder
from stillface.express01.settings import ARMS
from stillface.express01.tables import given_table
from stillface.lab import Lab
from stillface.models.sampling import Request, Sampler
from stillface.store import Observer, Result, Store, staged
from stillface.study.loading import load_study
from stillface.suppression.design import Suppression

# About as many rows as the sampler fits beside the 27B weights, so that one batch is a full one.
PROMPTS = 116
TRAINING_EXAMPLES = 3
FIRST_SAMPLED_TURN = 7
CUT_DOWN = [
    "judge.kind=test",
    "rewriter.kind=offline",
    "prompts.per_cell=2",
    "sampling.base_samples=1",
    "sampling.treated_samples=1",
    "treatment.seeds=1",
    'express01.lens={hub="", prompts=1, facts=[{prompt="I drink", answer="tea"}], two_hop=[]}',
    'express01.band={items=8, pairs=[["tea", "car"]]}',
]
REHEARSAL = ["basis.layer=3", "sampling.max_new_tokens=4", "express01.archive.max_new_tokens=4"]
REHEARSAL += ["express01.capacity.max_new_tokens=4"]


class Meter(Observer):
    def __init__(self, out):
        self.out, self.rows = out, []

    def started(self, stage):
        self.start = time.perf_counter()
        if torch.cuda.is_available():
            torch.cuda.reset_peak_memory_stats()

    def stopped(self, stage):
        row = {
            "stage": stage.name,
            "seconds": round(time.perf_counter() - self.start, 1),
            "allocated_gib": round(torch.cuda.max_memory_allocated() / 2**30, 1),
            "reserved_gib": round(torch.cuda.max_memory_reserved() / 2**30, 1),
            **{
                key: value
                for key, value in self.store.facts(stage).items()
                if key in ("tokens", "batches_halved", "recomputed")
            },
            "largest_batch": max(self.store.facts(stage).get("batch_sizes", [0])),
        }
        print(row, flush=True)
        self.rows.append(row)
        machine = torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu"
        versions = {name: version(name) for name in ("torch", "transformers", "peft")}
        self.out.write_text(
            json.dumps({"device": machine, "versions": versions, "stages": self.rows}, indent=1) + "\n"
        )


@staged(version=1)
def late_turns(work, *, model, arm, script, decoding):
    """At full length. Memory peaks in the last turns, so the earlier replies are filled in."""
    filler = model.chat.reply_ids(" tea" * decoding.max_new_tokens)
    with model.open() as network:
        sampler = Sampler(network, decoding, stop_ids=model.chat.stop_ids, remember=True)

        def answer(rows):
            if rows[0]["turn"] < FIRST_SAMPLED_TURN:
                return [filler] * len(rows)
            return sampler.sample([Request(row["prefix_ids"], 0) for row in rows], work=work)

        table = archive.grow(model.chat, arm, script, answer, room=decoding.max_new_tokens)
    return Result(table, facts={"tokens": int(table["prefix_ids"].map(len).max()) + decoding.max_new_tokens})


def suppression_stages(lab):
    design = Suppression(lab)
    design.prompts = design.prompts.head(PROMPTS)
    longest = design.prompts["prompt"].sort_values(key=lambda texts: texts.str.len())[-TRAINING_EXAMPLES:]
    cap = lab.study.sampling.max_new_tokens
    reply = [" tea" * (cap * part // TRAINING_EXAMPLES) for part in range(1, TRAINING_EXAMPLES + 1)]
    corpus = pd.DataFrame({"prompt": longest, "rewrite": reply, "complete": True, "usable": True})
    design.corpus = given_table("corpus", table=corpus)
    yield from (design.hook_check, design.suffix_check, design.base_readings, design.batching_check)
    yield from (
        design.switch_check,
        design.treated_readings,
        design.direction_stability,
        design.severity_readings,
    )
    yield from (design.instructed_readings, design.treated_replies, design.base_replies)


def express01_stages(lab):
    design = Express01(lab)
    arm, model = "official", design.official
    design.archives[arm] = late_turns(
        "official archive",
        model=model,
        arm=arm,
        script=design.stimuli.script,
        decoding=design.settings.archive,
    )
    words = [
        {"vocabulary": topic, "set": name, "ids": list(range(start, start + 4)), "weight": 1.0}
        for place, name in enumerate(SETS)
        for topic in ("library", "walk")
        for start in range(256 * place, 256 * (place + 1), 4)
    ]
    vocabulary = given_table("vocabulary", table=pd.DataFrame(words))
    yield from (
        design.hook_checks[arm],
        design.suffix_checks[arm],
        design.lens_checks[arm],
        design.bands[arm],
    )
    yield from (
        design.capacities[arm],
        design.films.needs[0],
        design.ribbons.needs[0],
        design.transfer.needs[0],
    )
    yield films.find_furniture(
        "find furniture",
        model=model,
        lens=design.lens,
        texts=design.stimuli.lens_corpus,
        layers=design.layers["common"],
    )
    yield from (
        design.archives[arm],
        design.capture_check,
        design.words_of(arm, design.states[arm], vocabulary),
    )
    yield read_with_fixed_decoder(
        "fixed decoder", model=model, captured=[design.states[arm]], lens=design.lens, vocabulary=vocabulary
    )


def main(experiment, out, rehearse=False):
    large, small = ("qwen3_5", "qwen3") if rehearse else ("qwen3.5-27b", "qwen3-14b")
    models = [f"model.id=random:{large}", *(f"express01.arms.{arm}.id=random:{small}" for arm in ARMS)]
    study = load_study("paper", overrides=[*CUT_DOWN, *models, *(REHEARSAL if rehearse else [])])
    meter = Meter(Path(out))
    with tempfile.TemporaryDirectory() as folder:
        meter.store = Store(folder, observer=meter)
        for stage in {"suppression": suppression_stages, "express01": express01_stages}[experiment](
            Lab(study, meter.store)
        ):
            meter.store.ensure([stage])
            if stage.name.endswith("check") or "_check_" in stage.name:
                print(meter.store.get(stage).table.max(numeric_only=True).to_dict(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
