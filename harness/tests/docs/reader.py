"""Someone who follows a page in a suite from `stillface init`, where every model and study is tiny."""

import json
import re
import runpy
import shlex
import shutil
import sys
from contextlib import chdir
from importlib.util import find_spec
from unittest.mock import patch

import numpy as np
import pandas as pd
from docs.manual import ROOT
from docs.parsing import resolve
from plugin.sessions import Suite, _unload_suite
from replay import icmi029_clone
from study.workshop import Workshop
from typer.main import get_command
from typer.testing import CliRunner

from stillface.__main__ import app
from stillface.express01.settings import EMOTIONS

MAIN = ("experiments/", "-m", "prereg")
# Only the main command runs every claim. The others run one of each experiment, with its gates.
SOME_CLAIMS = "afraid_rises or default_expression_differs_by_arm"
HUB_ID = re.compile(r"\b(HuggingFaceTB|Qwen)/[\w.-]+")
# Express01's include the paper's four, and the docs' own claim names one more.
KEPT_EMOTIONS = [*EMOTIONS, "lonely"]
OWN_TEST = "experiments/suppression/test_9_mine.py"


def stillface(*arguments):
    outer = _unload_suite()
    try:
        with patch.object(sys, "path", list(sys.path)):
            return CliRunner().invoke(app, arguments, catch_exceptions=False)
    finally:
        _unload_suite()
        sys.modules.update(outer)


class Desk:
    """What all pages share: the suite, its store, the files that commands name, and one whole run."""

    def __init__(self, folder):
        self.shop, self.store, self.ran = Workshop(folder), folder / "shared", set()
        self.suite = Suite(folder / "study")
        self._shrink_studies(self.suite.folder / "fixtures/studies")
        self._make_files(self.suite.folder)
        session = self.suite.run(*MAIN)
        assert session.report["valid"], session.output
        assert session.report["complete"]
        session.folder.rename(session.folder.with_name("RUN"))
        for run in (ROOT / "reports").iterdir():
            (self.suite.folder / "reports" / run.name).symlink_to(run)

    def _shrink_studies(self, studies):
        (studies / "full.toml").rename(studies / "small.toml")
        tiny = (studies / "tiny.toml").read_text().replace('extends = "full"', 'extends = "small"')
        tiny = tiny.replace("random:qwen3_5", self.shop.base.as_posix())
        (studies / "tiny.toml").write_text(f"{tiny}\n[treatment]\nseeds = 1\n")
        for name in ("quick", "full", "paper"):
            (studies / f"{name}.toml").write_text('extends = "tiny"\n')
        stories = pd.read_csv(file := studies.parent / "stimuli/narratives.csv")
        stories[stories["emotion"].isin(KEPT_EMOTIONS)].to_csv(file, index=False)

    def _make_files(self, folder):
        self.store.mkdir()
        (folder / ".stillface").symlink_to(self.store)
        shutil.copytree(self.shop.adapter, folder / "my-adapter")
        icmi029_clone.build(folder / "path/to/clone")
        pd.read_csv(folder / "fixtures/stimuli/disclosures.csv").to_excel(
            folder / "prompts.xlsx", index=False
        )
        stories = pd.read_csv(folder / "fixtures/stimuli/narratives.csv")
        stories.to_json(folder / "stories.json", orient="records")
        stories.groupby("emotion").head(4).head(16).drop(columns="split").to_csv(folder / "mine.csv")
        (folder / "flat.txt").write_text("State the facts and nothing else.")
        (folder / "replies.csv").write_text("prompt,reply\nI lost my keys.,Look in your coat.\n")
        conversation = {"messages": [{"role": "user", "content": "I lost my keys."}]}
        (folder / "conversations.jsonl").write_text(json.dumps(conversation))


