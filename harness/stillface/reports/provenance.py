"""What a run was made from: the study, the models, the judge, the software and the machine."""

import json
import os
import platform
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from stillface.lab import Lab
from stillface.store import digest

LIBRARIES = ("stillface", "torch", "transformers", "peft", "numpy", "scipy", "pandas", "pytest")


def describe(lab: Lab, root: Path) -> dict[str, Any]:
    # Paths inside the suite are shown relative to it, so that a shared report does not name the home folder.
    study = lab.study.model_dump_json().replace(json.dumps(f"{root}{os.sep}")[:-1], '"')
    checkpoint = lab.model.checkpoint
    return {
        "study": {**json.loads(study), "sha256": lab.fingerprint},
        "stimuli": {name: digest(texts) for name, texts in vars(lab.stimuli).items() if texts is not None},
        "model": {"id": checkpoint.name, "revision": checkpoint.revision, "blocks": checkpoint.depth},
        "judge": dict(lab.judge.identity),
        "rewriter": dict(lab.rewriter.identity),
        "versions": {"python": platform.python_version(), **{name: version(name) for name in LIBRARIES}},
        "hardware": {
            "device": lab.model.device,
            "system": f"{platform.system()} {platform.machine()}",
            "cores": os.cpu_count(),
            "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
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
