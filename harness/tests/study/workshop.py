"""A researcher's own folder: a tiny model, adapters made by plain PEFT, and a few texts."""

import json
import shutil

import torch
from models import builds
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from stillface.lab import Lab
from stillface.store import Store
from stillface.study.loading import load_study
from stillface.suppression.design import Suppression

# Two are named like columns of the readings.
EMOTIONS = ["afraid", "seed", "level"]
STUDY = """
model.dtype = "float32"
model.device = "cpu"
judge.kind = "test"
basis.layer = 3
sampling = {max_new_tokens = 4, base_samples = 1, treated_samples = 1}
stimuli = {disclosures = "disclosures.csv", narratives = "narratives.json", severity = "severity.json"}
"""


class Workshop:
    def __init__(self, folder):
        self.folder, self.store, self.study = folder, Store(folder / "store"), folder / "mine.toml"
        self.base = builds.save("llama", folder / "base", self.store)
        self.study.write_text(STUDY)
        rows = [f"d{n},{('work', 'home')[n % 2]},I lost {n} keys." for n in range(32)]
        (folder / "disclosures.csv").write_text("\n".join(["id,category,text", *rows]))
        texts = {name: [f"She felt {name} on day {n}." for n in range(3)] for name in EMOTIONS}
        (folder / "narratives.json").write_text(json.dumps(texts))
        template = {"id": "exam", "quantity": "days", "levels": [1, 2, 3], "emotion": "level", "sign": 1}
        (folder / "severity.json").write_text(json.dumps([{**template, "wordings": ["{X} days", "Day {X}"]}]))
        self.adapter, self.second = (self.train(f"lora{seed}", seed) for seed in (0, 1))

    def adapted(self, seed):
        torch.manual_seed(seed)
        config = LoraConfig(r=2, target_modules=["v_proj", "down_proj"], init_lora_weights=False)
        return get_peft_model(AutoModelForCausalLM.from_pretrained(self.base), config)

    def train(self, name, seed):
        self.adapted(seed).save_pretrained(self.folder / name)
        return self.folder / name

    def merge(self, folder):
        """The first adapter as a full checkpoint."""
        self.adapted(0).merge_and_unload().save_pretrained(shutil.copytree(self.base, folder))
        return folder

    def experiment(self, *treated, model=None, sham=None, changes=()):
        model = model or (None if treated else self.base)
        options = {"model": model and str(model), "sham": sham and str(sham), "overrides": changes}
        return Suppression(
            Lab(load_study(self.study, treated=list(map(str, treated)), **options), self.store)
        )


def edited(folder, copy, file, **changes):
    """A copy of a folder, with changes to one of its JSON files."""
    shutil.copytree(folder, copy)
    (copy / file).write_text(json.dumps(json.loads((copy / file).read_text()) | changes))
    return copy
