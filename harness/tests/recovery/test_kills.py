"""A short chain of kills through the real pipeline. `kills.py` runs the whole one."""

import json
import os
import subprocess
import sys
from pathlib import Path

KINDS = ["rewrite_replies", "fine_tune", "sample_replies"]
# The sweep's setting: this many calls can be in flight.
CONCURRENCY = 2


def test_a_run_killed_in_each_long_stage_ends_with_the_numbers_of_an_unbroken_one(tmp_path):
    options = ["-k", "emotionality_falls", "--set=treatment.seeds=1", "--set=model.id=random:llama"]
    done = subprocess.run(
        [sys.executable, "-m", "recovery.kills", str(tmp_path / "suite"), ",".join(KINDS), *options],
        cwd=Path(__file__).parents[1],
        env={**os.environ, "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        check=True,
        timeout=600,
    )
    found = json.loads(done.stdout)
    assert (found["valid"], found["differences"], found["leftovers"]) == (True, [], [])
    kills = {kill["at"]: kill for kill in found["kills"]}
    assert len(kills) == 2 * len(KINDS)
    for kind in KINDS:
        killed, interrupted = kills[f"{kind} SIGKILL"], kills[f"{kind} SIGINT"]
        assert (killed["exit"], killed["report"]) == (-9, None)
        assert (interrupted["exit"], interrupted["report"]) == (2, {"valid": False, "complete": False})
        assert interrupted["calls_lost"] == 0
    assert found["calls"]["repeated"] == kills["rewrite_replies SIGKILL"]["calls_lost"] <= CONCURRENCY
