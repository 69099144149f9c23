"""Runs under pytest-xdist: a worker's GPUs, one store for all, no idle waits, and the serial run's report."""

import os
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from typing import Any

import pytest

from stillface.errors import InputError
from stillface.lab import Lab
from stillface.plugin import hosts
from stillface.plugin.items import kind_of
from stillface.plugin.lookahead import Lookahead
from stillface.plugin.recording import RECORDER, STOPPED, Recorder
from stillface.reports.ledger import Ledger
from stillface.reports.page.wording import counted
from stillface.store import Store

ORDERS = "stillface"
# A host's name and the GPUs that a worker sees there. Workers with the same pool divide it.
Pool = tuple[str, tuple[str, ...]]


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_auto_num_workers() -> int | None:
    """One for each GPU. With none, or one, there are no workers: a plain run already uses every core."""
    if "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ:
        return None
    count = len(hosts.visible_gpus())
    return count if count > 1 else 0


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        config.pluginmanager.register(Worker(config), "stillface-worker")
    elif config.getoption("tx", None):
        config.pluginmanager.register(Controller(config), "stillface-controller")
        # A death ends the run, and a host that has gone cannot start a replacement.
        config.option.maxworkerrestart = config.option.maxworkerrestart or "0"


class Worker:
    def __init__(self, config: Any) -> None:
        self.config = config
        orders = config.workerinput.pop(ORDERS)
        self.orders = orders if isinstance(orders, dict) else orders.receive()
        config.option.store = self.orders["store"]
        environment = pytest.MonkeyPatch()
        config.add_cleanup(environment.undo)
        for name, value in self.orders["environment"].items():
            environment.setenv(name, value)
        # Fewer threads would round sums differently. So each worker keeps all, and they sleep when idle.
        environment.setenv("OMP_WAIT_POLICY", os.environ.get("OMP_WAIT_POLICY", "PASSIVE"))
        self.lookahead: Lookahead | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if kind_of(item) and not self.lookahead:
            self._check_sharing()
            recorder = self.config.stash[RECORDER]
            if type(recorder.lab) is Lab:  # A replay computes nothing.
                self.lookahead = Lookahead(
                    recorder.lab,
                    experiments=recorder.selected_experiments,
                    fixtures=recorder.selected_fixtures,
                    show=recorder.show,
                )
                recorder.lab.store.meanwhile = self.lookahead.work

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        if self.lookahead and nextitem is None and not (item.session.shouldstop or item.session.shouldfail):
            with suppress(InputError):  # The tests that remain will meet it.
                self.lookahead.linger()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        report = yield
        report.stillface_seconds = dict(self.lookahead.lab.store.seconds) if self.lookahead else {}
        return report

    def _check_sharing(self) -> None:
        if not (name := self.orders["lock"]):
            return
        with Store(self.orders["store"]).lock(name, wait=False) as free:
            if free:
                raise InputError(
                    f"a worker does not share the store in {self.orders['store']}; every host needs that"
                    " folder at the same path, on a file system whose locks hold across hosts"
                )


