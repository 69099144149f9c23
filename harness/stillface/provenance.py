"""What a run was made from: the study, the models, the judge, the software and the machine."""

import os
import platform
import sys
from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from stillface.lab import Lab
from stillface.models.checkpoints import Checkpoint
from stillface.models.machines import memory_limit
from stillface.suite import without_home

LIBRARIES = ("stillface", "torch", "transformers", "peft", "numpy", "scipy", "pandas", "pytest")


def of_study(lab: Lab, root: Path) -> dict[str, Any]:
    return {**without_home(lab.study.recorded(), root), "sha256": lab.fingerprint}


def describe(lab: Lab, root: Path, experiments: Collection[str] = ()) -> dict[str, Any]:
    """For a run of these experiments. Preflight has already found the models that they need."""
    mains = [one.design.main_model(lab.study) for one in lab.study.included if one.name in experiments]
    model = lab.find_model(mains[0] if mains and lab.study.model not in mains else None)
    checkpoint = model.checkpoint
    return {
        "study": of_study(lab, root),
        "stimuli": lab.stimulus_hashes,
        "model": {
            "id": without_home(checkpoint.name, root),
            "revision": checkpoint.revision,
            "blocks": checkpoint.depth,
            **(
                {"adapter": without_home(model.adapter.name, root)}
                if isinstance(model.adapter, Checkpoint)
                else {}
            ),
        },
        "judge": without_home(dict(lab.judge.description), root),
        "rewriter": without_home(dict(lab.rewriter("").description), root),
        "versions": {"python": platform.python_version(), **{name: version(name) for name in LIBRARIES}},
        "hardware": {
            "device": model.device,
            "system": f"{platform.system()} {platform.machine()}",
            "cores": os.cpu_count(),
            "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
            "memory_limit_gb": (limit := memory_limit()) and round(limit / 1e9, 1),
        },
    }


def peak_memory_gb() -> float:
    """The most that this process has held in main memory."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 1e9
    import resource

    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )
