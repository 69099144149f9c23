"""The suite's code, read and never run: its definitions, its tests, and what each test rests on.

Only the text is hashed. A syntax tree differs between versions of Python.
"""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cached_property
from itertools import product
from pathlib import PurePosixPath

from stillface.seal.files import files_of, parsed
from stillface.store.results import sha256

# The first of these markers that a test carries gives its kind.
KINDS = {"exploratory": "exploratory", "gate": "gate", "control": "control", "prereg": "claim"}
TEST_FILES = ("test_*.py", "*_test.py")
# Calls whose arguments name fixtures.
ASKS_FOR_FIXTURE = ("getfixturevalue", "usefixtures")


class Module:
    def __init__(self, path: str, source: bytes) -> None:
        self.path, self.source = path, source

    @cached_property
    def tree(self) -> ast.Module:
        return parsed(self.path, self.source)

    @cached_property
    def lines(self) -> list[bytes]:
        return self.source.split(b"\n")

    @cached_property
    def definitions(self) -> dict[str, list[ast.stmt]]:
        """The statements that give each top-level name its value, or alter it."""
        found: dict[str, list[ast.stmt]] = {}
        for statement in self.tree.body:
            for name in dict.fromkeys(_names_set_by(statement)):
                found.setdefault(name, []).append(statement)
        return found

    @cached_property
    def imports(self) -> dict[str, tuple[ast.Import | ast.ImportFrom, str]]:
        """Each imported name's statement, and what it is called at its source."""
        statements = [node for node in self.tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        return {
            alias.asname or alias.name.partition(".")[0]: (statement, alias.name)
            for statement in statements
            for alias in statement.names
        }

    def text_of(self, *statements: ast.stmt) -> bytes:
        spans = (self.lines[first_line_of(node) - 1 : node.end_lineno] for node in statements)
        return b"\n".join(line for span in spans for line in span)

    def written(self, node: ast.expr | ast.stmt) -> str:
        """As it was typed, on one line."""
        lines = self.lines[node.lineno - 1 : node.end_lineno]
        lines[-1] = lines[-1][: node.end_col_offset]
        return " ".join(b" ".join(lines)[node.col_offset :].decode(errors="replace").split())

    def value_of(self, node: ast.expr) -> ast.expr:
        """What a constant's name stands for, if it is set once; otherwise the node itself."""
        match self.definitions.get(getattr(node, "id", ""), []):
            case [ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value)]:
                return value
        return node

    def marks_in(self, node: ast.expr) -> Iterator[tuple[str, ast.Call | None]]:
        match self.value_of(node):
            case ast.List(elts=marks) | ast.Tuple(elts=marks):
                for mark in marks:
                    yield from self.marks_in(mark)
            case ast.Attribute(attr=name):
                yield name, None
            case ast.Call(func=ast.Attribute(attr=name)) as call:
                yield name, call


@dataclass(frozen=True, eq=False)
class SourceTest:
    module: Module
    function: ast.FunctionDef
    # The class that it is in, if any.
    owner: ast.ClassDef | None

    @property
    def key(self) -> str:
        return "::".join([self.module.path, *([self.owner.name] if self.owner else []), self.function.name])

    @property
    def name(self) -> str:
        return self.function.name.removeprefix("test_")

    @property
    def arguments(self) -> list[str]:
        return arguments_of(self.function)

    @cached_property
    def marks(self) -> list[tuple[str, ast.Call | None]]:
        """The nearest first, as pytest orders them."""
        own = [*(self.owner.decorator_list if self.owner else ()), *self.function.decorator_list]
        return [mark for node in (*own[::-1], ast.Name("pytestmark")) for mark in self.module.marks_in(node)]

    @property
    def kind(self) -> str | None:
        names = {name for name, _ in self.marks}
        unmarked = "claim" if "claim" in self.arguments else None
        return next((kind for marker, kind in KINDS.items() if marker in names), unmarked)

    @property
    def ids(self) -> list[str] | None:
        """Its claims' ids. None unless its parameters are plain values written in its own file."""
        axes = []
        for call in (call for name, call in self.marks if call and name == "parametrize"):
            try:
                names, values = (ast.literal_eval(self.module.value_of(node)) for node in call.args)
                is_single = isinstance(names, str) and "," not in names
                cases = [(value,) if is_single else tuple(value) for value in values]
            except (ValueError, TypeError):
                return None
            plain = all(isinstance(x, str | int | float) and str(x).isascii() for xs in cases for x in xs)
            if call.keywords or not plain:
                return None
            axes.append(["-".join(map(str, case)) for case in cases])
        return [f"{self.name}[{'-'.join(case)}]" for case in product(*axes)] if axes else [self.name]


