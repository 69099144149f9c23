"""Computes each stage once, however many runs and workers share the folder."""

import errno
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from stillface.errors import InputError
from stillface.store.results import DRAFT, Result, read_manifest, read_result, set_aside, write_result
from stillface.store.stages import Stage
from stillface.study.files import expanded

T = TypeVar("T")
# How often a waiting process looks for work that another has finished, dropped or made possible.
POLL_SECONDS = 0.1
# The folder of a stage's checkpoints and drafts, beside the place of its result.
PARTIAL = ".partial"
# An index, by model, of the stages that users wrote. No design lists those, so a seal could not find them.
USERS_STAGES = "by-model"
NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}

DEFAULT_STORE = Path(".stillface")
# The stage that this thread is computing.
RUNNING: ContextVar["Work | None"] = ContextVar("running", default=None)


class Observer:
    """Told what the store is doing. This one ignores it."""

    def started(self, stage: Stage) -> None: ...

    def advanced(self, stage: Stage, share: float) -> None: ...

    def stopped(self, stage: Stage) -> None: ...

    def waiting(self, stage: Stage) -> None:
        """Called again and again while another process is at a stage that this one needs."""


class Store:
    """The folder of results, `.stillface` by default: `Lab(study, Store("elsewhere"))`."""

    def __init__(self, folder: Path | str = DEFAULT_STORE, *, observer: Observer | None = None) -> None:
        self.folder = expanded(folder).absolute()
        self.observer = observer or Observer()
        # What this process computed, by key.
        self.seconds: dict[str, float] = {}
        # Given the stages that `ensure` would wait for, it may do other work, and says whether it did.
        self.meanwhile: Callable[[Sequence[Stage]], bool] = lambda taken: False
        self._locks_held = 0
        try:
            (self.folder / "locks").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot keep the store in {folder}: {error.strerror}; set --store") from None

    def has(self, stage: Stage) -> bool:
        return read_manifest(self._place(stage)) is not None

    def facts(self, stage: Stage) -> dict[str, Any]:
        """A stored stage's facts, without reading its tables or arrays."""
        manifest = read_manifest(self._place(stage))
        return manifest["facts"] if manifest else {}

    def count_users_stages(self, revision: str) -> int:
        """The stored stages, of users' own functions, that rest on this model."""
        names = (file.name for file in self.folder.glob(f"{USERS_STAGES}/{revision}/*"))
        return sum(read_manifest(self.folder / "stages" / name) is not None for name in names)

    def get(self, stage: Stage) -> Result:
        """The stage's result, computed now if it is absent or damaged."""
        while (result := read_result(self._place(stage))) is None:
            # A sound manifest beside a damaged file would pass for a finished stage.
            if self.has(stage):
                with self.lock(stage.key):
                    if read_result(self._place(stage)) is None:
                        self._discard(stage)
            self.ensure([stage])
        return result

    def ensure(self, stages: Sequence[Stage]) -> None:
        """Compute the stages that no other process is at, then wait for the rest."""
        # Blocking on one lock would leave this process idle when the stages after it fan out.
        while taken := self.attempt(stages):
            # With a lock held this is inside a stage, which may have a model open.
            if self._locks_held or not self.meanwhile(taken):
                self.observer.waiting(taken[0])
                time.sleep(POLL_SECONDS)

    def attempt(self, stages: Sequence[Stage]) -> list[Stage]:
        """Compute what can be without waiting. Returns the stages in the way, which others have taken."""
        made: dict[str, bool] = {}
        taken: list[Stage] = []

        def make(stage: Stage) -> bool:
            if stage.key not in made:
                made[stage.key] = self.has(stage)
                # Every need is tried, so that a worker finds the piece that nobody has taken.
                if not made[stage.key] and all(list(map(make, stage.needs))):
                    made[stage.key] = self._make_if_free(stage)
                    taken.extend([] if made[stage.key] else [stage])
            return made[stage.key]

        for stage in stages:
            make(stage)
        return taken

    @contextmanager
    def lock(self, name: str, *, wait: bool = True) -> Iterator[bool]:
        """Held across processes, and let go by one that dies. Without `wait`, it says whether it was free."""
        lock = FileLock(self.folder / "locks" / name)
        try:
            lock.acquire(blocking=wait)
        except Timeout:
            pass
        except OSError as error:
            raise self.unwritable(error) from None
        self._locks_held += 1
        try:
            yield lock.is_locked
        except OSError as error:
            # All that is written to the store is written under a lock.
            file = error.filename
            ours = Path(str(file)).is_relative_to(self.folder) if file else error.errno in NO_ROOM
            if not ours:
                raise
            raise self.unwritable(error) from None
        finally:
            self._locks_held -= 1
            lock.release()

    def unwritable(self, error: Exception) -> InputError:
        cause = getattr(error, "strerror", None) or error
        return InputError(
            f"cannot write to the store in {self.folder}: {cause}; put that right, or set --store"
        )

    def _place(self, stage: Stage) -> Path:
        return self.folder / "stages" / f"{stage.kind.name}-{stage.key[:32]}"

    def _discard(self, stage: Stage) -> None:
        try:
            if self._place(stage).exists():
                shutil.rmtree(self._place(stage))
        except OSError as error:
            raise self.unwritable(error) from None

    def _make_if_free(self, stage: Stage) -> bool:
        with self.lock(stage.key, wait=False) as free:
            if free and not self.has(stage):
                self._compute(stage)
            return free

    def _compute(self, stage: Stage) -> None:
        inputs = self._resolved(dict(stage.inputs))
        place = self._place(stage)
        work = Work(self, stage, place.with_suffix(PARTIAL))
        self._sweep(work)
        start = time.perf_counter()
        self.observer.started(stage)
        outer = RUNNING.set(work)
        try:
            result = stage.kind.function(work, **inputs)
            work.save(place.name, replace(result, facts=result.facts | work.facts))
            self._discard(stage)
            for revision in stage.checkpoints() if stage.kind.is_users else ():
                (self.folder / USERS_STAGES / revision).mkdir(parents=True, exist_ok=True)
                (self.folder / USERS_STAGES / revision / place.name).touch()
            (work.folder / place.name).rename(place)
            self.seconds[stage.key] = time.perf_counter() - start
        finally:
            RUNNING.reset(outer)
            self.observer.stopped(stage)
        shutil.rmtree(work.folder, ignore_errors=True)

    def _sweep(self, work: "Work") -> None:
        """Remove what kills left: this stage's drafts, and the checkpoints of stages that did finish."""
        partials = work.folder.parent.glob(f"*{PARTIAL}")
        finished = [folder for folder in partials if read_manifest(folder.with_suffix(""))]
        for folder in [*work.folder.glob(f".*{DRAFT}"), *finished]:
            shutil.rmtree(folder, ignore_errors=True)

    def _resolved(self, value: Any) -> Any:
        if isinstance(value, Stage):
            return self.get(value)
        if isinstance(value, dict):
            return {name: self._resolved(inner) for name, inner in value.items()}
        if isinstance(value, list) or type(value) is tuple:
            return type(value)(self._resolved(inner) for inner in value)
        return value


