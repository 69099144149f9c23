import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from stillface.__main__ import app
from stillface.errors import InputError, NotRun
from stillface.experiment import FixtureDesign
from stillface.judges.interface import Role
from stillface.lab import Lab
from stillface.models import costs, loading, machines
from stillface.models.handles import Model
from stillface.planning import plans
from stillface.planning.designs import lay_out, stages_of, walk
from stillface.planning.plans import Plan
from stillface.planning.preflight import check_study
from stillface.store import Result, Store, staged
from stillface.study.loading import load_study
from stillface.suppression.design import Suppression

EXPERIMENTS = ["suppression", "express01"]
# Nothing here is computed, so nothing is ever sent to this address.
CLAUDE = [
    f"{role}.{field}"
    for role in ("judge", "rewriter")
    for field in ("kind=claude", "base_url=http://127.0.0.1")
]
LARGE = ["model.id=random:qwen3.5-27b", "model.dtype=bfloat16", "model.device=cpu"]


@staged(version=1)
def constant(work, *, value):
    return Result()


@pytest.fixture(autouse=True)
def no_weights(monkeypatch):
    monkeypatch.setattr(loading, "load_network", lambda *_, **__: pytest.fail("weights were loaded"))


@pytest.fixture
def small_machine(monkeypatch):
    monkeypatch.setattr(plans, "memory_of", lambda device: 32e9)


@pytest.fixture
def new_lab(store):
    return lambda *overrides: Lab(load_study("tiny", overrides=overrides), store)


@pytest.fixture
def loads_of(new_lab):
    def by_name(*overrides):
        lab = new_lab(*overrides)
        return {
            step.stage.name: step.load for step in Plan(lab, stages_of(lay_out(lab, ["suppression"]))).steps
        }

    return by_name


def command(store, *overrides):
    options = ["--study=tiny", f"--store={store.folder}", *(f"--set={field}" for field in overrides)]
    return CliRunner().invoke(app, ["plan", *options], env={"COLUMNS": "120"})


def test_a_design_lists_the_stages_of_the_fixtures_asked_for_and_none_that_the_study_lacks():
    def absent():
        raise NotRun("not in this study")

    class Listed(FixtureDesign):
        def by_fixture(self):
            return {
                "a": lambda: [constant("a", value=1), None],
                "b": absent,
                "c": lambda: [constant("c", value=3)],
            }

    assert [stage.name for stage in Listed(None).stages()] == ["a", "c"]
    assert [stage.name for stage in Listed(None).stages_for({"b", "c", "claim"})] == ["c"]


def test_a_walk_lists_shared_stages_once_and_none_that_a_run_would_skip(store):
    first = constant("first", value=1)
    left, right = constant("left", value=[first]), constant("right", value=[first, 2])

    def listed():
        return [(stage.name, stored) for stage, stored in walk([left, right], store)]

    assert listed() == [("first", False), ("left", False), ("right", False)]
    store.ensure([left])
    assert listed() == [("first", True), ("left", True), ("right", False)]
    store.ensure([right])
    (store._place(first) / "result.json").unlink()
    assert listed() == [("left", True), ("right", True)]


def test_the_command_lists_stages_and_totals_and_computes_nothing(store, new_lab):
    store.ensure([Suppression(new_lab()).anchor_check])
    result = command(store)
    assert result.exit_code == 0, result.exception
    assert re.search(r"anchor_check +yes", result.output)
    assert re.search(r"fine-tune 1 +no +\d+ s +[\d.]+ GB +0 +\$0.00", result.output)
    assert re.search(r"total +1 of \d+ +\d+ s +[\d.]+ GB +0 +\$0.00", result.output)
    assert "These are estimates" in result.output
    assert len(list(store.folder.glob("stages/*"))) == 1


def test_every_stage_that_calls_claude_or_works_a_model_has_an_estimate(new_lab):
    lab = new_lab(*CLAUDE)
    stages = [step.stage for step in Plan(lab, stages_of(lay_out(lab))).steps]
    costly = {s.kind.name for s in stages if any(s.inputs_of_type(Role | Model)) and not s.kind.cost}
    assert {kind for kind in costly if not kind.startswith(("check_", "read_"))} == set()


def test_calls_follow_the_studys_sizes(loads_of):
    found = loads_of(*CLAUDE, "sampling.base_samples=3", "sampling.treated_samples=2", "judge.rescored=200")
    prompts, seeds, scales = 60, 2, 2
    assert found["base_replies"].calls == prompts * 3 * scales
    assert found["treated_replies"].calls == prompts * 2 * seeds * scales
    assert found["second_scoring"].calls == prompts * 3 + 200
    assert found["judge rewrites"].calls == found["rewrite replies"].calls * scales > 0


def test_cost_follows_prices_and_batches_halve_it(loads_of):
    def cost(*overrides):
        return loads_of(*CLAUDE, *overrides)["base_replies"].dollars

    assert cost() > 0
    assert cost("judge.batches=true", "judge.input_price=15", "judge.output_price=75") == pytest.approx(
        1.5 * cost()
    )


