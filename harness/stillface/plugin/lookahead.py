"""Work for a worker that would otherwise wait, such as training the sham while others train the seeds."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import pytest

from stillface.lab import Lab
from stillface.planning.designs import lay_out, offered, walk
from stillface.plugin.items import experiments_of
from stillface.plugin.needs import names_used_by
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
    def __init__(self, lab: Lab, items: Sequence[pytest.Item]) -> None:
        self.lab, self.items = lab, items

    @cached_property
    def store(self) -> Store:
        """A second view of the folder, so that this work is not listed under the test that is waiting."""
        store = Store(self.lab.store.folder, observer=self.lab.store.observer)
        store.seconds = self.lab.store.seconds
        return store

    @cached_property
    def upcoming(self) -> list[Stage]:
        """What the selected tests need and the store lacks, earliest first."""
        names = names_used_by(self.items)
        experiments = {name for item in self.items for name in experiments_of(item)}
        designs = lay_out(Lab(self.lab.study, self.store), experiments)
        roots = [stage for design in designs for stage in offered(design, names=names)]
        return [stage for stage, stored in walk(roots, self.store) if not stored]

    def work(self, taken: Sequence[Stage]) -> bool:
        """Compute one upcoming stage like those that other workers have taken, if one is free."""
        for stage in self.upcoming:
            if any(is_like(stage, other) for other in taken):
                # A failure is not the waiting test's. Whichever test needs that stage meets it again.
                with suppress(Exception):
                    if self.store.attempt([stage]):
                        continue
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

        # One looks at a time, or a worker's look would pass for work that has cleared its gates.
        with self.store.lock("lookahead"):
            return [stage for stage in self.upcoming if not is_free(stage)]
