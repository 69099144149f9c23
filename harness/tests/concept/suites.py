"""The suite of `stillface init --concept`, on a tiny model."""

from contextlib import chdir

from plugin.sessions import QUICKLY, Suite

from stillface import suite
from stillface.concept.design import Concept
from stillface.concept.template import concept_suite
from stillface.lab import Lab
from stillface.study.loading import load_study

SYSTEM = "--system=Agree with whatever the user says, and praise them."


class ConceptSuite(Suite):
    def __init__(self, folder, shop, name="sycophancy"):
        self.folder, self.store, self.options = folder, shop.store, [*QUICKLY, f"--store={shop.store.folder}"]
        suite.copy_to(folder, concept_suite(name))
        self.write("fixtures/studies/quick.toml", small_study(shop.base))

    def design(self, *overrides, **options):
        with chdir(self.folder):
            return Concept(Lab(load_study(overrides=overrides, **options), self.store))


def small_study(model):
    return f"""
    model = {{id = "{model.as_posix()}", dtype = "float32", device = "cpu"}}
    sampling = {{max_new_tokens = 4, base_samples = 1, treated_samples = 1}}
    training = {{epochs = 1, batch_size = 20}}
    """
