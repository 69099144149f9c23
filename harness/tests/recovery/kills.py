"""The tiny study, killed again and again over one store, beside an unbroken run. A loopback server rewrites.

    PYTHONPATH=harness/tests python -m recovery.kills FOLDER [KIND,KIND [PYTEST OPTION...]]

Each kind of stage, or each that is named, gets SIGKILL and then Ctrl-C. The findings are printed as JSON.
Runs are forked, so that the libraries are imported once.
"""

import json
import os
import signal
import sys
from collections import Counter
from pathlib import Path

import anthropic  # noqa: F401
import peft  # noqa: F401
import pytest
import scipy.stats  # noqa: F401
from loopback import KEY, Loopback, like_the_test_judge
from plugin.sessions import QUICKLY, Suite

from stillface.models import loading, tuning  # noqa: F401
from stillface.plugin.reporting import Reporter
from stillface.progress import ProgressDisplay
from stillface.store import Work

# The share of a stage after which each signal comes. A stage that shows no progress gets it in mid-write.
SIGNALS = {"SIGKILL": 0.3, "SIGINT": 0.6}
# These differ between any two runs, as does whatever is in seconds.
OCCASIONAL = {"run", "started", "peak_memory_gb", "cached", "spent"}


def arm(log, kinds):
    """Make this process signal itself in the first stage whose kind has not yet had both signals."""
    sent = log.read_text().splitlines()
    advanced, save, write_text = ProgressDisplay.advanced, Work.save, Path.write_text
    struck = []

    def strike(stage, share):
        kind = stage.kind.name
        due = [name for name in SIGNALS if f"{kind} {name}" not in sent]
        if due and share >= SIGNALS[due[0]] and (not kinds or kind in kinds) and not struck:
            struck.append(kind)
            write_text(log, "\n".join([*sent, f"{kind} {due[0]}"]))
            signal.raise_signal(signal.Signals[due[0]])

    def save_or_strike(work, name, result):
        with pytest.MonkeyPatch.context() as patch:
            if name == work.folder.stem:
                patch.setattr(
                    Path, "write_text", lambda *a, **k: strike(work.stage, 1) or write_text(*a, **k)
                )
            save(work, name, result)

    Work.save = save_or_strike
    ProgressDisplay.advanced = lambda self, stage, share: strike(stage, share) or advanced(self, stage, share)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    tuning.CHECKPOINT_SECONDS = 0


def run(suite, name, options, *, before=lambda: None):
    """The exit code, and the report if the run left one."""
    reports = suite.folder / f"{name}-reports"
    earlier = set(reports.glob("*/report.json"))
    if not (child := os.fork()):
        try:
            os.chdir(suite.folder)
            os.dup2(os.open(f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)
            before()
            os._exit(pytest.main([*QUICKLY, *options, f"--store={name}", f"--reports={reports}"]))
        finally:
            os._exit(70)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    new = [file for file in set(reports.glob("*/report.json")) - earlier if not file.parent.is_symlink()]
    return code, json.loads(new[0].read_text(encoding="utf-8")) if new else None


def differences(first, second, path=""):
    if isinstance(first, dict) and isinstance(second, dict):
        names = sorted(name for name in {*first, *second} - OCCASIONAL if "seconds" not in name)
        return [found for n in names for found in differences(first.get(n), second.get(n), f"{path}.{n}")]
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        pairs = enumerate(zip(first, second, strict=True))
        return [found for n, pair in pairs for found in differences(*pair, f"{path}.{n}")]
    return [] if first == second else [path]


def sweep(folder, kinds, options):
    suite, log = Suite(folder), folder / "signals.txt"
    log.touch()
    os.environ["ANTHROPIC_API_KEY"] = KEY
    # The page and its figures follow from the report, and would take most of each short run.
    Reporter._complete = lambda _reporter, _folder: None
    with Loopback() as server:
        server.answer = like_the_test_judge
        fields = [f"rewriter.{field}" for field in ("kind=claude", f"base_url={server.url}", "concurrency=2")]
        options = ["--study=tiny", "--assert=plain", *(f"--set={field}" for field in fields), *options]
        _, whole = run(suite, "whole", options)
        assert whole["valid"], whole["problems"]
        needed, kills, unstored = len(server.requests), [], 0
        while True:
            code, report = run(suite, "broken", options, before=lambda: arm(log, kinds))
            if len(sent := log.read_text().splitlines()) == len(kills):
                break
            lost = len(server.requests) - needed - len(list(folder.glob("broken/answers/??/*.json")))
            state = report and {name: report[name] for name in ("valid", "complete")}
            kills.append({"at": sent[-1], "exit": code, "report": state, "calls_lost": lost - unstored})
            unstored = lost
    left = [
        path for path in folder.glob("broken*/**/*") if path.suffix in (".draft", ".partial", ".previous")
    ]
    return {
        "valid": report["valid"],
        "differences": differences(whole, report),
        "calls": {"needed": needed, "repeated": len(server.requests) - 2 * needed},
        "leftovers": [str(path.relative_to(folder)) for path in left],
        "outcomes": Counter(f"{k['at'].split()[1]}: exit {k['exit']}, report {k['report']}" for k in kills),
        "kills": kills,
    }


if __name__ == "__main__":
    place, *rest = sys.argv[1:]
    print(json.dumps(sweep(Path(place).absolute(), rest[0].split(",") if rest else [], rest[1:]), indent=1))
