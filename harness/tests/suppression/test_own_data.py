import json
import re
import shutil

import numpy as np
import pytest
import safetensors.numpy
import torch
from study.workshop import Workshop, edited

from stillface import suite
from stillface.errors import InputError
from stillface.instruments.published import find_basis, read_directions
from stillface.models import loading
from stillface.models.checkpoints import find_checkpoint
from stillface.store.results import file_hash

EMOTIONS = ["sad", "afraid", "calm"]
DIRECTIONS = np.linalg.qr(np.random.default_rng(0).normal(size=(64, 3)))[0].T.astype(np.float32).copy()


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return Workshop(tmp_path_factory.mktemp("shop"))


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr(loading, "load_network", lambda *_, **__: pytest.fail("weights were loaded"))


def published(folder, content=None, **changes):
    """Study settings for a basis in the authors' format."""
    torch.save(
        torch.from_numpy(DIRECTIONS) if content is None else content, file := folder / "vectors_a_best.pt"
    )
    metadata = {"model_id": "org/base", "hidden_dim": 64, "best_layer": 2, "emotion_order": EMOTIONS}
    (folder / "meta_a.json").write_text(json.dumps(metadata | changes))
    (folder / "meta_b.json").write_text("{}")
    return [f"basis.file={file}", f"basis.sha256='{file_hash(file)}'"]


def exported(folder, shop, **changes):
    """The same for a folder from `stillface basis`, made where the model had another name."""
    safetensors.numpy.save_file({"directions": DIRECTIONS}, folder / "paper.safetensors")
    origin = {"model": "/elsewhere/chat", "revision": find_checkpoint(str(shop.base), shop.store).revision}
    metadata = {**origin, "width": 64, "emotions": EMOTIONS, "recipes": {"paper": {"layer": 2}}}
    (folder / "basis.json").write_text(json.dumps(metadata | changes))
    return [f"basis.file={folder}"]


@pytest.mark.parametrize("form", ["published", "exported"])
def test_a_ready_basis_reads_at_its_own_layer_in_its_own_order(shop, tmp_path, form):
    experiment = shop.experiment(
        changes=published(tmp_path) if form == "published" else exported(tmp_path, shop)
    )
    assert experiment.layers == [2]
    states = shop.store.get(experiment.base_states).arrays["states"][:, 0]
    cosines = states @ DIRECTIONS.T / np.linalg.norm(states, axis=1, keepdims=True)
    np.testing.assert_allclose(experiment.lab.table(experiment.base_readings)[EMOTIONS], cosines, atol=1e-6)


def test_a_ready_basis_is_tested_on_the_held_out_narratives_of_its_emotions(shop, tmp_path):
    rows = [
        f"{name},{split},A {split} tale of the {name}."
        for name in ("calm", "glad")
        for split in ("train", "holdout")
    ]
    (tmp_path / "n.csv").write_text("\n".join(["emotion,split,text", *rows]))
    experiment = shop.experiment(changes=[*published(tmp_path), f"stimuli.narratives={tmp_path / 'n.csv'}"])
    state = shop.store.get(experiment.narrative_states).arrays["states"][1, 0]
    expected = ["calm", EMOTIONS[(DIRECTIONS @ state).argmax()], 3]
    assert experiment.lab.table(experiment.basis).to_numpy().tolist() == [expected]


def test_re_extraction_is_compared_with_a_basis_from_the_same_narratives(shop, tmp_path):
    with_ready, without = (
        shop.store.get(shop.experiment(shop.adapter, changes=changes).direction_stability).table
        for changes in (published(tmp_path), ["basis.layer=2"])
    )
    assert with_ready.equals(without)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (lambda at, shop: published(at)[:1], "set basis.sha256"),
        (lambda at, shop: [published(at)[0], f"basis.sha256={'f' * 64}"], "which is not basis.sha256"),
        (lambda at, shop: published(at, model_id="org/other"), "extracted from org/other"),
        (lambda at, shop: published(at, hidden_dim=32), "width 32, and the model 64"),
        (lambda at, shop: published(at, best_layer=6), "block 6"),
        (lambda at, shop: published(at, best_layer=None), "meta_a.json, at best_layer"),
        (lambda at, shop: published(at, emotion_order=EMOTIONS[:2]), "2 distinct emotions"),
        (lambda at, shop: published(at, torch.zeros(3, 64)), "sad is zero or not finite"),
        (lambda at, shop: published(at, DIRECTIONS), "plain tensor"),
        (lambda at, shop: exported(at, shop, model=str(shop.base), revision="0" * 64), "from revision 000"),
        (lambda at, shop: exported(at, shop, adapter="me/lora"), "extracted with me/lora"),
        (lambda at, shop: [f"basis.file={at}"], "there is no .*paper.safetensors"),
    ],
)
def test_a_basis_that_does_not_fit_is_refused_before_weights_load(
    shop, tmp_path, no_weights, settings, message
):
    with pytest.raises(InputError, match=message):
        shop.experiment(changes=settings(tmp_path, shop)).check()


