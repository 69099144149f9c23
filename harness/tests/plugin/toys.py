"""Tests for a toy suite, as source text."""

HOLDS = '''
def test_holds(claim):
    """The reading rises."""
    claim(Estimate(0.011, (0.009, 0.014), n=240, unit="prompts"), published=0.012).is_above(0)
'''
MISSES = '''
def test_misses(claim):
    """The seeds
    agree."""
    claim(Estimate(0.8, (0.74, 0.85), n=240), published=0.995).is_above(0.99)
'''
STRADDLES = """
def test_straddles(claim):
    claim(Estimate(0.1, (-0.1, 0.3))).is_above(0)
"""
LACKS_INPUT = """
@pytest.fixture
def sham():
    raise NotRun("the study has no sham")

def test_lacks_input(sham, claim):
    claim(sham).is_above(0)
"""
LACKS_DATA = """
@pytest.fixture
def corpus():
    raise TooLittleData("nothing to train on")

def test_lacks_data(corpus, claim):
    claim(corpus).is_above(0)
"""
MEASURES = """
def test_measures(run, claim):
    claim(run.table(numbers("readings", value=2))["value"].mean()).is_above(0)
"""


def gated(reading):
    """A gate that passes below 0.1, its test, and a claim that it protects."""
    return f'''
@pytest.fixture(scope="session")
def ruler_gate(run):
    with run.gate("ruler_is_straight", experiment="suppression") as gate:
        gate(run.table(numbers("ruler", value={reading}))["value"].max()).is_below(0.1)
    return gate

@pytest.mark.gate
def test_ruler_is_straight(ruler_gate, claim):
    """The ruler does not bend."""
    claim.shows(ruler_gate)

def test_protected(ruler_gate, claim):
    claim(1).is_above(0)
'''
