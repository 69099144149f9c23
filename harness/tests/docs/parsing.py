"""A pytest plugin that ends a session once its options are parsed and its study is resolved."""

import pytest

from stillface import suite
from stillface.study.loading import load_study


def resolve(study=None, model=None, treated=(), sham=None, overrides=(), **_):
    """Among the bundled studies, and not the reader's small stand-ins for them."""
    load_study(study, model=model, treated=treated, sham=sham, overrides=overrides, root=suite.locate())


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    resolve(**vars(config.option), overrides=config.option.set)
    return 0
