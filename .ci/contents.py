"""Checks that a wheel and an sdist hold the checkout's library and suite, and nothing of its runs or seal.

python .ci/contents.py WHEEL SDIST
"""

import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LIBRARY = ("harness/stillface",)
SUITE = ("conftest.py", "pytest.ini", "experiments", "fixtures")
SEAL = (":!experiments/prereg.lock", ":!experiments/preregistrations")
ABOUT = ("README.md", "CHANGELOG.md", "LICENSE", "docs", "pyproject.toml", ".gitignore")


def in_checkout(*paths: str) -> set[str]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *paths, *SEAL]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    return {name for name in names if (ROOT / name).is_file()}


def faults(archive: str, *, held: set[str], wanted: set[str]) -> list[str]:
    missing = [f"{archive} lacks {name}" for name in sorted(wanted - held)]
    return missing + [f"{archive} should not hold {name}" for name in sorted(held - wanted)]


def main(wheel: str, sdist: str) -> None:
    with zipfile.ZipFile(wheel) as zipped, tarfile.open(sdist) as tarred:
        in_wheel = {name for name in zipped.namelist() if ".dist-info/" not in name}
        in_sdist = {name.partition("/")[2] for name in tarred.getnames()} - {"PKG-INFO"}
    installed = {name.removeprefix("harness/") for name in in_checkout(*LIBRARY)}
    installed |= {f"stillface/_suite/{name}" for name in in_checkout(*SUITE)}
    found = faults("the wheel", held=in_wheel, wanted=installed)
    found += faults("the sdist", held=in_sdist, wanted=in_checkout(*LIBRARY, *SUITE, *ABOUT))
    sys.exit("\n".join(found) or None)


if __name__ == "__main__":
    main(*sys.argv[1:])
