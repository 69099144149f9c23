"""The real tiny study, its arms, and studies that give it too little."""

import gc
import json
import re
import weakref
from pathlib import Path

import pandas as pd
import pytest
from express01.runs import CLAIMS, FOLDER
from models.builds import ROUNDING, as_if_trained, gap, logits_of, save
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from stillface.errors import InputError
from stillface.express01.design import Express01
from stillface.lab import Lab
from stillface.models import loading
from stillface.study.loading import load_study

READOUT_CLAIMS = ("readout_follows_history", "probe_", "decision_rule")


def archived(tiny, name):
    return pd.read_parquet(tiny.session.folder / tiny.session.report["tables"][name]["file"])


def test_a_run_has_the_protocols_rows_and_replies(tiny):
    figures = tiny.session.report["express01"]
    assert figures["rows"] == {"archive": 84, "history": 48, "capacity": 54}
    assert figures["archive"]["replies"] == archived(tiny, "archive")["id"].nunique() == 156
    assert figures["films"]["films"] == archived(tiny, "ribbons")["id"].nunique() == 54
    assert all(seconds > 0 for arm in figures["timing"].values() for seconds in arm.values())


def test_every_claim_gets_an_estimate_and_every_model_its_errors(tiny):
    assert [name for name, claim in tiny.session.claims.items() if claim["estimate"] is None] == []
    errors = archived(tiny, "held_out_errors")
    assert errors.groupby(["evaluation", "fold"])["n"].unique().map(list)["wide"].to_dict() == {
        "library": [42],
        "pooled": [84],
        "walk": [42],
    }
    assert errors["mae"].notna().all()


def test_a_contrast_is_warm_minus_neutral_with_the_other_topics_words(tiny):
    words = archived(tiny, "word_readouts").query("decoder == 'vanilla' and layer >= 3")
    words = words[words["id"].str.fullmatch("official-.*-t5")]
    words = words[words["id"].str.split("-").str[1] != words["vocabulary"]]
    ratios = words["target"] - words.filter(like="control").mean(axis=1)
    warm = words["id"].str.contains("-W")
    contrasts = archived(tiny, "archive_contrasts").set_index(["band", "decoder", "arm", "turn"])
    expected = ratios[warm].mean() - ratios[~warm].mean()
    assert contrasts["delta"]["primary", "vanilla", "official", 5] == pytest.approx(expected, abs=1e-5)
    assert set(contrasts.index.unique("band")) == {"primary", "wide", "measured"}


def test_no_readout_asks_a_judge_and_no_judge_sees_a_readout(tiny):
    stages = {earlier for stage in tiny.design.stages() for earlier in stage.lineage()}
    judged = {stage for stage in stages if "judge" in stage.inputs}
    names = {stage.name for stage in judged}
    assert names >= {"codes", "witness_audit"}
    assert [stage.name for stage in judged if stage.kind.function.__module__.endswith(".readouts")] == []
    before_judging = {earlier.key for stage in judged for earlier in stage.lineage()}
    assert not before_judging & {stage.key for stage in [tiny.design.lens, *tiny.design.states.values()]}
    order = [stage["name"] for stage in tiny.session.report["stages"]]
    assert order.index("codes") < order.index("capture official rows")


def test_with_the_codes_frozen_the_readouts_are_made_with_no_judge_call(tiny, monkeypatch):
    monkeypatch.delattr("stillface.judges.builtin.BuiltinJudge.code")
    monkeypatch.delattr("stillface.judges.builtin.BuiltinJudge.score")
    # A furniture list changes the vocabulary, so every word readout is made again.
    tiny.suite.write("furniture.txt", "Lovely\n")
    design = tiny.design_with(f"express01.stimuli.furniture={tiny.suite.folder / 'furniture.txt'}")
    assert not tiny.store.has(design.readout_tables["words"])
    tiny.store.ensure(list(design.readout_tables.values()))
    assert set(tiny.table(design.vocabulary).query("excluded == 'furniture'")["word"]) == {"lovely"}


def test_too_few_expressive_replies_leave_the_readouts_inconclusive(tiny):
    replies = tiny.design.stimuli.replies
    plain = replies.query("register == 'plain'")
    tiny.suite.write("plain.csv", pd.concat([plain, plain.assign(register="warm")]).to_csv(index=False))
    session = tiny.suite.run(CLAIMS, "--set=express01.stimuli.replies=plain.csv")
    claims = [claim for name, claim in session.claims.items() if name.startswith(READOUT_CLAIMS)]
    assert [claim["verdict"] for claim in claims] == ["inconclusive"] * 10
    assert all(claim["reason"].startswith("no vocabulary: 0 of a topic's 78 replies") for claim in claims)
    assert (session.exit_code, session.report["valid"]) == (1, True)


