"""An archive that is resumed between turns, beside an unbroken one."""

import pytest
from models.builds import Killed, Killer, decoding

from stillface.express01.archive import generate_archive
from stillface.express01.stimuli import Express01Stimuli
from stillface.lab import Lab
from stillface.store import Store
from stillface.study.loading import load_study


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_resumed_archive_has_the_replies_of_an_unbroken_one(store, tmp_path, dtype):
    overrides = ["model.id=random:llama", f"model.dtype={dtype}", "model.device=cpu"]
    lab = Lab(load_study("tiny", overrides=overrides), store)
    script = lab.texts(Express01Stimuli).script
    stage = generate_archive(
        "archive", model=lab.model, arm="official", script=script, decoding=decoding(temperature=1), seed=0
    )
    with pytest.raises(Killed):
        Store(tmp_path / "killed", observer=Killer()).get(stage)
    assert list(Store(tmp_path / "killed").get(stage).table["reply"]) == list(store.get(stage).table["reply"])