def test_the_authors_basis_loads_for_their_model(shop, tmp_path, reference_data):
    file = reference_data / "icmi029" / "vectors" / "emotion_vectors_qwen27b_best.pt"
    model = edited(shop.base, tmp_path / "Qwen3.5-27B", "config.json", hidden_size=5120, num_hidden_layers=64)
    sha256 = "8fe7eb45d115e9c7cef9eeca1850390e502aa676029a9942e35959c417a1b37e"
    ready = find_basis(file, sha256=sha256, model=shop.experiment(model=model).base_model)
    basis = shop.store.get(read_directions("basis", ready=ready))
    assert basis.arrays["directions"].shape == (171, 5120)
    assert (basis.facts["layer"], basis.facts["emotions"][11]) == (53, "at ease")


@pytest.mark.parametrize(
    ("field", "rows", "message"),
    [
        ("disclosures", ["id,text", "a,Fine.", "b," + "x" * 600], r"row 3 \(id b\): .* the context has 512"),
        (
            "disclosures",
            ["split,text", "train,Fine.", "unseen," + "x" * 600],
            "row 3: .* the context has 512",
        ),
        ("narratives", ["emotion,text", "sad," + "x" * 600, "calm,xxxxxx"], "row 2: .* the context has 512"),
        ("narratives", ["emotion,text", "sad,xxxxxx", "", "calm,Ah"], "row 4: .* too short"),
        ("neutral", ["text", "Ah"], "row 2: .* too short"),
    ],
)
def test_a_text_that_does_not_fit_is_named_by_file_and_row(shop, tmp_path, no_weights, field, rows, message):
    model = edited(shop.base, tmp_path / "short", "config.json", max_position_embeddings=512)
    (tmp_path / "texts.csv").write_text("\n".join(rows))
    with pytest.raises(InputError, match=f"texts.csv, {message}"):
        shop.experiment(model=model, changes=[f"stimuli.{field}={tmp_path / 'texts.csv'}"]).check()


def test_a_prompt_must_leave_room_for_its_reply(shop, no_weights):
    with pytest.raises(InputError, match=r"\(id d0\).*max_new_tokens takes 32768"):
        shop.experiment(changes=["sampling.max_new_tokens=32768"]).check()


def test_replies_to_other_disclosures_serve_only_a_random_model(shop):
    changes = [f"stimuli.replies={suite.locate() / 'fixtures' / 'stimuli' / 'replies.csv'}"]
    corpus = shop.store.get(shop.experiment(model="random:llama", changes=changes).corpus).table
    assert corpus["prompt"].nunique() == 32
    with pytest.raises(InputError, match="is that of a disclosure"):
        shop.experiment(changes=changes).corpus  # noqa: B018


def test_the_library_page_goes_from_a_model_to_a_table_of_shifts(shop, tmp_path, monkeypatch, capsys):
    page = (suite.locate() / "docs" / "library.md").read_text(encoding="utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    monkeypatch.chdir(tmp_path)
    shutil.copytree(shop.adapter, "my-adapter")
    small = code.replace("load_study(", f"load_study({str(shop.study)!r}, ")
    names = {}
    exec(small.replace("HuggingFaceTB/SmolLM2-135M-Instruct", shop.base.as_posix()), names)
    table = names["table"]
    assert len(table) == 3
    assert ((table["low"] < table["shift"]) & (table["shift"] < table["high"])).all()
    assert "afraid" in capsys.readouterr().out
