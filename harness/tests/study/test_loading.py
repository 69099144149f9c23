import json
import re

import huggingface_hub
import pytest

from stillface import suite
from stillface.errors import InputError
from stillface.models.handles import Model
from stillface.study.loading import load_study

BUNDLED = sorted(file.stem for file in (suite.locate() / "fixtures" / "studies").glob("*.toml"))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def adapter(folder, base, revision=None):
    write(
        folder / "adapter_config.json",
        json.dumps({"peft_type": "LORA", "base_model_name_or_path": base, "revision": revision}),
    )
    return folder.name


@pytest.mark.parametrize("name", BUNDLED)
def test_every_bundled_study_is_valid(name):
    study = load_study(name)
    assert study.name == name
    assert study.stimuli.disclosures.is_file()


def test_the_default_is_quick_or_else_own_with_a_model():
    assert (load_study().name, load_study(model="org/chat").name) == ("quick", "own")


def test_set_overrides_the_study_which_overrides_what_it_extends(tmp_path):
    write(tmp_path / "a" / "parent.toml", 'extends = "tiny"\nseed = 1\n[sampling]\ntop_k = 5\ntop_p = 0.5')
    write(tmp_path / "a" / "child.toml", 'extends = "parent.toml"\nseed = 2\n[sampling]\ntop_k = 6')
    study = load_study("a/child.toml", overrides=["sampling.top_k=7", "model.dtype=bfloat16"])
    assert (study.name, study.seed, study.sampling.top_p, study.sampling.top_k) == ("child", 2, 0.5, 7)
    assert (study.model.id, study.model.dtype) == ("random:qwen3_5", "bfloat16")


def test_a_path_is_relative_to_where_it_was_written(tmp_path):
    (tmp_path / "a" / "weights").mkdir(parents=True)
    write(tmp_path / "a" / "parent.toml", 'model.id = "weights"\nstimuli.neutral = "n.csv"')
    write(tmp_path / "b" / "child.toml", 'extends = "../a/parent.toml"\nbasis.file = "v.pt"')
    study = load_study("b/child.toml", overrides=["stimuli.disclosures=d.csv"])
    assert study.model.id == str(tmp_path / "a" / "weights")
    assert study.stimuli.neutral == tmp_path / "a" / "n.csv"
    assert study.basis.file == tmp_path / "b" / "v.pt"
    assert study.stimuli.disclosures == tmp_path / "d.csv"


def test_a_study_saved_on_windows_is_the_same_study(tmp_path):
    (tmp_path / "tiny.toml").write_bytes('\ufeff# Café\r\nextends = "tiny"\r\n'.encode())
    assert load_study("tiny.toml") == load_study("tiny")


def test_a_tilde_is_home_unless_it_begins_a_files_name(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write(tmp_path / "home" / "mine.toml", 'stimuli = {neutral = "~/n.csv", anchors = "~$a.xlsx"}')
    files = load_study("~/mine.toml").stimuli
    assert (files.neutral, files.anchors) == (tmp_path / "home" / "n.csv", tmp_path / "home" / "~$a.xlsx")


def test_a_pinned_revision_does_not_pass_to_another_model():
    assert load_study("quick").model.revision
    assert load_study("quick", model="org/other").model.revision is None


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sampling.temprature=1", "no field sampling.temprature; did you mean temperature?"),
        ("sampling.top_p=1.5", "sampling.top_p = 1.5 is not valid"),
        ("sampling.temperature=nan", "sampling.temperature = nan is not valid"),
        ("training.epochs=true", "training.epochs = True is not valid"),
        ("model.dtype=fp16", "expected 'bfloat16' or 'float32'"),
        ("basis.layer=-1", "basis.layer = -1 is not valid"),
        ("model=org/chat", "model = 'org/chat' is not valid"),
        ("seed.value=1", "seed = {'value': 1} is not valid"),
        ("sampling.base_samples=1001", "sampling.base_samples = 1001 is not valid; expected less than"),
        ("sampling.max_new_tokens=200001", "equal to 200000"),
        ("treatment.seeds=20240201", "equal to 1000"),
        ("training.epochs=1001", "equal to 1000"),
        ("training.rank=4097", "equal to 4096"),
        ("express01.band.items=1000001", "equal to 1000000"),
        ("judge.concurrency=1001", "equal to 1000"),
        (f"seed={2**63}", "expected less than"),
        ("seed", "write it as KEY=VALUE"),
        ("stimuli.release=nowhere", "is not a clone of the release"),
    ],
)
def test_a_bad_field_is_named(override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_study("tiny", overrides=[override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "mine.toml"', "goes round in a circle"),
        ('extends = "tinny"', "no study 'tinny'"),
        ('stimuli.neutral = "C:\\Users\\n.csv"', "write a Windows path with /"),
        ('stimuli.neutral = "data\\prompts.csv"', "write a Windows path with /"),
        ("seed = ", "not valid TOML"),
        ("[samplng]\ntop_k = 1", "did you mean sampling"),
    ],
)
def test_a_bad_study_file_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_study(write(tmp_path / "mine.toml", text))


def test_an_unset_shell_variable_does_not_run_the_default_model():
    with pytest.raises(InputError, match="empty value"):
        load_study(model="")


def test_an_adapter_names_the_base_unless_one_is_given(tmp_path):
    treated = [adapter(tmp_path / "lora", "org/chat", "abc")]
    study = load_study(treated=treated)
    assert (study.name, study.model.id, study.model.revision) == ("own", "org/chat", "abc")
    assert study.treatment.treated == (str(tmp_path / "lora"),)
    assert load_study(treated=treated, model="org/other").model.id == "org/other"


def test_an_adapter_on_the_hub_names_the_base(tmp_path, monkeypatch):
    adapter(tmp_path / "hub" / "me" / "lora" / "v2", "org/chat")
    monkeypatch.setattr(
        huggingface_hub,
        "hf_hub_download",
        lambda repo, file, revision: tmp_path / "hub" / repo / revision / file,
    )
    assert load_study(treated=["me/lora@v2"]).model.id == "org/chat"


@pytest.mark.parametrize("base", [None, "/another/machine/model"])
def test_a_base_that_cannot_be_found_must_be_given(tmp_path, store, base):
    with pytest.raises(InputError, match="give the base with --model"):
        load_study(treated=[adapter(tmp_path / "lora", base)])
    write(tmp_path / "lora" / "adapter_model.safetensors", "")
    with pytest.raises(InputError, match="give the base with --model"):
        Model.find(load_study(model="lora").model, store)
