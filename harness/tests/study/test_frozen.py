"""Frozen inputs stand in for a stage only when all that went into it is the same."""

import numpy as np
import pandas as pd
import pytest

from stillface.errors import InputError
from stillface.frozen import find_frozen, load_frozen, recipe_of, write_frozen
from stillface.lab import Lab
from stillface.rebuilding import differences
from stillface.store import Result, Store
from stillface.study.loading import load_study
from stillface.suppression.design import Suppression


def design(folder, *overrides):
    settings = ["model.id=random:llama", f"frozen_folder={folder / 'frozen'}", "frozen=use", *overrides]
    return Suppression(Lab(load_study("tiny", overrides=settings), Store(folder / "store")))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "frozen").mkdir()
    replies = Result(pd.DataFrame({"reply": ["From the frozen file."]}))
    write_frozen(
        tmp_path / "frozen", design(tmp_path).base_samples, replies, provenance={"date": "2027-01-01"}
    )
    return tmp_path


def test_a_frozen_input_is_used_with_its_provenance_and_under_a_key_of_its_own(folder):
    frozen, computed = design(folder), design(folder, "frozen=ignore").base_samples
    result = frozen.lab.store.get(frozen.base_samples)
    assert result.table["reply"].tolist() == ["From the frozen file."]
    assert result.facts["frozen"]["date"] == "2027-01-01"
    assert frozen.base_samples.key != computed.key
    assert recipe_of(frozen.base_samples) == recipe_of(computed)


@pytest.mark.parametrize(
    "change",
    ["model.id=random:llama@2", "model.dtype=bfloat16", "seed=1", "prompts.per_cell=2", "sampling.top_p=0.5"],
)
def test_it_is_dropped_when_the_model_the_texts_or_a_setting_differ(folder, change):
    assert design(folder, change).base_samples.kind is not load_frozen


def test_a_damaged_one_is_refused(folder):
    next(folder.glob("frozen/*/*.parquet")).write_bytes(b"damaged")
    frozen = design(folder)
    with pytest.raises(InputError, match="is damaged"):
        frozen.lab.store.get(frozen.base_samples)


def test_a_lens_keeps_its_small_entries_beside_a_large_diagonal(tmp_path):
    lens = 0.01 * np.random.default_rng(0).standard_normal((2, 32, 32))
    (tmp_path / "frozen").mkdir()
    stored = Result(arrays={"J": (lens + 5 * np.eye(32)).astype(np.float16)})
    write_frozen(tmp_path / "frozen", design(tmp_path).base_samples, stored, provenance={})
    (frozen,) = find_frozen(tmp_path / "frozen").values()
    assert frozen.read().arrays["J"] == pytest.approx(stored.arrays["J"], abs=2e-4)


def test_the_check_sees_other_numbers_and_other_texts():
    table = pd.DataFrame({"id": [1, 2], "reply": ["One.", "Two."]})
    frozen = Result(table, {"directions": np.ones(4)})
    assert differences(frozen, frozen) == (0, 1)
    assert differences(frozen, Result(table.assign(reply="One."), {"directions": np.full(4, 2.0)})) == (
        0.5,
        0.5,
    )
