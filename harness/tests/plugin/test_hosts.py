"""Which GPUs each worker gets, on one host and through gateways. A script stands in for nvidia-smi."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
from plugin.sessions import Toy
from plugin.test_workers import SHARED_STAGES, TWO_WORKERS, timeless
from plugin.toys import HOLDS, MISSES, gated

from stillface.plugin import hosts

XDIST = ["-p", "xdist.plugin"]
# Read at collection, which is before anything could start CUDA.
NOTES_ITS_GPUS = """
if worker := os.environ.get("PYTEST_XDIST_WORKER"):
    Path(f"{worker}.gpus").write_text(os.environ.get("CUDA_VISIBLE_DEVICES", "unset"))
"""
SERVER = """
import socket, sys
from execnet.gateway_base import get_execmodel
from execnet.script import socketserver

socket.gethostname = lambda: sys.argv[1]
socketserver.execmodel = get_execmodel("thread")
listening = socketserver.bind_and_listen(("127.0.0.1", 0), socketserver.execmodel)
print(listening.getsockname()[1], flush=True)
sys.stdout = sys.stderr
socketserver.startserver(listening)
"""


@pytest.fixture
def four_gpus(tmp_path, monkeypatch):
    lines = [f"GPU {n}: NVIDIA H100 (UUID: GPU-{n}abc)" for n in range(4)]
    lines.insert(1, "  MIG 1g.10gb Device 0: (UUID: MIG-abc)")
    script = tmp_path / "bin" / "nvidia-smi"
    script.parent.mkdir()
    script.write_text("#!/bin/sh\necho '{}'\n".format("\n".join(lines)))
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(script.parent), prepend=os.pathsep)
    for name in (hosts.VISIBLE, "PYTEST_XDIST_AUTO_NUM_WORKERS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def gateway():
    """Starts a socket server that gives this host name, and returns the option for a worker in `folder`."""
    with ExitStack() as servers:

        def start(host, folder):
            command = [sys.executable, "-c", SERVER, host]
            server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=folder.parent)
            servers.enter_context(server)
            servers.callback(server.kill)
            return f"--tx=socket=127.0.0.1:{int(server.stdout.readline())}//chdir={folder}"

        yield start


def gpus_seen(toy):
    return [file.read_text() for file in sorted(toy.folder.glob("*.gpus"))]


@pytest.mark.parametrize(
    ("visible", "gpus"),
    [
        (None, ["0", "1", "2", "3"]),
        ("3, 1", ["3", "1"]),
        ("GPU-2abc,MIG-abc", ["GPU-2abc", "MIG-abc"]),
        ("0,7,1", ["0"]),
        ("-1", []),
        ("", []),
    ],
)
def test_the_gpus_are_those_that_cuda_would_show(four_gpus, monkeypatch, visible, gpus):
    if visible is not None:
        monkeypatch.setenv(hosts.VISIBLE, visible)
    assert hosts.visible_gpus() == gpus


def test_a_machine_with_no_driver_has_no_gpus_and_auto_starts_no_worker(toy, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv(hosts.VISIBLE, "0,1")
    assert toy.having(NOTES_ITS_GPUS, HOLDS).run(*XDIST, "-n", "auto").exit_code == 0
    assert gpus_seen(toy) == []


def test_shares_are_equal():
    assert [hosts.share_of("abcde", worker=n, workers=2) for n in range(2)] == [["a", "b"], ["c", "d"]]


def test_auto_gives_each_of_the_users_gpus_a_worker(toy, four_gpus, monkeypatch):
    monkeypatch.setenv(hosts.VISIBLE, "GPU-3abc,GPU-1abc")
    assert toy.having(NOTES_ITS_GPUS, HOLDS).run(*XDIST, "-n", "auto").exit_code == 0
    assert gpus_seen(toy) == ["GPU-3abc", "GPU-1abc"]


def test_more_workers_than_gpus_are_refused_before_any_test(toy, four_gpus, monkeypatch):
    monkeypatch.setenv(hosts.VISIBLE, "2")
    session = toy.having(HOLDS).run(*TWO_WORKERS, "--set=model.device=auto")
    assert (session.exit_code, len(session.saying("2 workers and 1 visible GPU;"))) == (4, 1)
    assert not session.saying("SUPPORTED")


def test_gateways_divide_each_hosts_gpus_share_the_store_and_give_the_serial_report(
    toy, four_gpus, gateway, tmp_path
):
    tests = (NOTES_ITS_GPUS, SHARED_STAGES, gated(0.0), HOLDS, MISSES)
    remote = Toy(tmp_path / "remote").having(*tests)
    # Both suites name one model folder, as hosts do a hub id.
    options = [f"--set=model.id={toy.folder / 'toy-model'}"]
    workers = [gateway(host, remote.folder) for host in ("north", "south", "north")]
    spread = toy.having(*tests).run(*XDIST, "-d", *workers, *options)
    assert spread.exit_code == 1, spread.output
    assert gpus_seen(remote) == ["0,1", "0,1,2,3", "2,3"]
    computed = sorted((remote.folder / "computed").read_text().splitlines())
    assert computed == ["part 0", "part 1", "part 2", "part 3", "ruler"]
    assert not any((remote.folder / name).exists() for name in (".stillface", "reports"))
    serial = remote.run("--store=other", *options)
    assert timeless(spread.report) == timeless(serial.report)


def test_a_host_with_another_study_makes_the_run_invalid(toy, gateway, tmp_path):
    tests = (HOLDS, MISSES)
    remote = Toy(tmp_path / "remote").having(*tests)
    remote.write("narratives.csv", "emotion,text\nglad,The post came.\nsad,The post did not.\n")
    session = toy.having(*tests).run(*XDIST, "-d", "--tx=popen", gateway("north", remote.folder))
    assert (session.exit_code, len(session.saying("do not have the same study"))) == (2, 1)


def test_a_host_that_cannot_see_the_stores_locks_is_refused(toy, gateway, tmp_path):
    remote = Toy(tmp_path / "remote").having(HOLDS)
    remote.write_conftest(
        """
        from filelock import FileLock
        from stillface.store import store

        store.FileLock = lambda file: FileLock(file.name)
        """,
    )
    session = toy.having(HOLDS).run(*XDIST, "-d", gateway("north", remote.folder))
    assert (session.exit_code, len(session.saying("does not share the store"))) == (4, 1)


def test_a_path_that_xdist_cannot_send_through_a_gateway_is_named(toy):
    session = toy.having(HOLDS).run(*XDIST, "-d", f"--tx=popen//chdir={toy.folder}", toy.FILE)
    assert (session.exit_code, len(session.saying(f"cannot pass the path {toy.FILE}"))) == (4, 1)
