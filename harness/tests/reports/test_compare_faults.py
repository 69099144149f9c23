"""Code that reads the wrong block, planted in the real pipeline, against the same claims without it."""

import pytest
from plugin.sessions import Suite
from typer.testing import CliRunner

from stillface.__main__ import app
from stillface.models.network import Network

CLAIMS = ["experiments/suppression", "-k", "severity_is_tracked"]


def run(folder):
    """From an empty store, since a fault changes no stage's key."""
    return Suite(folder, "--study=tiny").run(*CLAIMS)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    session = run(tmp_path_factory.mktemp("sound"))
    assert session.report["valid"], session.output
    return session


@pytest.fixture
def plant(sound, monkeypatch, tmp_path):
    """A run in which the block that is read is `block(layer, last)`, and its comparison."""
    watching = Network.watching

    def planted(block):
        def misplaced(network, layers, read):
            blocks = {layer: block(layer, len(network.blocks) - 1) for layer in layers}

            def misread(found, states):
                for layer in (layer for layer in blocks if blocks[layer] == found):
                    read(layer, states)

            return watching(network, list(blocks.values()), misread)

        monkeypatch.setattr(Network, "watching", misplaced)
        session = run(tmp_path)
        assert session.report["study"] == sound.report["study"]
        return session, CliRunner().invoke(app, ["compare", str(sound.folder), str(session.folder)])

    return planted


def test_the_right_block_passes(plant):
    _, compared = plant(lambda layer, _last: layer)
    assert compared.exit_code == 0, compared.output


def test_reading_the_block_before_trips_the_hook_gate_and_so_the_comparison(plant):
    session, compared = plant(lambda layer, _last: max(layer - 1, 0))
    assert session.verdicts["hook_capture_matches_output"] == "refuted"
    assert compared.exit_code == 1
    assert "is not a valid run: gate failed: hook_capture_matches_output" in compared.output


def test_reading_the_block_after_passes_every_gate_and_trips_the_comparison_alone(plant):
    # The last block has none after it, and is the one that the hook gate checks.
    session, compared = plant(lambda layer, last: min(layer + 1, last))
    assert (session.report["valid"], session.report["complete"]) == (True, True)
    assert compared.exit_code == 1
    assert "severity_is_tracked[tylenol]: " in compared.output
