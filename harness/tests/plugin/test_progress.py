"""What is shown while a stage runs."""

import io
import re
from types import SimpleNamespace

import pytest

from stillface import progress
from stillface.store import Result, Store, staged


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def shown(tmp_path, steps, *, live):
    @staged(version=1)
    def stage(work):
        steps(work)
        return Result()

    stream = io.StringIO()
    Store(tmp_path, observer=progress.ProgressDisplay(stream, live=live)).get(stage("sample [base]"))
    return stream.getvalue()


@pytest.mark.parametrize(
    ("seconds_a_step", "lines"),
    [(1, []), (4, ["  sample [base]: 40%, 24 s left", "  sample [base]: 80%, 8 s left"])],
)
def test_a_log_gets_a_line_now_and_then_with_the_time_left(tmp_path, clock, seconds_a_step, lines):
    def steps(work):
        for _ in work.track(range(10)):
            clock.now += seconds_a_step

    assert shown(tmp_path, steps, live=False).splitlines() == lines


def test_a_terminal_gets_a_bar_and_its_cursor_back_even_after_ctrl_c(tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("TTY_COMPATIBLE", "1")

    @staged(version=1)
    def stage(work):
        work.progress(1, 2)
        raise KeyboardInterrupt

    stream = io.StringIO()
    with pytest.raises(KeyboardInterrupt):
        Store(tmp_path, observer=progress.ProgressDisplay(stream, live=True)).get(stage("sample [base]"))
    assert "sample [base]" in stream.getvalue()
    assert re.findall(r"\x1b\[\?25(.)", stream.getvalue()) == ["l", "h"]
