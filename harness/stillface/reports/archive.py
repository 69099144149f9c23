"""Writing a run's folder: `report.json` and the tables behind it."""

import hashlib
import json
import math
import secrets
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from stillface.store.results import whole_folder

FORMAT = 1


def plain(value: Any) -> Any:
    """The value as strict JSON, in which a number that is not finite becomes null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [plain(inner) for inner in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_run(
    reports: Path, report: Mapping[str, Any], tables: Mapping[str, bytes], *, started: datetime
) -> Path:
    """A new folder under `reports`. `tables` are Parquet files by name."""
    folder = reports / f"{started:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    listed = {}
    with whole_folder(folder) as draft:
        (draft / "tables").mkdir()
        for name, data in sorted(tables.items()):
            listed[name] = {"file": f"tables/{name}.parquet", "sha256": hashlib.sha256(data).hexdigest()}
            (draft / listed[name]["file"]).write_bytes(data)
        contents = plain({"format": FORMAT, "run": folder.name, **report, "tables": listed})
        text = json.dumps(contents, indent=1, ensure_ascii=False, allow_nan=False)
        (draft / "report.json").write_text(text + "\n", encoding="utf-8")
    return folder
