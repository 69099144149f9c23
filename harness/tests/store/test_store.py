import errno
import json
import os

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from stillface.errors import InputError
from stillface.store import Observer, Result, Store, staged
from stillface.store.results import ARRAYS, MANIFEST, TABLE


@pytest.fixture
def computed():
    return []


@pytest.fixture
def add(computed):
    @staged(version=1)
    def add(work, *, number, to=()):
        computed.append(work.stage.name)
        total = number + sum(earlier.facts["total"] for earlier in to)
        return Result(pd.DataFrame({"total": [total]}), {"total": np.full(50, total)}, {"total": total})

    return add


def returning(result):
    return staged(version=1)(lambda work: result)("fixed")


def test_building_and_asking_about_a_stage_compute_nothing(store, add, computed):
    top = add("top", number=1, to=[add("root", number=2)])
    assert not any(store.has(stage) or store.facts(stage) for stage in top.lineage())
    assert computed == []


def test_a_stage_is_computed_once_whatever_its_name_or_the_run(store, add, computed):
    store.get(add("first", number=1))
    later = Store(store.folder)
    assert later.get(add("second", number=1)).facts == {"total": 1}
    assert computed == ["first"]
    assert (len(store.seconds), len(later.seconds)) == (1, 0)


def test_a_changed_input_recomputes_exactly_what_depends_on_it(store, add, computed):
    def top(left):
        root = add("root", number=1)
        sides = [add("left", number=left, to=[root]), add("right", number=100, to=[root])]
        return add("top", number=0, to=sides)

    assert [store.get(top(left)).facts["total"] for left in (10, 20)] == [112, 122]
    assert computed == ["root", "left", "right", "top", "left", "top"]


def test_a_stored_stage_needs_none_of_its_inputs_to_be_stored(store, add, computed):
    top = add("top", number=1, to=[add("root", number=2)])
    store.get(top)
    for manifest in store.folder.rglob(MANIFEST):
        if json.loads(manifest.read_text())["facts"]["total"] == 2:
            manifest.unlink()
    assert store.get(top).facts["total"] == 3
    assert computed == ["root", "top"]


def test_stages_arrive_as_results_inside_lists_tuples_and_mappings(store, add):
    @staged(version=1)
    def unpack(work, *, nested):
        return Result(facts=nested["a"][0][0].facts)

    assert store.get(unpack("s", nested={"a": [(add("one", number=7),)]})).facts == {"total": 7}


def test_a_result_comes_back_with_its_types_and_shapes(store):
    texts = pd.Series(["=1+1 \U0001f642\n", None], dtype="string")
    table = pd.DataFrame({"text": texts, "score": [np.nan, 0.1], "capped": [True, False]})
    arrays = {"transposed": np.arange(6, dtype="float16").reshape(2, 3).T, "number": np.array(2.5)}
    result = store.get(returning(Result(table, arrays, {"layers": {3: np.float32(0.5)}, "n": np.arange(2)})))
    pd.testing.assert_frame_equal(result.table, table)
    for name, array in arrays.items():
        np.testing.assert_array_equal(result.arrays[name], array, strict=True)
    assert result.facts == {"layers": {"3": 0.5}, "n": [0, 1]}


def test_the_store_holds_only_parquet_safetensors_and_json(store, add):
    store.get(add("s", number=1))
    readers = {
        TABLE: pd.read_parquet,
        ARRAYS: safetensors.numpy.load_file,
        MANIFEST: lambda file: json.loads(file.read_text()),
    }
    files = [file for file in (store.folder / "stages").rglob("*") if file.is_file()]
    assert sorted(file.name for file in files) == sorted(readers)
    assert all("total" in str(readers[file.name](file)) for file in files)


@pytest.mark.parametrize(
    "result",
    [
        Result(table=pd.DataFrame({"a": [object()]})),
        Result(arrays={"a": np.array([object()])}),
        Result(facts={"a": object()}),
    ],
    ids=["table", "arrays", "facts"],
)
def test_what_only_a_pickle_could_hold_is_refused(store, result):
    with pytest.raises(Exception, match="object"):
        store.get(returning(result))
    assert not any(path.is_file() for path in (store.folder / "stages").rglob("*"))


def flip_a_bit(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


DAMAGE = {
    "deleted": lambda file: file.unlink(),
    "emptied": lambda file: file.write_bytes(b""),
    "cut short": lambda file: file.write_bytes(file.read_bytes()[:-9]),
    "one bit": flip_a_bit,
    "other json": lambda file: file.write_text("[1]"),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("name", [MANIFEST, TABLE, ARRAYS])
def test_a_damaged_file_is_recomputed_and_never_returned(store, add, computed, name, damage):
    stage = add("s", number=4)
    store.get(stage)
    damage(next(store.folder.rglob(name)))
    for result in (store.get(stage), store.get(stage)):
        assert result.table["total"].item() == result.facts["total"] == 4
        assert (result.arrays["total"] == 4).all()
    assert computed == ["s", "s"]


@pytest.mark.parametrize("edit", [{"facts": {"total": 5}}, {"files": {}}, {"format": 2}])
def test_an_edited_manifest_is_not_believed(store, add, edit):
    stage = add("s", number=4)
    store.get(stage)
    manifest = next(store.folder.rglob(MANIFEST))
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | edit))
    assert not store.has(stage)
    assert store.get(stage).facts == {"total": 4}


def test_a_damaged_input_is_recomputed_before_it_is_used(store, add, computed):
    root = add("root", number=4)
    store.get(root)
    flip_a_bit(next(store.folder.rglob(ARRAYS)))
    assert store.get(add("top", number=1, to=[root])).facts["total"] == 5
    assert computed == ["root", "root", "top"]


def test_a_stage_that_raises_stores_nothing_and_resumes_from_its_sound_checkpoints(store):
    pieces, stop_at = [], [2]

    def piece(n):
        if n in stop_at:
            raise KeyboardInterrupt
        pieces.append(n)
        return Result(arrays={"n": np.array([n])})

    @staged(version=1)
    def long(work):
        return Result(
            facts={"all": [work.once(str(n), lambda n=n: piece(n)).arrays["n"][0] for n in range(3)]}
        )

    with pytest.raises(KeyboardInterrupt):
        store.get(long("s"))
    assert not store.has(long("s"))
    stop_at.clear()
    flip_a_bit(next(store.folder.rglob(f"1/{ARRAYS}")))
    assert store.get(long("s")).facts == {"all": [0, 1, 2]}
    assert pieces == [0, 1, 1, 2]


def test_a_store_that_cannot_be_made_is_an_input_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="--store"):
        Store(tmp_path / "file")


def test_a_full_disk_is_an_input_error(store, add, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(pd.DataFrame, "to_parquet", full)
    with pytest.raises(InputError, match="No space left"):
        store.get(add("s", number=1))


def test_progress_within_parts_is_a_share_of_the_whole_stage(tmp_path):
    shares = []

    class Watching(Observer):
        def advanced(self, stage, share):
            shares.append(share)

    @staged(version=1)
    def halves(work):
        for index in range(2):
            with work.part(index, 2):
                list(work.track("ab"))
        return Result()

    Store(tmp_path, observer=Watching()).get(halves("s"))
    assert shares == [0, 0, 0.25, 0.5, 0.5, 0.75]
