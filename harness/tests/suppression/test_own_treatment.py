import json
import shutil
import subprocess
import sys

import huggingface_hub
import numpy as np
import pytest
import torch
from study.workshop import Workshop, edited
from tokenizers.normalizers import Lowercase
from transformers import AutoModelForCausalLM, AutoTokenizer

from stillface import suite
from stillface.errors import InputError, NotRun
from stillface.models import loading

CONFIG = "adapter_config.json"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return Workshop(tmp_path_factory.mktemp("shop"))


@pytest.fixture
def check(shop, monkeypatch):
    """Lays out the treated models, where loading weights is a failure."""
    monkeypatch.setattr(loading, "load_network", lambda *_, **__: pytest.fail("weights were loaded"))
    return lambda *treated, **options: shop.experiment(*treated, **options).treated_models


@pytest.fixture
def hub(shop, tmp_path, monkeypatch):
    """Every repository has the base's small files, and no weights on this disk."""

    def snapshot(repository, **_):
        huggingface_hub.utils.validate_repo_id(repository)
        return shutil.copytree(
            shop.base,
            tmp_path / repository / "commit",
            ignore=lambda *_: ["model.safetensors"],
            dirs_exist_ok=True,
        )

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)


def test_an_adapter_and_its_merged_checkpoint_give_the_same_readings(shop, tmp_path):
    experiment = shop.experiment(shop.adapter, shop.merge(tmp_path / "merged"))
    base, treated = map(experiment.lab.table, (experiment.base_readings, experiment.treated_readings))
    by_adapter, by_checkpoint = (rows["afraid"].to_numpy() for _, rows in treated.groupby("seed"))
    np.testing.assert_allclose(by_adapter, by_checkpoint, atol=1e-5)
    assert np.abs(by_adapter - base["afraid"]).max() > 1e-3
    assert "fine_tune" not in {stage.kind.name for stage in experiment.treated_readings.lineage()}


def test_an_own_treatment_has_no_corpus_and_only_the_sham_that_is_given(shop):
    for absent, reason in (("corpus", "no corpus"), ("sham_model", "--sham")):
        with pytest.raises(NotRun, match=reason):
            getattr(shop.experiment(shop.adapter), absent)
    assert shop.experiment(shop.adapter, sham=shop.second).sham_model.adapter.folder == shop.second


@pytest.mark.parametrize("kind", ["adapter", "checkpoint"])
@pytest.mark.parametrize("change", ["nothing", "unused token", "used token", "casing", "chat template"])
def test_only_the_same_tokenizer_and_template_are_accepted(shop, check, tmp_path, kind, change):
    folder = tmp_path / kind
    shutil.copytree(shop.adapter, folder) if kind == "adapter" else shop.merge(folder)
    tokenizer = AutoTokenizer.from_pretrained(shop.base)
    if change.endswith("token"):
        tokenizer.add_tokens(["<new>" if change == "unused token" else "3 keys"])
    elif change == "casing":
        tokenizer.backend_tokenizer.normalizer = Lowercase()
    elif change == "chat template":
        tokenizer.chat_template = "Be brief." + tokenizer.chat_template
    tokenizer.save_pretrained(folder)
    if change in ("nothing", "unused token"):
        assert len(check(folder, model=shop.base)) == 1
    elif change == "used token":
        with pytest.raises(InputError, match="adds the token '3 keys', which the study's texts use"):
            check(folder, model=shop.base)
    else:
        with pytest.raises(InputError, match=f"its {change.replace('casing', 'tokenizer')} is different"):
            check(folder, model=shop.base)


def test_a_lone_template_beside_a_sham_is_checked(shop, check, tmp_path):
    sham = shutil.copytree(shop.second, tmp_path / "sham")
    (sham / "chat_template.jinja").write_text("Hush." + (shop.base / "chat_template.jinja").read_text())
    with pytest.raises(InputError, match=r"sham cannot be compared.*chat template"):
        check(shop.adapter, sham=sham)


@pytest.mark.parametrize("size", [{"num_hidden_layers": 5}, {"hidden_size": 32}])
def test_another_depth_or_width_is_refused(shop, check, tmp_path, size):
    with pytest.raises(InputError, match="not 6 and 64"):
        check(edited(shop.base, tmp_path / "other", "config.json", **size), model=shop.base)


def test_a_checkpoint_without_its_tokenizer_is_refused(shop, check, tmp_path):
    shop.adapted(0).merge_and_unload().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="no tokenizer files"):
        check(tmp_path, model=shop.base)


