"""Progress with time remaining: a live bar on a terminal, and a line now and then in a log."""

import time
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn

from stillface.store import Observer, Stage

LOG_SECONDS = 15


class ProgressDisplay(Observer):
    def __init__(self, stream: TextIO, *, live: bool) -> None:
        self._stream, self._live = stream, live
        self._bars = Progress(
            TextColumn("  {task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            console=Console(file=stream),
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=300,
            get_time=time.monotonic,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._tasks: dict[str, TaskID] = {}
        self._logged = 0.0
        # When this process began to wait for each stage, or None once it has said so.
        self._awaited: dict[str, float | None] = {}

    def started(self, stage: Stage) -> None:
        if self._live and not self._tasks:
            self._bars.start()
        self._tasks[stage.key] = self._bars.add_task(stage.name, total=None)
        self._logged = time.monotonic()

    def advanced(self, stage: Stage, share: float) -> None:
        self._bars.update(self._tasks[stage.key], completed=share, total=1)
        if not self._live and time.monotonic() - self._logged > LOG_SECONDS:
            self._logged = time.monotonic()
            task = next(task for task in self._bars.tasks if task.id == self._tasks[stage.key])
            left = f", {task.time_remaining:.0f} s left" if task.time_remaining is not None else ""
            print(f"  {stage.name}: {share:.0%}{left}", file=self._stream, flush=True)

    def waiting(self, stage: Stage) -> None:
        since = self._awaited.setdefault(stage.key, time.monotonic())
        if since is not None and time.monotonic() - since > LOG_SECONDS:
            self._awaited[stage.key] = None
            print(f"  {stage.name}: waiting for another run or worker", file=self._stream, flush=True)

    def stopped(self, stage: Stage) -> None:
        self._bars.remove_task(self._tasks.pop(stage.key))
        if self._live and not self._tasks:
            self._bars.stop()