class Source:
    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.modules = {path: Module(path, source) for path, source in files.items()}

    @cached_property
    def tests(self) -> list[SourceTest]:
        """The gates, claims, controls and exploratory tests, in the order in which they are written."""
        found = []
        for module in (module for path, module in self.modules.items() if is_test_file(path)):
            for node in module.tree.body:
                owner = node if isinstance(node, ast.ClassDef) and node.name.startswith("Test") else None
                for function in owner.body if owner else [node]:
                    if isinstance(function, ast.FunctionDef) and function.name.startswith("test"):
                        found.append(SourceTest(module, function, owner))
        return [test for test in found if test.kind]

    @cached_property
    def fixtures(self) -> dict[str, list[tuple[Module, ast.FunctionDef]]]:
        found: dict[str, list[tuple[Module, ast.FunctionDef]]] = {}
        for module in self.modules.values():
            for node in module.tree.body:
                if isinstance(node, ast.FunctionDef) and _is_fixture(module, node):
                    found.setdefault(node.name, []).append((module, node))
        return found

    def fixtures_named(self, name: str, *, seen_from: Module) -> list[tuple[Module, ast.FunctionDef]]:
        """One that is written in a test file serves only that file."""
        found = self.fixtures.get(name, [])
        return [pair for pair in found if pair[0] is seen_from or not is_test_file(pair[0].path)]

    def origin(self, module: Module, name: str) -> tuple[Module, str | None] | None:
        """Where in the suite a name is defined. The second is None if it names that whole module."""
        if name in module.definitions:
            return module, name
        if name not in module.imports:
            return None
        statement, original = module.imports[name]
        package, level = getattr(statement, "module", None), getattr(statement, "level", 0)
        places = [(".".join(filter(None, [package, original])), None), (package, original)]
        for dotted, member in places if isinstance(statement, ast.ImportFrom) else places[:1]:
            for file in files_of(dotted, importer=module.path, level=level):
                if other := self.modules.get(file):
                    return other, member if member in other.definitions else None
        return None

    def hash_of(self, test: SourceTest) -> str:
        """Of its text, and of every marker, constant, helper and fixture of the suite that it reaches.

        A gate's fixture counts for the gate's own test, and not for each claim that it protects.
        """
        texts: dict[tuple[str, str | None], bytes] = {}

        def enter(module: Module, name: str | None, statements: list[ast.stmt]) -> None:
            if (module.path, name) in texts:
                return
            texts[module.path, name] = module.text_of(*statements) if name else module.source
            for statement in statements:
                for used in _names_used_by(statement):
                    follow(module, used)
                for asked in _fixtures_asked_by(module, statement):
                    for home, fixture in self.fixtures_named(asked, seen_from=test.module):
                        if not gate_blocks(fixture) or (test.kind == "gate" and asked in test.arguments):
                            enter(home, asked, [fixture])

        def follow(module: Module, used: str) -> None:
            if origin := self.origin(module, used):
                enter(*origin, origin[0].definitions.get(origin[1] or "", []))
            elif used in module.imports:
                statement, original = module.imports[used]
                texts[module.path, used] = f"{getattr(statement, 'module', '')} {original}".encode()

        follow(test.module, (test.owner or test.function).name)
        follow(test.module, "pytestmark")
        return sha256(b"\0".join(sorted(texts.values())))


def is_test_file(path: str) -> bool:
    return any(fnmatch(PurePosixPath(path).name, pattern) for pattern in TEST_FILES)


def first_line_of(node: ast.stmt) -> int:
    """That of its first decorator, if it has one."""
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def hypothesis_of(test: ast.FunctionDef | ast.AsyncFunctionDef) -> str:
    return " ".join((ast.get_docstring(test) or "").split())


def arguments_of(function: ast.FunctionDef) -> list[str]:
    return [argument.arg for argument in (*function.args.args, *function.args.kwonlyargs)]


def gate_blocks(node: ast.AST) -> list[tuple[ast.expr, ast.With]]:
    """Each `with run.gate(name)` inside the node, with that name."""
    found = []
    for block in ast.walk(node):
        match block:
            case ast.With(items=[ast.withitem(ast.Call(ast.Attribute(attr="gate"), [name, *_])), *_]):
                found.append((name, block))
    return found


def _is_fixture(module: Module, function: ast.FunctionDef) -> bool:
    return any("fixture" in module.written(module.value_of(node)) for node in function.decorator_list)


def _names_set_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    # Of a statement such as `FOUR.append(...)` or an `if`, any name in it may be altered.
    targets: list[ast.AST] = [statement]
    if isinstance(statement, ast.Assign):
        targets = [*statement.targets]
    elif isinstance(statement, ast.AnnAssign | ast.AugAssign):
        targets = [statement.target]
    nodes = [node for target in targets for node in ast.walk(target)]
    return [
        node.id if isinstance(node, ast.Name) else node.name
        for node in nodes
        if isinstance(node, ast.Name | ast.FunctionDef)
    ]


def _names_used_by(statement: ast.stmt) -> set[str]:
    nodes = list(ast.walk(statement))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    if not isinstance(statement, ast.FunctionDef):
        return {name.id for name in names}
    local = {name.id for name in names if isinstance(name.ctx, ast.Store)} | set(arguments_of(statement))
    in_decorators = [node for decorator in statement.decorator_list for node in ast.walk(decorator)]
    return {name.id for name in names if name.id not in local or name in in_decorators}


def _fixtures_asked_by(module: Module, statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.FunctionDef) and (node.name.startswith("test") or _is_fixture(module, node)):
            yield from arguments_of(node)
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", None) in ASKS_FOR_FIXTURE:
            yield from (str(name.value) for name in node.args if isinstance(name, ast.Constant))
