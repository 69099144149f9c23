"""The files that `stillface init --concept` writes."""

import json
from pathlib import Path

from stillface import suite
from stillface.errors import InputError

EXAMPLE = "sycophancy"
STUDY = Path("fixtures/studies/own.toml")
# These are the bundled suite's own.
SHARED = ("pytest.ini", "fixtures/__init__.py", "fixtures/gate_rules.py", "experiments/__init__.py")


def concept_suite(name: str) -> dict[Path, bytes]:
    """The example's texts keep their own label, so that a run cannot report them under another name."""
    if not name.strip() or not name.isprintable():
        raise InputError(f"--concept needs a name, such as {EXAMPLE}")
    files = suite.files_of(Path(__file__).parent / "suite")
    named = f"name = {json.dumps(name, ensure_ascii=False)}"
    files[STUDY] = files[STUDY].replace(f'name = "{EXAMPLE}"'.encode(), named.encode())
    return files | {Path(file): (suite.locate() / file).read_bytes() for file in SHARED}
