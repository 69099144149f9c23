"""The part of a stage's key that stands for its code."""

import inspect
import marshal
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from types import CodeType
from typing import Any

from stillface.errors import InputError

CONSTANTS = (bool, int, float, str, bytes, type(None))


@cache
def library_version(name: str) -> str:
    try:
        return version(name)
    except ImportError:
        raise InputError(f"this study needs {name}; install it with `pip install {name}`") from None


def describe_code(function: Callable[..., Any], *, within: tuple[object, ...] = ()) -> list[Any]:
    """Its module and source, with the constants and the functions of that module which it uses."""
    function = inspect.unwrap(function)
    parts: list[Any] = [function.__module__, _source(function.__code__)]
    for name, value in used_by(function).items():
        if _is_constant(value):
            parts.append([name, repr(value)])
        elif inspect.isfunction(value) and value not in (*within, function):
            is_near = name in function.__code__.co_freevars or value.__module__ == function.__module__
            parts.append([name, is_near and describe_code(value, within=(*within, function))])
    return parts


def used_by(function: Callable[..., Any]) -> dict[str, Any]:
    """The globals that it names, what it closes over, and its defaults."""
    code, everywhere = function.__code__, function.__globals__
    used = {name: everywhere[name] for name in _names(code) if name in everywhere}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It is not assigned yet.
            used[name] = cell.cell_contents
    used |= {name: one.default for name, one in inspect.signature(function).parameters.items()}
    return dict(sorted(used.items()))


def _is_constant(value: object) -> bool:
    return all(map(_is_constant, value)) if isinstance(value, tuple) else isinstance(value, CONSTANTS)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names(inner)


def _source(code: CodeType) -> str:
    try:
        return inspect.getsource(code)
    except OSError:
        # Typed at a prompt. Version 2 of the format does not depend on how objects are shared.
        return marshal.dumps(code, 2).hex()