class Controller:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.specs: list[Any] = []
        # By the worker's place among the specs. A replacement takes the place of the one that died.
        self.pools: dict[int, Pool] = {}
        self.unanswered: dict[int, Any] = {}
        self.lock: str | None = None
        self.about: dict[str, Any] = {}
        # Every listing of a stage, after the place of its test, and the time of whoever computed it.
        self.listings: list[tuple[int, str, dict[str, Any]]] = []
        self.seconds: dict[str, float] = {}

    @property
    def recorder(self) -> Recorder:
        return self.config.stash[RECORDER]

    @property
    def ledger(self) -> Ledger:
        reporter: Any = self.config.pluginmanager.get_plugin("stillface-reporter")
        return reporter.ledger

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: list[Any]) -> None:
        self.specs = specs
        if all(spec.popen and not (spec.chdir or spec.via) for spec in specs):
            return
        paths = [
            given for given in self.config.invocation_params.args if os.path.lexists(given.split("::")[0])
        ]
        if paths and not (self.config.option.rsyncdir or self.config.getini("rsyncdirs")):
            raise pytest.UsageError(
                f"xdist cannot pass the path {paths[0]} through a gateway; select tests with -k or -m,"
                " and write options as --name=value"
            )
        # A worker that finds this lock free has another folder, or locks that do not reach this host.
        self.lock = f"run-{os.urandom(8).hex()}"
        held = ExitStack()
        self.config.add_cleanup(held.close)
        try:
            held.enter_context(Store(self.recorder.store_folder).lock(self.lock))
        except InputError as error:
            raise pytest.UsageError(str(error)) from None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        place = next(place for place, spec in enumerate(self.specs) if spec is node.gateway.spec)
        self.pools[place] = node.gateway.remote_exec(hosts).receive()
        # xdist starts workers one by one, and a share is known only once the last has named its host.
        if len(self.pools) < len(self.specs):
            self.unanswered[place] = node.workerinput[ORDERS] = node.gateway.newchannel()
            return
        node.workerinput[ORDERS] = self._orders(place)
        while self.unanswered:
            place, channel = self.unanswered.popitem()
            channel.send(self._orders(place))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            if (crowding := next(self._crowding(), None)) and self.recorder.lab.study.model.device != "cpu":
                raise InputError(crowding)
        except InputError as error:
            raise pytest.UsageError(str(error)) from None
        try:
            return (yield)
        finally:
            self._merge_stages()

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.seconds |= getattr(report, "stillface_seconds", {})
        for kind, key, value in getattr(report, "stillface", ()):
            if kind == "stage":
                self.listings.append((report.item_index, key, value))
            elif kind == "about":
                self._compare(value)

    def _orders(self, place: int) -> dict[str, Any]:
        _, gpus = pool = self.pools[place]
        neighbours = [other for other in sorted(self.pools) if self.pools[other] == pool]
        share = hosts.share_of(gpus, worker=neighbours.index(place), workers=len(neighbours))
        environment = {hosts.VISIBLE: ",".join(share)} if gpus else {}
        return {"environment": environment, "store": str(self.recorder.store_folder), "lock": self.lock}

    def _crowding(self) -> Iterator[str]:
        """Batches are sized from free memory, so two workers on one card would run each other out of it."""
        pools = list(self.pools.values())
        for host, gpus in pools:
            if 0 < len(gpus) < (workers := pools.count((host, gpus))):
                yield (
                    f"{host} has {workers} workers and {counted(len(gpus), 'visible GPU')}; start"
                    " at most one worker for each (-n auto does), or set model.device=cpu"
                )

    def _compare(self, about: dict[str, Any]) -> None:
        """Another host has its own copy of the suite and its own libraries."""
        made_from = {name: about.get(name) for name in ("judge", "rewriter", "versions")}
        for section, field in (("study", "sha256"), ("model", "revision"), ("hardware", "device")):
            made_from[f"{section}.{field}"] = (about.get(section) or {}).get(field)
        self.about = self.about or made_from
        if differing := [name for name in made_from if made_from[name] != self.about.get(name)]:
            self.ledger.invalidate(f"the workers do not have the same {differing[0]}; make the hosts alike")
            workers: Any = self.config.pluginmanager.get_plugin("dsession")
            workers.shouldstop = STOPPED

    def _merge_stages(self) -> None:
        """In a serial run's order and under its names, whichever worker came to each first."""
        stages = self.ledger.stages = {}
        for _, entry, record in sorted(self.listings, key=lambda listing: listing[0]):
            key, name = record["key"], record["name"]
            if key not in stages:
                seconds = round(self.seconds.get(key, 0.0), 2)
                stages[key] = {**record, "seconds": seconds, "cached": key not in self.seconds}
            elif name != stages[key]["name"] and (entry != key or record["facts"]):
                # The same work under a second name, by which a replay may look for its facts.
                stages[f"{key} {name}"] = {**record, "seconds": 0.0, "cached": True}
