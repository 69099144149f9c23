"""A scheduler's SIGTERM and a closed terminal's SIGHUP end a run as Ctrl-C does: with a report."""

import signal
import threading
from collections.abc import Generator
from functools import partial

import pytest

ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, object, object]:
    running = True

    def interrupt(number: int, _frame: object) -> None:
        nonlocal running
        # Schedulers often signal twice, and the second must not cut the report short.
        if running:
            running = False
            raise KeyboardInterrupt(signal.Signals(number).name)

    for ending in ENDINGS if threading.current_thread() is threading.main_thread() else ():
        # What `nohup` or a host program has set is left alone.
        if signal.getsignal(ending) == signal.SIG_DFL:
            signal.signal(ending, interrupt)
            session.config.add_cleanup(partial(signal.signal, ending, signal.SIG_DFL))  # type: ignore[arg-type]
    try:
        return (yield)
    finally:
        running = False
