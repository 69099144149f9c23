import pytest
from plugin.sessions import Toy


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path / "suite")
