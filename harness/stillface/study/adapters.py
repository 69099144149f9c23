"""The base model that an adapter names, and the checkpoints that a trainer leaves."""

import re
from pathlib import Path
from typing import Any

from stillface import hub
from stillface.errors import InputError, first_line
from stillface.study.files import read_json

ADAPTER_CONFIG = "adapter_config.json"
STEP = re.compile(r"checkpoint-(\d+)")


def base_of(adapter: str, *, folder: Path | None = None) -> tuple[str, str | None]:
    """The id and revision of the model that it was trained on. `folder` is where it was already found."""
    folder = folder or Path(adapter)
    file = folder / ADAPTER_CONFIG if folder.is_dir() else _hub_config(adapter)
    if config := read_json(file) if file and file.is_file() else {}:
        check_is_peft(adapter, config)
    elif not (folder / "config.json").is_file():
        point_to_checkpoints(folder)
    if not (base := config.get("base_model_name_or_path")):
        raise InputError(f"{adapter} is not an adapter that names its base; give the base with --model")
    if (base.startswith(".") or Path(base).is_absolute()) and not Path(base).is_dir():
        raise InputError(f"{adapter} was trained on {base}, which is not here; give the base with --model")
    return base, config.get("revision")


def check_is_peft(adapter: str, config: dict[str, Any]) -> None:
    """mlx-lm and adapter-transformers give their own settings the same file name."""
    if "peft_type" not in config:
        maker = (
            "mlx-lm's (MLX)" if {"lora_parameters", "fine_tune_type"} & config.keys() else "another library's"
        )
        raise InputError(
            f"{adapter} is not a PEFT adapter: its format is {maker}; convert it, or merge it into the model"
        )


def point_to_checkpoints(folder: Path) -> None:
    """A trainer's output folder holds no model itself, and we do not guess which step is meant."""
    files = [*folder.glob(f"*/{ADAPTER_CONFIG}"), *folder.glob("*/config.json")]
    if names := sorted({file.parent.name for file in files}, key=lambda name: (len(name), name)):
        raise InputError(
            f"{folder} holds no model itself, but has the checkpoints {', '.join(names[-5:])};"
            f" give one, such as {folder / names[-1]}, or give the folder as --checkpoints"
        )


def checkpoints_in(folder: Path) -> list[Path]:
    """One training run's `checkpoint-N` folders, in the order of their steps."""
    found = [one for one in folder.glob("checkpoint-*") if one.is_dir() and STEP.fullmatch(one.name)]
    if not found:
        hint = "; give the folder above it, or use --treated" if STEP.fullmatch(folder.name) else ""
        raise InputError(f"--checkpoints: {folder} has no folder named checkpoint-N{hint}")
    return sorted(found, key=step_of)


def step_of(checkpoint: Path | str) -> int:
    return int(str(checkpoint).rpartition("-")[2])


def _hub_config(adapter: str) -> Path | None:
    from huggingface_hub import errors, hf_hub_download

    repository, _, revision = adapter.partition("@")
    try:
        return Path(hub.fetch(hf_hub_download, repository, ADAPTER_CONFIG, revision=revision or None))
    except errors.RemoteEntryNotFoundError:
        return None
    except (OSError, ValueError) as error:
        cause = first_line(error)
        raise InputError(f"{adapter!r} is not a folder, and the hub gave no such adapter ({cause})") from None
