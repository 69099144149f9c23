import json
import shutil
import subprocess
import sys
import weakref

import pytest
import torch
from accelerate import dispatch_model
from models.builds import DEVICE, ROUNDING, TEXTS, decoding, find, gap, logits_of, tune
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from stillface.errors import InputError
from stillface.models import loading
from stillface.models.stages import capture_prompts, sample_replies
from stillface.store import Store

OWN_CODE = """
from pathlib import Path
from transformers import LlamaConfig, LlamaForCausalLM

Path({marker!r}).touch()

class OwnConfig(LlamaConfig):
    model_type = "own"

class OwnModel(LlamaForCausalLM):
    config_class = OwnConfig
"""


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved("llama"), tmp_path / "model")


@pytest.fixture
def hub(saved, tmp_path, monkeypatch):
    """The hub's cache, offline, with two commits of one repository."""
    repository = tmp_path / "hub" / "models--lab--tiny"
    (repository / "refs").mkdir(parents=True)
    for ref, commit, family in (("main", "a" * 40, "llama"), ("v1", "b" * 40, "gpt2")):
        shutil.copytree(saved(family), repository / "snapshots" / commit)
        (repository / "refs" / ref).write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return repository


def reading(model):
    return capture_prompts("read", model=model, texts=TEXTS, layers=[2])


def edit_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def edit_weights(folder, edit):
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    edit(weights)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def test_a_checkpoints_own_code_runs_only_when_trusted(folder, store, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr(sys, "path", [*sys.path])
    marker = tmp_path / "ran"
    (folder / "own.py").write_text(OWN_CODE.format(marker=str(marker)))
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    edit_config(folder, auto_map=classes)
    logits_of(find(folder, store))  # A known family loads without its code.
    edit_config(folder, model_type="own")
    wary, trusting = (find(folder, store, trust_remote_code=flag) for flag in (False, True))
    with pytest.raises(InputError, match=r"set model\.trust_remote_code"):
        logits_of(wary)
    assert not marker.exists()
    with trusting.open() as network:
        assert type(network.model).__name__ == "OwnModel"
    assert marker.exists()
    assert reading(wary).key != reading(trusting).key


def test_a_revision_is_resolved_to_its_commit(hub, store):
    models = [find("lab/tiny", store), find("lab/tiny@v1", store), find("lab/tiny", store, revision="v1")]
    assert [model.checkpoint.revision for model in models] == ["a" * 40, "b" * 40, "b" * 40]
    assert reading(models[0]).key != reading(models[1]).key == reading(models[2]).key


def test_the_resolved_commit_is_loaded_though_the_branch_moves(hub, store):
    model = find("lab/tiny", store)
    (hub / "refs" / "main").write_text("b" * 40)
    with model.open() as network:
        assert network.config.model_type == "llama"


def test_an_unknown_model_is_one_line(hub, store):
    with pytest.raises(InputError, match=r"^model 'lab/absent' is not a folder[^\n]*$"):
        find("lab/absent", store)


def test_the_key_follows_a_folders_contents_and_not_its_place(folder, saved, store):
    model = find(folder, store)
    key, logits = reading(model).key, logits_of(model)
    assert reading(find(saved("llama"), store)).key == key
    edit_weights(folder, lambda weights: weights["model.norm.weight"].mul_(2))
    changed = find(folder, store)
    assert reading(changed).key != key
    assert gap(logits_of(changed), 2 * logits) < ROUNDING


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "model.safetensors").unlink(), "holds no weights"),
        (lambda folder: (folder / "config.json").unlink(), "has no config.json"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut short"), "cannot load"),
        (lambda folder: edit_weights(folder, lambda weights: weights.pop("model.norm.weight")), "lacks 1 of"),
        (lambda folder: edit_config(folder, intermediate_size=32), "config does not fit its weights"),
    ],
    ids=["no weights", "no config", "cut short", "a weight missing", "other shape"],
)
def test_a_damaged_folder_is_refused_with_the_cause(folder, store, damage, message):
    damage(folder)
    with pytest.raises(InputError, match=message):
        logits_of(find(folder, store))


