import pytest
from concept.suites import ConceptSuite
from study.workshop import Workshop


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    return Workshop(tmp_path_factory.mktemp("concept"))


@pytest.fixture
def mine(shop, tmp_path):
    return ConceptSuite(tmp_path / "mine", shop)
