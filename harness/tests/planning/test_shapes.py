import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from stillface.models import random
from stillface.models.checkpoints import Checkpoint
from stillface.models.handles import Model
from stillface.models.shapes import Shape
from stillface.study.loading import load_study

SHAPES = {name: {"vocab_size": 500, **shape} for name, shape in random.SHAPES.items()}
SHAPES["gpt2"] = {"model_type": "gpt2"}


def shape_of(name, store, folder):
    settings = dict(SHAPES[name])
    config = AutoConfig.for_model(settings.pop("model_type"), **settings)
    config.save_pretrained(folder)
    return Shape.of(Model(store, load_study("tiny").model, Checkpoint(name, folder, name))), config


@pytest.mark.parametrize("name", SHAPES)
def test_the_count_from_the_config_is_that_of_the_built_model(name, store, tmp_path):
    shape, config = shape_of(name, store, tmp_path)
    with torch.device("meta"):
        built = AutoModelForCausalLM.from_config(config)
    assert shape.parameters == pytest.approx(built.num_parameters(), rel=0.02)


def test_a_token_meets_only_its_own_experts(store, tmp_path):
    shape, config = shape_of("qwen3_moe", store, tmp_path)
    idle = config.num_experts - config.num_experts_per_tok
    assert shape.stored - shape.active == shape.depth * idle * 3 * shape.width * config.moe_intermediate_size


def test_the_27b_models_cache_is_the_measured_one(store, tmp_path):
    shape, _ = shape_of("qwen3.5-27b", store, tmp_path)
    assert (2 * shape.cache, round(4 * shape.state / 1e6)) == (64 * 1024, 151)
