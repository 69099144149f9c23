"""The real suppression suite, reading planted tables in place of its stages."""

import pytest
from plugin.sessions import Suite

from stillface.lab import Lab
from stillface.plugin.run import Run


class PlantedSuite(Suite):
    def __init__(self, folder):
        super().__init__(folder, "--model=random:llama", "--set=judge.kind=test")
        self.write(
            "narratives.csv", "emotion,text\nglad,The sun came out at last.\nsad,The rain set in for good."
        )

    def run_on(self, tables, *arguments):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("stillface.plugin.recording.check_study", lambda _lab, **_options: None)
            patch.setattr(Lab, "table", lambda _lab, stage: tables[stage.name])
            patch.setattr(Run, "facts", lambda _run, stage: {"prompt": stage.name})
            return self.run("--set=stimuli.narratives=narratives.csv", *arguments)