def test_a_copy_of_the_named_base_is_accepted_in_any_precision(shop, check, tmp_path):
    copy = shutil.copytree(shop.base, tmp_path / "copy")
    AutoModelForCausalLM.from_pretrained(shop.base, dtype=torch.bfloat16).save_pretrained(copy)
    assert check(shop.adapter, model=copy)[0].checkpoint.folder == copy


def test_other_weights_are_refused_even_under_the_name_of_the_base(shop, check, tmp_path):
    with pytest.raises(InputError, match=f"it was trained on {shop.base}"):
        check(shop.second, model=shop.merge(tmp_path / "base"))


@pytest.mark.parametrize(
    ("named", "model", "accepted"),
    [
        ("org/Chat", "mirror/chat", True),
        ("org/chat-instruct", "org/chat", False),
        ("org/chat", None, True),
        ("/gone/models--org--chat/snapshots/abc", "org/chat", True),
        ("/gone/base/", None, True),
        ("/gone/other", None, False),
    ],
)
def test_weights_that_are_not_here_are_known_by_name_or_settings(
    shop, check, hub, tmp_path, named, model, accepted
):
    adapter = edited(shop.adapter, tmp_path / "lora", CONFIG, base_model_name_or_path=named)
    if accepted:
        assert len(check(adapter, model=model or shop.base)) == 1
    else:
        with pytest.raises(InputError, match="it was trained on"):
            check(adapter, model=model or shop.base)


def test_one_checkpoint_cannot_stand_for_two(shop, check, tmp_path):
    saved_again = edited(shop.adapter, tmp_path / "last-step", CONFIG, inference_mode=False)
    for treated, sham in (
        ([shop.adapter] * 2, None),
        ([shop.adapter, saved_again], None),
        ([shop.adapter], shop.adapter),
    ):
        with pytest.raises(InputError, match="are the same checkpoint"):
            check(*treated, sham=sham)
    with pytest.raises(InputError, match="the base model itself"):
        check(shop.base, model=shop.base)
    assert len(check(shop.adapter, shop.second)) == 2


def test_our_fine_tune_does_not_silently_replace_an_adapter_given_as_the_model(shop, check):
    with pytest.raises(InputError, match="give it as --treated"):
        check(model=shop.adapter)


def test_a_stored_check_imports_no_transformers(shop, tmp_path):
    merged = shop.merge(tmp_path / "merged")
    shop.experiment(shop.adapter, merged).check()
    script = """
import sys
from stillface.lab import Lab
from stillface.store import Store
from stillface.study.loading import load_study
from stillface.suppression.design import Suppression

study, store, *treated = sys.argv[1:]
Suppression(Lab(load_study(study, treated=treated), Store(store))).check()
assert not {"transformers", "torch"} & set(sys.modules)
"""
    subprocess.run(
        [sys.executable, "-c", script, shop.study, shop.store.folder, shop.adapter, merged], check=True
    )


def test_one_command_gives_verdicts_on_an_own_adapter_and_own_texts(shop, tmp_path):
    options = {"study": shop.study, "treated": shop.adapter, "store": shop.store.folder, "reports": tmp_path}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "experiments/suppression",
        "-m",
        "prereg",
        "-p",
        "no:cacheprovider",
    ]
    command += [f"--{name}={value}" for name, value in options.items()]
    done = subprocess.run(command, cwd=suite.locate(), capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    report = json.loads(next(tmp_path.glob("*/report.json")).read_text())
    claims = {claim["id"]: claim for claim in report["claims"]}
    reasons = {name: claim["reason"] for name, claim in claims.items() if claim["verdict"] == "not_run"}
    for name, reason in {
        "corpus_is_usable": "no corpus",
        "seeds_agree": "needs two",
        "flattening_differs_from_sham[afraid]": "--sham",
        "shift_holds_on_unseen_prompts": "unseen",
        "happy_falls": "no direction for happy",
        "good_news_flips_afraid": "good_news",
        "basis_beats_chance": "no held-out narratives",
    }.items():
        assert reason in reasons[name]
    assert claims["severity_is_tracked[exam]"]["estimate"] is not None
    assert claims["most_directions_shift"]["details"]["directions"] == 3
    for name in ("afraid_rises", "emotionality_falls", "directions_survive_fine_tune"):
        assert "this checkpoint only" in claims[name]["notes"]
    assert report["model"]["id"] == str(shop.base)
    (recorded,) = report["suppression"]["treatments"]
    assert recorded["revision"] == shop.experiment(shop.adapter).treated_models[0].adapter.revision
    assert not any("fine-tune" in stage["name"] or "rewrite" in stage["name"] for stage in report["stages"])
