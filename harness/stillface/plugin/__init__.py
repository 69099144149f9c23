"""The pytest plugin: options, markers, and the two halves that record and report.

Load it with `addopts = -p stillface.plugin`. An entry point would push these options on every project.
"""

import pytest

from stillface import suite
from stillface.errors import InputError
from stillface.experiment import Experiment
from stillface.plugin.items import EXPERIMENTS
from stillface.plugin.recording import CLAIM, RECORDER, Recorder
from stillface.plugin.reporting import Reporter
from stillface.plugin.run import Run
from stillface.statistics.verdicts import Claim

pytest_plugins = ["stillface.plugin.signals", "stillface.plugin.workers"]
MARKERS = (
    "prereg: a preregistered gate, claim or control",
    "gate: a check of the instrument; its failure stops the run",
    "control: a claim that the papers lack, on whether their result is specific",
    "exploratory: not preregistered; never affects the exit code",
    "primary: a claim that leads the report",
    "generic: a claim that almost any steady shift satisfies",
    "presumes(*claims): inconclusive if one of those claims misses; they run whatever is selected",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    option = parser.getgroup("stillface").addoption
    option(
        "--study", metavar="NAME|FILE", help="default: quick, or own with --model, --treated or --checkpoints"
    )
    option("--model", metavar="ID|DIR", help="another base model")
    option(
        "--treated",
        metavar="ID|DIR",
        action="append",
        default=[],
        help="your own adapter or checkpoint, in place of the fine-tune; repeat it for seeds",
    )
    option("--sham", metavar="ID|DIR", help="your own control fine-tune")
    option("--system", metavar="TEXT", help="the treatment is this system prompt, and nothing is trained")
    option("--checkpoints", metavar="DIR", help="the treatment is one training run's checkpoint-N folders")
    option(
        "--set", metavar="KEY=VALUE", action="append", default=[], help="any field of the study; repeatable"
    )
    option("--release", metavar="DIR", help="replay a clone of the authors' release, in place of a study")
    option("--reports", metavar="DIR", help="where runs are archived; default: reports/")
    option("--store", metavar="DIR", help="where stage results are kept; default: .stillface/")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    try:
        suite.check_lists_experiments(suite.locate(early_config.rootpath))
    except InputError as error:
        raise pytest.UsageError(str(error)) from None


def pytest_configure(config: pytest.Config) -> None:
    try:
        experiments = config.stash[EXPERIMENTS] = _experiments(config)
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
    for marker in (*MARKERS, *(f"{one.name}: {one.title}" for one in experiments)):
        config.addinivalue_line("markers", marker)
    config.stash[RECORDER] = Recorder(config)
    config.pluginmanager.register(config.stash[RECORDER], "stillface-recorder")
    # Under xdist only the controlling process writes the report.
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Reporter(config, config.stash[RECORDER]), "stillface-reporter")


def _experiments(config: pytest.Config) -> list[Experiment]:
    """From pytest's own import of conftest.py, if it has made one, so that the file runs only once."""
    root = suite.locate(config.rootpath)
    conftest = config.pluginmanager.get_plugin(str(root / "conftest.py"))
    return suite.listed_in(vars(conftest)) if conftest else suite.experiments(root)


@pytest.fixture(scope="session")
def run(pytestconfig: pytest.Config) -> Run:
    """Measures stages and archives their tables."""
    return pytestconfig.stash[RECORDER].open()


@pytest.fixture
def claim(request: pytest.FixtureRequest) -> Claim:
    """Compares an estimate with a threshold: `claim(estimate).is_above(0)`."""
    return request.node.stash[CLAIM]
