"""The manual's commands work, and its links lead somewhere."""

import re

import pytest
from docs.manual import PAGES, ROOT, Step, anchors, links, steps
from docs.reader import Desk, Reader
from loopback import KEY, Loopback, like_the_test_judge

from stillface.errors import InputError

# What is not run, and why. The files, options and study fields of these steps are still checked.
UNRUN = {
    r"^(python3 -m venv|pip install) ": "it installs; .ci/install does that",
    r"^\. \.venv/bin/activate$": "it changes the shell",
    r"^tox\b|pytest harness/tests": "it runs these tests",
    r"harness/benchmarks/": "a benchmark takes minutes, or a GPU",
    r"python -m recovery\.kills": "it takes minutes; recovery/test_kills.py runs a part",
    r"^\.ci/renew-tiny$": "it replaces the committed reference run",
    r"^git clone |stimuli\.release=": "it needs the network, or the authors' release",
    r'file = "CLONE/': "it needs the authors' basis, and a model of its width",
    r"^systemd-run ": "it needs a systemd session",
    r"ssh=| -n auto": "it needs other hosts, or GPUs",
    r"^export ANTHROPIC_API_KEY=|^pytest .*kind=claude": "judges/claude/ runs a session on a loopback server",
    r"judge\.kind=(local|openai)": "it needs a chat model; judges/ tests both kinds",
    r"judges\.offline\.validation": "it downloads the encoder",
}


def take(reader, step):
    unrun = step.language != "python" and any(re.search(pattern, step.text) for pattern in UNRUN)
    (reader.check if unrun else reader.follow)(step)


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTEST_XDIST_WORKER", raising=False)
        return Desk(tmp_path_factory.mktemp("desk"))


@pytest.fixture
def reader(desk, no_real_key, monkeypatch, tmp_path):
    with Loopback() as server:
        server.answer = like_the_test_judge
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield Reader(desk, tmp_path)


# These make suites of their own, and each has a test of its own.
OWN_SUITES = ("your-experiment.md", "your-question.md")
FOLLOWED = [page for page in PAGES if "```" in page.read_text("utf-8") and page.name not in OWN_SUITES]


@pytest.mark.parametrize("page", FOLLOWED, ids=lambda page: page.name)
def test_a_reader_can_follow_the_page(reader, page):
    for step in steps(page):
        print(step.text)
        take(reader, step)


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("make results", "neither run nor listed"),
        ("stillface verify reports/RUN --fast", "--fast"),
        ("pytest experiments/ -n auto --studdy=paper", "--studdy"),
        ("pytest experiments/ -n auto --set=sampling.heat=1", "sampling.heat"),
        ("stillface plan --set=jugde.kind=claude", "jugde"),
        ("python harness/benchmarks/absent.py", "absent.py"),
    ],
)
def test_a_wrong_or_unlisted_command_is_caught(reader, command, complaint):
    with pytest.raises((AssertionError, InputError), match=complaint):
        take(reader, Step("sh", command))


def test_every_link_and_anchor_resolves():
    broken = []
    for page, link in [(source, link) for source in PAGES for link in links(source)]:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.name}: {link}")
    assert not broken


def test_every_page_is_linked_from_another():
    linked = {(page.parent / link.partition("#")[0]).resolve() for page in PAGES for link in links(page)}
    assert set(PAGES) - linked <= {ROOT / "README.md"}
