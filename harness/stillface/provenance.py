"""What a run was made from: the study, the models, the judge, the software and the machine."""

import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from stillface.express01.behaviour import Behaviour
from stillface.lab import Lab
from stillface.models.checkpoints import Checkpoint
from stillface.models.handles import Model
from stillface.planning.machines import memory_limit
from stillface.seal.contents import promised
from stillface.seal.status import preregistration
from stillface.suite import without_home

LIBRARIES = ("stillface", "torch", "transformers", "peft", "numpy", "scipy", "pandas", "pytest")


def of_study(lab: Lab, root: Path) -> dict[str, Any]:
    return {**without_home(lab.study.model_dump(mode="json"), root), "sha256": lab.fingerprint}


def describe(lab: Lab, root: Path) -> dict[str, Any]:
    """A ledger's `about`. It is asked for after preflight, which finds the models that the run needs."""
    model = _model_in_use(lab)
    checkpoint = model.checkpoint
    return {
        "prereg": preregistration(lab, root),
        "promised": promised(root),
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
        "rewriter": without_home(dict(lab.rewriter.description), root),
        "versions": {"python": platform.python_version(), **{name: version(name) for name in LIBRARIES}},
        "hardware": {
            "device": model.device,
            "system": f"{platform.system()} {platform.machine()}",
            "cores": os.cpu_count(),
            "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
            "memory_limit_gb": (limit := memory_limit()) and round(limit / 1e9, 1),
        },
    }


def _model_in_use(lab: Lab) -> Model:
    """Express01 alone, on arms that are checkpoints of their own, never needs the base model."""
    arms = lab.study.express01.arms
    if "model" not in vars(lab) and arms and all(arm.id for _, arm in arms):
        return Behaviour(lab).official
    return lab.model


def peak_memory_gb() -> float:
    """The most that this process has held in main memory."""
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 1e9
    import resource

    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )
