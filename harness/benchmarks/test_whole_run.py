"""One cold `pytest experiments/ -m prereg` on a GPU, from start-up to the written report.

    pytest harness/benchmarks/test_whole_run.py -s

The first run on a machine also compiles kernels, so run it twice.
"""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch

from stillface.lab import Lab
from stillface.models import loading
from stillface.planning.designs import lay_out, stages_of
from stillface.planning.plans import Plan
from stillface.store import Store
from stillface.study.loading import load_study

ROOT = Path(__file__).parents[2]
# The paper's claims and their controls. The last file's need the sham's replies and two more fine-tunes.
CLAIMS = ["experiments/suppression", "--ignore=experiments/suppression/test_8_flattening.py"]
# Random weights write no usable text, so the corpus is made from the bundled replies.
SETTINGS = [f"stimuli.replies={ROOT / 'fixtures/stimuli/replies.csv'}", "judge.kind=test"]
LARGE = ["model.id=random:llama-3.1-8b"]
SMALL = ["model.id=random:llama", "sampling.max_new_tokens=8", "prompts.per_cell=1"]


@contextmanager
def gpu_utilisation():
    """Gives a list that, after the block, holds the percentage of each 100 ms in which a kernel ran."""
    query = ["nvidia-smi", "--id=0", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    readings = []
    if not torch.cuda.is_available():
        yield readings
        return
    with subprocess.Popen([*query, "--loop-ms=100"], stdout=subprocess.PIPE) as watcher:
        try:
            yield readings
        finally:
            watcher.terminate()
        readings += map(int, watcher.stdout.read().split())


@pytest.mark.parametrize("cap", [32, 512])
def test_whole_run(race, rehearsing, tmp_path, cap):
    """Random weights never end a turn, so every reply runs to the cap."""
    if not (rehearsing or torch.cuda.is_available()):
        pytest.skip("it needs a GPU, or --rehearse")
    settings = [*SETTINGS, *(SMALL if rehearsing else [*LARGE, f"sampling.max_new_tokens={cap}"])]
    loading.evict()  # An earlier benchmark's weights would take the run's memory.
    options = ["--study=own", f"--store={tmp_path / 'store'}", f"--reports={tmp_path / 'reports'}"]
    options += [f"--set={setting}" for setting in settings]
    command = [sys.executable, "-m", "pytest", "-q", "-m", "prereg", *CLAIMS, *options]
    with gpu_utilisation() as readings:
        run = race.ours(
            f"Llama-3.1-8B: a whole run of `own`, with replies of {cap} tokens",
            lambda: subprocess.run(command, cwd=ROOT, capture_output=True, text=True),
            warm_up=int,
        )
    reports = list(tmp_path.glob("reports/*/report.json"))
    assert reports, run.stdout + run.stderr
    report = json.loads(reports[0].read_text(encoding="utf-8"))
    assert report["valid"], run.stdout
    seconds = {stage["name"]: stage["seconds"] for stage in report["stages"] if stage["seconds"]}
    lab = Lab(load_study("own", overrides=settings), Store(tmp_path / "empty"))
    steps = Plan(lab, stages_of(lay_out(lab, ["suppression"]))).steps
    planned = {step.stage.name: step.load.seconds for step in steps if step.stage.name in seconds}
    race.notes = {
        "gpu_idle_share": round(1 - np.mean(readings) / 100, 3) if readings else None,
        "planned_seconds": round(sum(planned.values()), 1),
        "seconds_outside_stages": round(race.each - sum(seconds.values()), 1),
        "peak_host_gb": report["peak_memory_gb"],
        "stages": {
            name: f"{taken:.1f} s, planned {planned.get(name, 0):.1f}"
            for name, taken in seconds.items()
            if taken >= 0.3
        },
    }
    race.alone()
