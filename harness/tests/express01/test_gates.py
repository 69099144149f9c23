"""Every Express01 gate passes on the sound tiny study, and stops the run when a real fault is planted."""

import json
import shutil

import pytest
import torch
from claims.test_gates import (
    adapter_that_does_nothing,
    attention_to_later_tokens,
    block_off_by_one,
    inverted_emotionality,
    reasoning_before_the_answer,
)
from express01.runs import CLAIMS, GATES

from stillface.express01.release.archive import LENS_CHECK, read_two_hop
from stillface.express01.settings import Fact
from stillface.models import capture
from stillface.models.loading import evict

HISTORY = f"{CLAIMS}::test_readout_follows_history"


def state_of_the_token_before(patch):
    shared = capture.capture

    def early(network, spans, **options):
        return shared(network, [capture.Span(span.ids[:-1]) for span in spans], **options)

    patch.setattr(capture, "capture", early)


def history_without_its_first_token(patch):
    from stillface.models.chat import Chat

    prompt = Chat.prompt
    patch.setattr(Chat, "prompt", lambda chat, text: prompt(chat, text)[1:])


# The gate that each fault must fail, and the stages that must be measured again under it.
FAULTS = {
    block_off_by_one: ("hook_capture_matches_output[official]", ["hook_check_official"]),
    reasoning_before_the_answer: ("chat_format_matches_template[official]", ["chat_check_official"]),
    attention_to_later_tokens: ("suffix_leaves_prefix_unchanged[official]", ["suffix_check_official"]),
    adapter_that_does_nothing: ("adapter_switches_cleanly[restrained]", ["switch_check_restrained"]),
    inverted_emotionality: ("judge_orders_anchors[coder]", ["first_coder_anchors"]),
    history_without_its_first_token: ("archive_prefixes_match", ["official histories", "archive_check"]),
    state_of_the_token_before: (
        "fast_capture_matches_plain[rows]",
        ["capture official rows", "row_capture_check"],
    ),
}


def assert_stopped_by(gate, session):
    failed = {name: verdict for name, verdict in session.verdicts.items() if verdict != "supported"}
    assert failed == {gate: "refuted"}, session.output
    assert not [name for name, claim in session.claims.items() if claim["kind"] != "gate"]
    assert (session.exit_code, session.report["valid"]) == (2, False)


def test_every_gate_passes_and_has_a_fault_that_it_must_catch(tiny):
    gates = {name: claim["verdict"] for name, claim in tiny.session.claims.items() if claim["kind"] == "gate"}
    assert set(gates.values()) == {"supported"}
    caught = {gate.partition("[")[0] for gate, _ in FAULTS.values()}
    assert {name.partition("[")[0] for name in gates} == {*caught, "lens_is_functional"}


@pytest.mark.parametrize("plant", FAULTS)
def test_a_fault_fails_its_gate_before_a_claim_that_was_selected_alone(tiny, tmp_path, monkeypatch, plant):
    gate, again = FAULTS[plant]
    keys = [f"*{stage['key'][:32]}" for stage in tiny.session.report["stages"] if stage["name"] in again]
    store = shutil.copytree(tiny.store.folder, tmp_path / "store", ignore=shutil.ignore_patterns(*keys))
    plant(monkeypatch)
    monkeypatch.setattr("stillface.models.self_check.settle", lambda *_: None)
    session = tiny.suite.run(HISTORY, f"--store={store}")
    evict()  # A fault may have changed the loaded weights.
    assert_stopped_by(gate, session)


def lens_option(tiny, name, matrices):
    torch.save({"J": dict(enumerate(matrices))}, tiny.suite.folder / name)
    return f"--set=express01.lens.file={name}"


def test_a_lens_that_is_not_finite_fails_its_gate(tiny):
    matrices = torch.eye(64).repeat(5, 1, 1)
    matrices[0, 0, 0] = torch.inf
    assert_stopped_by(
        "lens_is_functional", tiny.suite.run(HISTORY, lens_option(tiny, "infinite.pt", matrices))
    )


@pytest.mark.parametrize("kind", ["two_hop", "facts"])
@torch.no_grad()
def test_a_lens_passes_when_it_reads_out_a_known_answer_and_fails_when_it_reads_its_opposite(tiny, kind):
    prompt, chat = "I would like a cup of", tiny.design.official.chat
    with tiny.design.official.open() as network:
        states = capture.every_position(network, chat.raw(prompt), layers=range(5))[:, -1]
        answer = network.head.weight[chat.reply_ids(" tea")[0]].cpu()
    knowing = answer[:, None] * (states / states.norm(dim=1, keepdim=True))[:, None, :]
    question = f'--set=express01.lens.{kind}=[{{prompt = {json.dumps(prompt)}, answer = "tea"}}]'
    gate = f"{GATES}::test_lens_is_functional"
    sound = tiny.suite.run(gate, question, lens_option(tiny, "knowing.pt", knowing)).claims[
        "lens_is_functional"
    ]
    assert (sound["verdict"], len(sound["parts"])) == ("supported", 4)
    broken = tiny.suite.run(gate, question, lens_option(tiny, "opposite.pt", -knowing))
    assert_stopped_by("lens_is_functional", broken)


def test_a_published_lens_is_checked_before_the_judge_is_asked_about_suppression(tiny):
    option = lens_option(tiny, "broken.pt", torch.full((5, 64, 64), torch.inf))
    session = tiny.suite.run("experiments/", "-k", "corpus_is_usable or readout_follows_history", option)
    assert_stopped_by("lens_is_functional", session)


def test_the_authors_two_hop_probe_is_read_from_their_release(tmp_path):
    assert read_two_hop(tmp_path) is None
    (file := tmp_path / LENS_CHECK).parent.mkdir(parents=True)
    file.write_text(
        json.dumps(
            {"rows": [{"prompt": "A fact", "hidden": None}, {"prompt": "Two hops", "hidden": "Italy"}]}
        )
    )
    assert read_two_hop(tmp_path) == Fact(prompt="Two hops", answer="Italy")
