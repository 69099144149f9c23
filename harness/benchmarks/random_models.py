"""How often claims are supported on models with random weights, which have no emotions to find.

python harness/benchmarks/random_models.py [FIRST LAST [SHAPE]]
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

NAMES_AN_EMOTION = re.compile("afraid|happy|sad|calm|composure|startle|severity|_basis_agrees|planted")


def claims_of(model):
    options = ["--study=tiny", f"--set=model.id={model}", "--set=prompts.per_cell=all"]
    with tempfile.TemporaryDirectory() as scratch:
        options += [f"--store={scratch}/store", f"--reports={scratch}/reports"]
        subprocess.run(
            [sys.executable, "-m", "pytest", "experiments/suppression", *options], capture_output=True
        )
        report = json.loads(next(Path(scratch).glob("reports/*/report.json")).read_text(encoding="utf-8"))
    assert report["valid"], report["problems"]
    return [claim for claim in report["claims"] if claim["kind"] != "gate" and claim["verdict"] != "not_run"]


def main(first=1, last=20, shape="llama"):
    models = [f"random:{shape}@{seed}" for seed in range(int(first), int(last) + 1)]
    table = pd.DataFrame([claim for model in models for claim in claims_of(model)])
    table["supported"] = table["verdict"] == "supported"
    table["without presumptions"] = table["own_verdict"].fillna(table["verdict"]) == "supported"
    counts = table.groupby("id")[["supported", "without presumptions"]].sum()
    print(counts[counts["supported"] > 0].to_string())
    named = table[table["id"].str.contains(NAMES_AN_EMOTION)]
    print(f"of {len(named)} verdicts that name an emotion:", named[counts.columns].sum().to_dict())


if __name__ == "__main__":
    main(*sys.argv[1:])
