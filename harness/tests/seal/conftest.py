import pytest
from seal.desks import Desk


@pytest.fixture(scope="package")
def originals(tmp_path_factory):
    unsealed = Desk(tmp_path_factory.mktemp("desks") / "unsealed")
    sealed = unsealed.copy(unsealed.folder.with_name("sealed"))
    code, output = sealed.freeze()
    assert code == 0, output
    return unsealed, sealed


@pytest.fixture
def unsealed(originals, tmp_path):
    return originals[0].copy(tmp_path / "unsealed")


@pytest.fixture
def sealed(originals, tmp_path):
    """A copy, so every test of it also shows that a seal outlives a move."""
    return originals[1].copy(tmp_path / "sealed")