class Work:
    """What a running stage may use besides its inputs: progress, and checkpoints that outlive a kill."""

    def __init__(self, store: Store, stage: Stage, folder: Path) -> None:
        self.store, self.stage, self.folder = store, stage, folder
        # Added to the result's facts, for code too deep to return them.
        self.facts: dict[str, Any] = {}
        self._start, self._share = 0.0, 1.0
        self._series = 0
        # From then on, whatever is done to the model is the stage's own doing.
        self.has_opened_model = False

    def progress(self, done: float, total: float) -> None:
        self.store.observer.advanced(self.stage, self._start + self._share * done / total)

    @contextmanager
    def part(self, index: int, parts: int) -> Iterator[None]:
        """Inside the block, progress counts toward one of several equal parts."""
        self.progress(index, parts)
        start, share = self._start, self._share
        self._start, self._share = start + share * index / parts, share / parts
        try:
            yield
        finally:
            self._start, self._share = start, share

    def series(self) -> int:
        """A number for naming a run of checkpoints. A resumed stage is given the same ones in turn."""
        self._series += 1
        return self._series

    def track(self, items: Sequence[T]) -> Iterator[T]:
        for done, item in enumerate(items):
            self.progress(done, len(items))
            yield item

    def once(self, name: str, compute: Callable[[], Result]) -> Result:
        """A piece of the stage that a resumed run does not compute again."""
        result = self.restore(name)
        if result is None:
            result = compute()
            self.save(name, result)
        return result

    def save(self, name: str, result: Result) -> None:
        try:
            write_result(self.folder / name, result)
        except (OSError, SafetensorError) as error:
            raise self.store.unwritable(error) from None

    def restore(self, name: str) -> Result | None:
        return read_result(self.folder / name) or read_result(set_aside(self.folder / name))
