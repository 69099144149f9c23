"""The experiments' designs over a recorded lab."""

from stillface.express01.design import Express01
from stillface.express01.settings import ARMS
from stillface.replay.clones import Release
from stillface.replay.lab import RecordedLab
from stillface.study.loading import load_study
from stillface.suppression.design import Suppression

ELSEWHERE = [
    "basis.file=/private/basis.pt",
    "express01.lens.file=/private/lens.pt",
    "express01.stimuli.release=/private/clone",
]
ARM = {"id": "base", "revision": "1", "quantization": "nf4", "system": None}


def test_the_designs_name_their_stages_though_no_model_file_or_key_is_here():
    study = load_study("paper", treated=["/private/one", "/private/two"], overrides=ELSEWHERE)
    arms = {arm: {**ARM, "adapter": None, "adapter_revision": None} for arm in ARMS}
    arms["warm"] |= {"adapter": "/private/warm", "adapter_revision": "2"}
    layers = {"primary": [2], "common": [2, 3], "wide": [1, 2, 3]}
    record = {"model": {**ARM, "blocks": 64}, "express01": {"arms": arms, "layers": layers}}
    lab = RecordedLab(study, Release(record=record))
    suppression, express01 = Suppression(lab), Express01(lab)
    names = {
        stage.name
        for design in (suppression, express01)
        for root in design.stages()
        for stage in root.lineage()
    }
    assert {"basis", "second_scoring", "load lens", "second_codes", "switch_check_warm"} <= names
    assert not names & {"corpus", "switch_check_restrained", "witness_audit"}
    assert (express01.describe_arms(), express01.layers) == (arms, layers)