def test_time_and_memory_follow_the_settings(loads_of):
    plain = loads_of(*LARGE)
    changed = loads_of(
        *LARGE,
        "training.epochs=3",
        "sampling.base_samples=2",
        "basis.search=[1, 7]",
        "training.checkpointing=true",
    )
    for name, factor in {"fine-tune 0": 3, "capture base": 2}.items():
        assert changed[name].seconds == pytest.approx(factor * plain[name].seconds)
    assert changed["sample base"].seconds > plain["sample base"].seconds
    assert 53.7e9 < changed["fine-tune 0"].memory < plain["fine-tune 0"].memory


def test_the_gpu_rates_give_back_the_h100_measurements(new_lab, monkeypatch):
    model = new_lab(*LARGE).model
    monkeypatch.setattr(Model, "device", "cuda")
    monkeypatch.setattr(costs, "memory_of", lambda device: 85e9)
    step = costs.backward(model, 640, at_once=640)
    assert (step.seconds, step.memory) == pytest.approx((0.17, 68e9), rel=0.05)
    assert costs.reading(model, 103e3, last_block=53).seconds == pytest.approx(7.3, rel=0.05)
    assert costs.sampling(model, 116, prompt=64, reply=1024).seconds == pytest.approx(45.6, rel=0.1)


def test_a_model_that_will_not_fit_is_refused_with_what_to_change(new_lab, small_machine):
    with pytest.raises(
        InputError, match=r"will not fit.* 53.7 GB.* 32.0 GB; set its quantization = nf4 \(18"
    ):
        check_study(new_lab(*LARGE), experiments=["suppression"])
    lab = new_lab(*LARGE, "model.quantization=nf4")
    assert not list(Plan(lab, stages_of(lay_out(lab, ["suppression"]))).obstacles())


def test_the_table_is_still_printed_for_a_model_that_will_not_fit(store, small_machine):
    result = command(store, *LARGE)
    assert "sample base" in result.output
    assert "will not fit" in str(result.exception)


def test_a_stored_study_needs_no_memory_key_or_money(new_lab, small_machine, monkeypatch):
    lab = new_lab(*LARGE, *CLAUDE, "judge.spending_cap=0")
    designs = stages_of(lay_out(lab, ["suppression"]))
    assert len(list(Plan(lab, designs).obstacles())) == 3
    monkeypatch.setattr(Store, "has", lambda *_: True)
    assert not list(Plan(lab, designs).obstacles())


def test_a_missing_key_and_a_low_cap_are_reported_before_the_run(new_lab, monkeypatch):
    with pytest.raises(InputError, match="ANTHROPIC_API_KEY is not set"):
        check_study(new_lab(*CLAUDE), experiments=["suppression"])
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    with pytest.raises(InputError, match=r"cap is \$0.10; raise judge.spending_cap"):
        check_study(new_lab(*CLAUDE, "judge.spending_cap=0.1"), experiments=["suppression"])


def test_an_experiment_that_was_not_selected_is_not_laid_out(new_lab):
    check_study(new_lab("stimuli.disclosures=absent.csv", "model.id=random:absent"), experiments=[])


@pytest.mark.parametrize(
    ("line", "folder", "file"),
    [("0::/user/run", "", "memory.max"), ("4:memory:/user/run", "memory", "memory.limit_in_bytes")],
)
def test_the_tightest_limit_on_the_process_or_its_parents_counts(tmp_path, monkeypatch, line, folder, file):
    (tmp_path / "own").write_text(f"1:cpu:/\n{line}\n")
    (tmp_path / folder / "user/run").mkdir(parents=True)
    monkeypatch.setattr(machines, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(machines, "GROUPS", tmp_path)
    (tmp_path / folder / "user/run" / file).write_text("max\n")
    assert machines.memory_limit() is None
    (tmp_path / folder / file).write_text("2000000\n")
    (tmp_path / folder / "user" / file).write_text("1000000\n")
    assert machines.memory_limit() == machines.memory_of("cpu") == 1000000


def test_a_second_preflight_imports_no_heavy_library(new_lab, store):
    check_study(new_lab("model.device=cpu"), experiments=EXPERIMENTS)
    script = f"""
import sys
from stillface.lab import Lab
from stillface.planning.preflight import check_study
from stillface.store import Store
from stillface.study.loading import load_study

lab = Lab(load_study("tiny", overrides=["model.device=cpu"]), Store({str(store.folder)!r}))
check_study(lab, experiments={EXPERIMENTS})
print(*sorted({{"torch", "transformers", "anthropic"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_a_plan_for_a_gpu_needs_none_and_leaves_later_work_on_this_machine(store, new_lab):
    options = ["plan", "--study=tiny", f"--store={store.folder}", *(f"--set={field}" for field in LARGE)]
    result = CliRunner().invoke(app, [*options, "--device=h100"])
    assert (result.exit_code, "scaled from one H100" in result.output) == (0, True)
    assert "will not fit" in str(CliRunner().invoke(app, [*options, "--device=laptop"]).exception)
    assert new_lab("model.device=cpu").model.device == "cpu"
