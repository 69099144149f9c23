"""What the selected tests can ask for, read from their code and their fixtures' without running either."""

import inspect
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType

import pytest


def names_used_by(items: Iterable[pytest.Item]) -> set[str]:
    """Every attribute that the tests, their fixtures and the functions that those call refer to.

    A name that is put together at run time is missed. Its stage is then neither priced nor begun early.
    """
    names: set[str] = set()
    seen: set[object] = set()

    def read_fixture(name: str, item: pytest.Item) -> None:
        for fixture in item.session._fixturemanager.getfixturedefs(name, item) or ():
            if fixture not in seen:
                seen.add(fixture)
                read(fixture.func, item)
                for argument in fixture.argnames:
                    read_fixture(argument, item)

    def read(function: object, item: pytest.Item) -> None:
        function = getattr(function, "__func__", function)
        if not isinstance(function, FunctionType) or function in seen:
            return
        seen.add(function)
        for code in _nested(function.__code__):
            names.update(code.co_names)
            for name in code.co_names:
                read(function.__globals__.get(name), item)
            if "getfixturevalue" in code.co_names:
                for text in (constant for constant in code.co_consts if isinstance(constant, str)):
                    read_fixture(text, item)

    for item in items:
        if isinstance(item, pytest.Function):
            read(inspect.unwrap(item.function), item)
            for name in item.fixturenames:
                read_fixture(name, item)
    return names


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
