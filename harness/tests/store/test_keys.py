import ast
import os
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stillface
from stillface.store import Result, digest, staged
from stillface.suppression.settings import CorpusSettings


def anything(work, *, value=None, other=None):
    return Result()


stage = staged(version=1)(anything)


@dataclass
class Point:
    x: int


class Handle:
    def __init__(self, identity, weights=None):
        self.identity, self.weights = identity, weights


def long_array(middle):
    return np.array([0] * 5000 + [middle] + [0] * 5000)


# How to make an input from a number, which is 1 or 2.
INPUTS = {
    "number": lambda n: n,
    "last digit of a float": lambda n: 1 + n * 2**-52,
    "numpy number": np.int64,
    "text": lambda n: "é" * n,
    "split of a list": lambda n: ["abc"[:n], "abc"[n:]],
    "order of a list": lambda n: [n, 3 - n],
    "order of a mapping": lambda n: {str(n): 0, str(3 - n): 0},
    "nested value": lambda n: {"a": [(n,)]},
    "cell": lambda n: pd.DataFrame({"a": long_array(n)}),
    "column name": lambda n: pd.DataFrame({f"a{n}": [0]}),
    "missing cell": lambda n: pd.DataFrame({"a": pd.Series([None if n == 1 else ""], dtype="string")}),
    "array value": long_array,
    "array shape": lambda n: np.zeros((n, 2 // n)),
    "array type": lambda n: np.zeros(2, dtype="int32" if n == 1 else "float32"),
    "array of texts": lambda n: np.array([f"text {n}"], dtype=object),
    "setting": lambda n: CorpusSettings(max_emotionality=n, min_competence=3),
    "dataclass": Point,
    "handle": lambda n: Handle({"revision": n}),
    "earlier stage": lambda n: stage("earlier", value=n),
    "stage behind a handle": lambda n: Handle({"adapter": stage("earlier", value=n)}),
    "stage two steps back": lambda n: stage("middle", value=[stage("first", value=n)]),
}


@pytest.mark.parametrize("make", INPUTS.values(), ids=INPUTS)
def test_the_key_follows_the_content_of_each_kind_of_input(make):
    first, again, changed = (stage("s", value=make(n)) for n in (1, 1, 2))
    assert first.key == again.key != changed.key


def test_the_key_covers_the_function_its_version_and_which_input_is_which():
    def another(work, *, value): ...

    kinds = [stage, staged(version=2)(anything), staged(version=1)(another)]
    assert len({stage("s", other=1).key, *(kind("s", value=1).key for kind in kinds)}) == 4


def test_the_key_ignores_names_and_the_order_of_arguments():
    one = stage("one", value=stage("a"), other=2)
    assert one.key == stage("two", other=2, value=stage("b")).key


def test_the_key_ignores_an_index_a_memory_layout_and_what_a_handle_has_loaded():
    table, array = pd.DataFrame({"a": [1, 2]}), np.arange(6).reshape(2, 3)
    assert digest([table, array, Handle("m")]) == digest(
        [table.set_axis([7, 9]), np.asfortranarray(array), Handle("m", weights=object())]
    )


def test_another_interpreter_gives_the_same_digest():
    value = "{'b': [1.5, None], 'a': np.array(['x', 'y'], dtype=object)}"
    script = f"import numpy as np; from stillface.store import digest; print(digest({value}))"
    printed = subprocess.check_output(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "7"}
    )
    assert printed.decode().strip() == digest({"b": [1.5, None], "a": np.array(["x", "y"], dtype=object)})


@pytest.mark.parametrize("value", [object(), {1, 2}, Path("file"), len])
def test_an_input_with_no_settled_content_is_refused(value):
    with pytest.raises(TypeError, match="cannot be part of a key"):
        _ = stage("s", value=value).key


def test_a_misspelt_input_is_refused_when_the_stage_is_built():
    with pytest.raises(TypeError, match="valeu"):
        stage("s", valeu=1)


def test_a_lineage_lists_each_stage_once_after_those_it_needs():
    root = stage("root")
    top = stage("top", value=[stage("left", value=root), stage("right", other=root)])
    assert [each.name for each in top.lineage()] == ["root", "left", "right", "top"]


def test_no_two_stage_functions_share_a_name():
    """A key holds the function's name and not its module, so that moving code recomputes nothing."""
    sources = [file.read_text(encoding="utf-8") for file in Path(stillface.__file__).parent.rglob("*.py")]
    names = Counter(
        node.name
        for source in sources
        if "@staged" in source
        for node in ast.parse(source).body
        if any(ast.unparse(line).startswith("staged(") for line in getattr(node, "decorator_list", []))
    )
    assert "fine_tune" in names
    assert [name for name, count in names.items() if count > 1] == []