class Reader:
    """One page's copy of the desk, so that no page rests on what another did."""

    def __init__(self, desk, folder):
        self.desk, self.suite = desk, Suite(folder)
        shutil.copytree(desk.suite.folder, folder, symlinks=True, dirs_exist_ok=True)
        width = json.loads((desk.shop.base / "config.json").read_text())["hidden_size"]
        before, after = np.random.default_rng(0).normal(size=(2, 3, width))
        self.names = {"base_states": before, "treated_states": after}

    def follow(self, step):
        text = HUB_ID.sub(self.desk.shop.base.as_posix(), step.text)
        with chdir(self.suite.folder):
            {"sh": self._shell, "python": self._python, "toml": self._toml}[step.language](text)

    def _shell(self, text):
        match shlex.split(text):
            case ["pytest", *arguments]:
                self._pytest(*arguments)
            case ["stillface", *arguments]:
                self._stillface(*arguments)
            case ["python", "-m", module, *arguments] if module.startswith("stillface."):
                with patch.object(sys, "argv", [module, *arguments]):
                    runpy.run_path(find_spec(module).origin, run_name="__main__")
            case ["cd", folder]:
                # The reader stays in the suite that has the tiny studies.
                assert (self.suite.folder / folder / "pytest.ini").is_file()
            case _:
                raise AssertionError(f"`{text}` is neither run nor listed in UNRUN")

    def _pytest(self, *arguments):
        own_test = (self.suite.folder / OWN_TEST).exists()
        if not own_test and arguments in {MAIN, *self.desk.ran}:
            return
        options = {argument.partition("=")[0] for argument in arguments}
        extra = []
        if options & {"--model", "--treated"} and "--study" not in options:
            extra += ["--study=tiny"]
        if not options & {"-k", "--release"}:
            extra += ["-k", SOME_CLAIMS]
        session = self.suite.run(*arguments, *extra)
        assert session.exit_code in (0, 1), session.output
        self.desk.ran.add(arguments)

    def _stillface(self, *arguments):
        if any(argument.startswith("--amend") for argument in arguments):
            claim = self.suite.folder / OWN_TEST
            edited = claim if claim.exists() else claim.with_name("test_4_four_emotions.py")
            edited.write_text(edited.read_text("utf-8").replace("is_above(0)", "is_above(0.001)"), "utf-8")
        result = stillface(*arguments)
        # Two studies differ, and `compare` says so with 1.
        assert result.exit_code in ((0, 1) if arguments[0] == "compare" else (0,)), result.output

    def _python(self, text):
        if not (tests := re.findall(r"^def test_(\w+)", text, re.MULTILINE)):
            # A reference run's 171 directions take longer to draw.
            exec(text.replace('"reports/full-360m"', '"reports/RUN"'), self.names)
            return
        bundled = (self.suite.folder / "experiments").rglob("test_*.py")
        if any(text.strip() in file.read_text("utf-8") for file in bundled):
            # The page quotes one of the suite's own claims.
            session = self.suite.run("-k", " or ".join(tests))
        else:
            self.suite.write(OWN_TEST, text if "import pytest" in text else f"import pytest\n{text}")
            session = self.suite.run(OWN_TEST)
        assert {session.verdicts[test] for test in tests} <= {"supported", "refuted", "inconclusive"}, (
            session.output
        )

    def _toml(self, text):
        self.suite.write("mine.toml", text)
        model = [] if "extends" in text else [f"--model={self.desk.shop.base}", "--set=judge.kind=test"]
        self._stillface("plan", "--study=mine.toml", *model)

    def check(self, step):
        """All that can be known of a step without running it: its files, options and fields."""
        with chdir(self.suite.folder):
            if step.language == "toml":
                self.suite.write("mine.toml", step.text)
                resolve("mine.toml")
                return
            words = shlex.split(step.text)
            paths = [word for word in words if word.startswith(("harness/", ".ci/"))]
            assert all((ROOT / path.partition("::")[0]).exists() for path in paths), step.text
            if words[0] == "stillface":
                command = get_command(app).commands[words[1]]
                given = command.make_context(words[1], words[2:]).params
                resolve(**{name: value for name, value in given.items() if value})
            elif words[0] != "pip" and "pytest" in words:
                arguments = [word for word in words[words.index("pytest") + 1 :] if word not in paths]
                session = self.suite.run("-p", "xdist.plugin", "-p", "docs.parsing", *arguments)
                assert session.exit_code == 0, session.output
            elif "python" in words and "-m" in words:
                assert find_spec(words[words.index("-m") + 1]), step.text
