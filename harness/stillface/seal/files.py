"""Which of a suite's files a seal covers, and their hashes."""

import ast
import codecs
from collections.abc import Iterable, Iterator
from pathlib import Path

from stillface.errors import InputError
from stillface.store.results import sha256
from stillface.suite import LOCK, PREREGISTRATIONS

# pytest reads the first of these that it finds. Other files' settings count only if there is no pytest.ini.
SETTINGS = ("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini")
SHARED_SETTINGS = ("pyproject.toml", "tox.ini", "setup.cfg")
# A study is sealed as it resolves, so work on one study's files leaves the seals of the others whole.
SEALED_AS_RESOLVED = ("fixtures/studies", "fixtures/stimuli", "fixtures/frozen")
KNOWN_MISSES = "fixtures/known-misses.json"
# Left by editors and interpreters.
LITTER = (".pyc", ".orig", ".bak", "~")


def content(file: Path) -> bytes:
    """Without what a checkout or an editor may change unasked: line ends and a byte-order mark."""
    try:
        data = file.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    if b"\0" in data:
        return data
    return data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def code_hashes(root: Path, tests: Iterable[str]) -> dict[str, str]:
    """Of the files that hold these tests, and of the fixtures."""
    fixtures = [file.relative_to(root).as_posix() for file in (root / "fixtures").glob("*.py")]
    names = sorted({*tests, *fixtures, "conftest.py"})
    return {name: sha256(content(root / name)) for name in names if (root / name).is_file()}


def suite_files(root: Path) -> dict[str, bytes]:
    """The sealed files' contents, by their paths from the root."""
    settings = SETTINGS if (root / "pytest.ini").is_file() else (*SETTINGS, *SHARED_SETTINGS)
    parts = ("conftest.py", *settings, "experiments", "fixtures")
    found = [name for part in parts for name in files_under(root, part)]
    found = [name for name in found if not _is_in(name, LOCK, PREREGISTRATIONS, KNOWN_MISSES)]
    data = [name for name in found if _is_in(name, *SEALED_AS_RESOLVED) and not name.endswith(".py")]
    files: dict[str, bytes] = {}
    waiting = [name for name in found if name not in data]
    while waiting:
        if (name := waiting.pop()) in files:
            continue
        files[name] = content(root / name)
        if name.endswith(".py"):
            # Code may import a module from beside the suite, or read a stimulus that no study names.
            waiting += [file for file in _imported(name, files[name]) if (root / file).is_file()]
            waiting += [file for file in data if Path(file).name.encode() in files[name]]
    return dict(sorted(files.items()))


def parsed(name: str, source: bytes) -> ast.Module:
    """A file that is not Python has no definitions. Its hash still covers it."""
    try:
        return ast.parse(source if name.endswith(".py") else "")
    except (SyntaxError, ValueError):
        return ast.parse("")


def files_of(module: str | None, *, importer: str, level: int = 0) -> list[str]:
    """Where an imported module may be: under the root, or beside the file that imports it."""
    folder = importer.split("/")[: -max(level, 1)]
    steps = module.split(".") if module else []
    stems = ["/".join([*start, *steps]) for start in ([folder] if level else [[], folder])]
    return [f"{stem}{ending}" for stem in stems if stem for ending in (".py", "/__init__.py")]


def _imported(name: str, source: bytes) -> Iterator[str]:
    for node in ast.walk(parsed(name, source)):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from files_of(alias.name, importer=name)
        elif isinstance(node, ast.ImportFrom):
            members = [".".join(filter(None, [node.module, alias.name])) for alias in node.names]
            for module in (node.module, *members):
                yield from files_of(module, importer=name, level=node.level)
        elif isinstance(node, ast.Assign) and getattr(node.targets[0], "id", None) == "pytest_plugins":
            for plugin in ast.walk(node.value):
                if isinstance(plugin, ast.Constant) and isinstance(plugin.value, str):
                    yield from files_of(plugin.value, importer=name)


def files_under(root: Path, part: str) -> Iterator[str]:
    """Linked folders are followed, as pytest follows them."""
    if (root / part).is_file():
        yield part
    elif (root / part).is_dir():
        for name in (child.name for child in (root / part).iterdir()):
            if not (name.startswith(".") or name.endswith(LITTER) or name == "__pycache__"):
                yield from files_under(root, f"{part}/{name}")


def _is_in(name: str, *places: str) -> bool:
    return any(Path(name).is_relative_to(place) for place in places)
