"""The text of a suite's definitions, and which of them a test uses.

pytest's collection says what the tests are. Only text is hashed and quoted, since a syntax tree differs
between versions of Python.
"""

import ast
import textwrap
from collections.abc import Iterator, Mapping
from fnmatch import fnmatch
from functools import cached_property
from pathlib import PurePosixPath

from stillface.seal.files import files_of, parsed

TEST_FILES = ("test_*.py", "*_test.py")
# Calls whose arguments name fixtures.
ASKS_FOR_FIXTURE = ("getfixturevalue", "usefixtures")
# A file's path and a top-level name in it. With no name, it is the whole file.
Definition = tuple[str, str | None]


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

    def function(self, name: str, *, near: int = 0) -> ast.FunctionDef | None:
        """At the top level or in a class. Of several with this name, the nearest to that line."""
        found = [
            node for node in ast.walk(self.tree) if isinstance(node, ast.FunctionDef) and node.name == name
        ]
        return min(found, key=lambda node: abs(first_line_of(node) - near), default=None)

    def quote(self, *statements: ast.stmt) -> str:
        """In the order in which they are written."""
        texts = (
            self.text_of(one).decode(errors="replace") for one in sorted(set(statements), key=first_line_of)
        )
        return "\n\n".join(map(textwrap.dedent, texts))

    def with_helpers(self, *statements: ast.stmt) -> list[ast.stmt]:
        """With the constants, functions and fixtures of this file that they use."""
        used = list(statements)
        for statement in used:
            for name in sorted({*_names_used_by(statement), *_fixtures_asked_by(statement)}):
                used += [one for one in self.definitions.get(name, []) if one not in used]
        return used


class Source:
    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.modules = {path: Module(path, source) for path, source in files.items()}

    def gate_rules(self) -> list[str]:
        """The text of each `with run.gate(...)` outside the tests, and of the helpers that they call."""
        texts: list[str] = []
        for module in (module for module in self.modules.values() if not is_test_file(module.path)):
            blocks = [
                node for node in ast.walk(module.tree) if isinstance(node, ast.With) and _applies_a_gate(node)
            ]
            texts += map(module.quote, blocks)
            called = {
                node.func.id
                for block in blocks
                for node in ast.walk(block)
                if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
            }
            for home, name in filter(None, (self.origin(module, one) for one in sorted(called))):
                texts += map(home.quote, home.with_helpers(*home.definitions.get(name or "", [])))
        return list(dict.fromkeys(filter(None, texts)))

    def used_by(self, path: str, test: str, *, is_gate: bool) -> set[Definition]:
        """The test itself, and every marker, constant, helper and fixture of the suite that it reaches.

        A gate's fixture counts for the gate's own test, and not for each claim that it protects.
        """
        own, used = self.modules[path], set[Definition]()
        # A fixture that is written in a test file serves only that file.
        homes = [module for module in self.modules.values() if module is own or not is_test_file(module.path)]

        def enter(module: Module, name: str | None) -> None:
            if (module.path, name) in used:
                return
            used.add((module.path, name))
            for statement in module.definitions.get(name or "", []):
                for origin in filter(None, (self.origin(module, one) for one in _names_used_by(statement))):
                    enter(*origin)
                for asked in _fixtures_asked_by(statement):
                    for home in (home for home in homes if asked in home.definitions):
                        if (is_gate and name == test) or not any(
                            map(_applies_a_gate, home.definitions[asked])
                        ):
                            enter(home, asked)

        enter(*(self.origin(own, test) or (own, None)))
        enter(own, "pytestmark")
        return used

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


def is_test_file(path: str) -> bool:
    return any(fnmatch(PurePosixPath(path).name, pattern) for pattern in TEST_FILES)


def first_line_of(node: ast.stmt) -> int:
    """That of its first decorator, if it has one."""
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def body_of(function: ast.FunctionDef) -> list[ast.stmt]:
    return function.body[1:] if ast.get_docstring(function) else function.body


def _applies_a_gate(statement: ast.stmt) -> bool:
    return any(_called(node) == "gate" for node in ast.walk(statement))


def _called(node: ast.AST) -> str | None:
    """The name of the method, if the node is a call of one."""
    return getattr(node.func, "attr", None) if isinstance(node, ast.Call) else None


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
    local = {name.id for name in names if isinstance(name.ctx, ast.Store)} | {
        node.arg for node in nodes if isinstance(node, ast.arg)
    }
    in_decorators = [node for decorator in statement.decorator_list for node in ast.walk(decorator)]
    return {name.id for name in names if name.id not in local or name in in_decorators}


def _fixtures_asked_by(statement: ast.stmt) -> Iterator[str]:
    """Those of tests and of decorated functions. A plain helper's parameters name no fixture."""
    for node in ast.walk(statement):
        if isinstance(node, ast.FunctionDef) and (node.name.startswith("test") or node.decorator_list):
            yield from (argument.arg for argument in (*node.args.args, *node.args.kwonlyargs))
        elif isinstance(node, ast.Call) and _called(node) in ASKS_FOR_FIXTURE:
            yield from (str(name.value) for name in node.args if isinstance(name, ast.Constant))