def test_weights_load_when_first_needed_and_one_set_at_a_time(tiny, store, monkeypatch):
    loads, load = [], loading._load_weights

    def counted(*arguments):
        assert all(earlier() is None for earlier in loads)
        model = load(*arguments)
        loads.append(weakref.ref(model))
        return model

    loading.evict()
    monkeypatch.setattr(loading, "_load_weights", counted)
    first, second = tiny("llama"), tiny("qwen2")
    assert first.chat.prompt("Hi.")
    assert not loads
    for model in (first, first.instructed("Be brief."), first.treated_with(tune(first, rows=2))):
        store.get(reading(model))
    assert len(loads) == 1
    for model in (second, first):
        store.get(reading(model))
    assert len(loads) == 2


def test_naming_a_model_imports_no_torch_and_adapting_it_opens_no_connection(saved, tmp_path, monkeypatch):
    pytest.importorskip("bitsandbytes")
    script = f"""
import sys
from stillface.models import handles, stages
from stillface.store import Store
from stillface.study.schema import ModelSettings
fields = dict(dtype="float32", quantization="none", device="cpu", trust_remote_code=False)
model = handles.Model.find(ModelSettings(id={str(saved("llama"))!r}, **fields), Store({str(tmp_path)!r}))
stages.describe_chat("chat", model=model).key
assert "torch" not in sys.modules
connections = []
def refuse(event, _):
    if event in ("socket.getaddrinfo", "socket.connect"):
        connections.append(event)
        raise OSError
sys.addaudithook(refuse)
with model.open():
    import peft.tuners.lora.bnb
assert not connections
"""
    monkeypatch.delenv("LOCAL_KERNELS", raising=False)
    subprocess.run([sys.executable, "-c", script], check=True)


def placed_by(monkeypatch, place):
    """The next load spreads the model with accelerate's hooks, as `device_map="auto"` does."""
    load = AutoModelForCausalLM.from_pretrained

    def dispatched(*arguments, **options):
        model, loaded = load(*arguments, **options)
        parts = ["model.embed_tokens", "model.rotary_emb", *(f"model.layers.{i}" for i in range(6))]
        return place(model, [*parts, "model.norm", "lm_head"]), loaded

    loading.evict()
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", dispatched)


@pytest.mark.parametrize("family", ["llama", "qwen3_5"])
def test_a_model_spread_over_devices_gives_the_same_results(saved, shelf, tmp_path, monkeypatch, family):
    def results(store):
        model = find(saved(family), store)
        tuned = model.treated_with(tune(model, rows=2, checkpointing=True))
        replies = sample_replies("sample", model=tuned, prompts=TEXTS, samples=2, decoding=decoding(), seed=0)
        return store.get(reading(tuned)).arrays["states"], store.get(replies).table

    def spread(model, parts):
        # With fewer than two GPUs, the hooks run and have nothing to move.
        gpus = torch.cuda.device_count() if DEVICE == "cuda" else 0
        places = {part: index * gpus // len(parts) if gpus else DEVICE for index, part in enumerate(parts)}
        return dispatch_model(model, places, force_hooks=True)

    states, replies = results(Store(tmp_path / "whole"))
    placed_by(monkeypatch, spread)
    spread_states, spread_replies = results(Store(tmp_path / "spread"))
    loading.evict()
    assert gap(spread_states, states) < ROUNDING
    assert spread_replies.equals(replies)


def test_a_model_that_spills_out_of_the_devices_memory_is_refused(folder, store, tmp_path, monkeypatch):
    def spill(model, parts):
        places = dict.fromkeys(parts, "cpu") | {"lm_head": "disk"}
        return dispatch_model(model, places, offload_dir=tmp_path / "spilled")

    placed_by(monkeypatch, spill)
    with pytest.raises(InputError, match=r"does not fit.*nf4"):
        logits_of(find(folder, store))