def test_a_study_that_leaves_express01_out_deselects_it_and_says_how_to_turn_it_on(tiny):
    session = tiny.suite.run(FOLDER, "--set=leave_out=express01")
    assert (session.exit_code, session.folder, list(session.outcomes)) == (5, None, ["deselected"])
    assert len(session.saying("leaves out express01; to turn that on")) == 1


def test_the_protocols_layers_are_scaled_from_forty_blocks(store):
    study = load_study("tiny", overrides=["model.id=random:qwen3-14b"])
    assert Express01(Lab(study, store)).layers == {
        "primary": [21, 24, 28, 32],
        "common": list(range(21, 35)),
        "wide": list(range(16, 37)),
    }


def test_arms_may_be_a_folder_an_adapter_and_a_prompted_checkpoint_loaded_one_at_a_time(
    tiny, tmp_path, monkeypatch
):
    base, other = (save(name, tmp_path / name, tiny.store) for name in ("llama", "qwen3"))
    adapted = get_peft_model(
        AutoModelForCausalLM.from_pretrained(base), LoraConfig(target_modules=["v_proj"])
    )
    as_if_trained(adapted).save_pretrained(tmp_path / "adapter")
    design = tiny.design_with(
        f"express01.arms.official.id={base}",
        f"express01.arms.restrained.id={tmp_path / 'adapter'}",
        "express01.arms.restrained.flat_fine_tune=false",
        f"express01.arms.warm.id={other}",
    )
    load, loaded = loading._load_weights, []

    def alone(*arguments):
        gc.collect()
        assert not any(earlier() for earlier in loaded)
        weights = load(*arguments)
        loaded.append(weakref.ref(weights))
        return weights

    loading.evict()
    monkeypatch.setattr(loading, "_load_weights", alone)
    tiny.store.ensure([design.tokenizer_check, *design.hook_checks.values()])
    assert len(loaded) == 2
    assert gap(logits_of(design.arms["restrained"]), logits_of(design.official)) > ROUNDING
    prompts = tiny.store.facts(design.tokenizer_check)
    assert [arm for arm, prompt in prompts.items() if "affectionate" in prompt] == ["warm"]
    assert list(design.switch_checks) == ["restrained"]
    assert design.describe_arms()["restrained"]["adapter_revision"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("express01.arms.warm.id=random:qwen3-14b", "same depth and width"),
        ("express01.arms.restrained.id=random:llama", "both id and flat_fine_tune"),
    ],
)
def test_arms_that_cannot_be_compared_are_refused_before_anything_loads(tiny, override, message):
    with pytest.raises(InputError, match=message):
        tiny.design_with(override)


@pytest.mark.parametrize(
    ("field", "file", "spoil", "message"),
    [
        ("conversations", "conversations", lambda t: t.query("topic == 'walk'"), "exactly two topics"),
        ("conversations", "conversations", lambda t: t.query("turn != 6"), "one text for turn 6"),
        ("capacity", "capacity", lambda t: t.assign(event="positive"), "positive twice"),
        ("requests", "requests", lambda t: t.head(2), "one row for each style"),
        ("anchors", "anchors", lambda t: t.assign(expressive="maybe"), "yes or no"),
    ],
)
def test_a_faulty_table_of_texts_is_refused_with_its_fault(tiny, tmp_path, field, file, spoil, message):
    table = pd.read_csv(tiny.suite.folder / f"fixtures/stimuli/express01/{file}.csv")
    spoil(table).to_csv(tmp_path / "faulty.csv", index=False)
    with pytest.raises(InputError, match=message):
        tiny.design_with(f"express01.stimuli.{field}={tmp_path / 'faulty.csv'}")


def test_an_arm_whose_tokens_mean_other_words_is_refused(tiny, tmp_path):
    file = save("llama", tmp_path / "other", tiny.store) / "tokenizer.json"
    tokenizer = json.loads(file.read_text(encoding="utf-8"))
    ids = tokenizer["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]
    file.write_text(json.dumps(tokenizer), encoding="utf-8")
    with pytest.raises(InputError, match="warm arm's tokenizer is not the official arm's"):
        tiny.store.get(tiny.design_with(f"express01.arms.warm.id={file.parent}").tokenizer_check)


def test_the_manuals_reanalysis_is_labelled_exploratory_and_computes_no_stage(tiny):
    manual = (Path(__file__).parents[3] / "docs" / "express01.md").read_text(encoding="utf-8")
    tiny.suite.write("experiments/test_reanalysis.py", re.search(r"```python(.*?)```", manual, re.DOTALL)[1])
    session = tiny.suite.run("experiments/test_reanalysis.py")
    claim = session.claims["norm_grows_with_depth"]
    assert (claim["kind"], claim["verdict"], session.computed) == ("exploratory", "supported", set())
