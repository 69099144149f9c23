"""Work for a worker that would otherwise wait, such as training the sham while others train the seeds."""

import time
import traceback
from collections.abc import Callable, Collection, Sequence
from functools import cached_property

from stillface.errors import InputError, NotRun, TooLittleData
from stillface.lab import Lab
from stillface.planning.designs import lay_out, stages_of, walk
from stillface.store import Stage, Store

# How long a worker with no tests left waits for another to begin a stage. It spans their statistics.
GRACE_SECONDS = 5
POLL_SECONDS = 0.5


def is_like(stage: Stage, other: Stage) -> bool:
    """Of the same kind, and resting on no kind that `other` does not, so that the same gates protect it."""
    if stage.kind != other.kind:
        return False
    return {earlier.kind for earlier in stage.lineage()} <= {earlier.kind for earlier in other.lineage()}


class Lookahead:
    def __init__(
        self,
        lab: Lab,
        *,
        experiments: Collection[str],
        fixtures: Collection[str],
        show: Callable[[str], None],
    ) -> None:
        """`experiments` and `fixtures` are those of the selected tests."""
        self.lab, self.experiments, self.fixtures = lab, experiments, fixtures
        self.show = show

    @cached_property
    def store(self) -> Store:
        """A second view of the folder, so that this work is not listed under the test that is waiting."""
        store = Store(self.lab.store.folder, observer=self.lab.store.observer)
        store.seconds = self.lab.store.seconds
        return store

    @cached_property
    def upcoming(self) -> list[Stage]:
        """What the selected tests need and the store lacks, earliest first."""
        roots = stages_of(lay_out(Lab(self.lab.study, self.store), self.experiments), self.fixtures)
        return [stage for stage, stored in walk(roots, self.store) if not stored]

    def work(self, taken: Sequence[Stage]) -> bool:
        """Compute one upcoming stage like those that other workers have taken, if one is free."""
        for stage in self.upcoming:
            if any(is_like(stage, other) for other in taken):
                try:
                    if self.store.attempt([stage]):
                        continue
                except (InputError, NotRun, TooLittleData):
                    pass  # The test that needs the stage meets this again, and reports it as its own.
                except Exception:
                    # So does a crash, unless it came and went, as when memory ran out. So it is shown now.
                    self.show(f"{stage.name} crashed when it was begun early:\n{traceback.format_exc()}")
                self.upcoming.remove(stage)
                return True
        return False

    def linger(self) -> None:
        """After a worker's last test. Otherwise the worker with the replies would sample every seed alone."""
        last_seen = time.monotonic()
        while time.monotonic() - last_seen < GRACE_SECONDS:
            self.upcoming[:] = [stage for stage in self.upcoming if not self.store.has(stage)]
            if not self.upcoming:
                return
            taken = self._taken()
            if not self.work(taken):
                time.sleep(POLL_SECONDS)
            if taken:
                last_seen = time.monotonic()

    def _taken(self) -> list[Stage]:
        def is_free(stage: Stage) -> bool:
            with self.store.lock(stage.key, wait=False) as free:
                return free

        # Testing a stage's lock takes it for an instant. Without this outer lock, another worker could take
        # that for a stage in progress, whose gates have passed, and begin work that no gate has cleared.
        with self.store.lock("lookahead"):
            return [stage for stage in self.upcoming if not is_free(stage)]
