"""The core knows no experiment, and a suite needs nothing of the library that the manual does not name."""

import ast
import re
from pathlib import Path

import pytest
from plugin.sessions import Toy
from plugin.toys import HOLDS

from stillface import suite
from stillface.errors import InputError
from stillface.experiment import Design, Experiment
from stillface.seal.library import LIBRARY, analysis_of
from stillface.study.fields import Section
from stillface.study.loading import load_study

ROOT = suite.locate()
SUITES = [ROOT, LIBRARY / "concept" / "suite"]
EXPERIMENTS = [experiment for root in SUITES for experiment in suite.experiments(root)]


def look_up(module, name):
    return getattr(__import__(module, fromlist=[name]), name)


def imported_by_the_suite():
    patterns = ("conftest.py", "fixtures/*.py", "experiments/**/*.py")
    files = [file for root in SUITES for pattern in patterns for file in root.glob(pattern)]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
    imports = [
        node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("stillface")
    ]
    return {(node.module, alias.name) for node in imports for alias in node.names}


def documented():
    table = (ROOT / "docs/library.md").read_text(encoding="utf-8").partition("## Public names")[2]
    rows = re.findall(r"^\| `([\w.]+)` \| (.*?) \|", table, re.MULTILINE)
    return {(f"stillface.{module}", name) for module, names in rows for name in re.findall(r"\w+", names)}


def test_one_file_outside_their_packages_names_an_experiment():
    names = re.compile("|".join(word for one in EXPERIMENTS for word in (one.name, one.title)), re.IGNORECASE)
    files = [
        file.relative_to(LIBRARY) for file in LIBRARY.rglob("*") if file.suffix in (".py", ".html", ".css")
    ]
    core = [file for file in files if file.parts[0] not in {one.name for one in EXPERIMENTS}]
    assert [file for file in core if names.search((LIBRARY / file).read_text("utf-8"))] == [
        Path("__main__.py")
    ]


def test_the_files_that_init_writes_import_only_documented_names():
    assert imported_by_the_suite() - documented() == set()


def test_every_documented_name_exists_and_says_what_it_is():
    found = {name: look_up(module, name) for module, name in documented()}
    # A dataclass with no docstring gets its signature as one.
    texts = {name: getattr(value, "function", value).__doc__ or "" for name, value in found.items()}
    assert [name for name, text in texts.items() if not text or text.startswith(f"{name}(")] == []


def test_every_module_of_estimates_that_the_suite_uses_is_sealed():
    values = [look_up(module, name) for module, name in imported_by_the_suite()]
    homes = {
        getattr(value, "__module__", None) or value.__name__ for value in values if not isinstance(value, str)
    }
    parts = ("statistics", "comparison", *(one.name for one in EXPERIMENTS))
    files = {"/".join(home.split(".")[1:]) + ".py" for home in homes if home.split(".")[1] in parts}
    assert files - analysis_of(EXPERIMENTS).keys() == {"comparison/treatments.py"}  # It only describes.


def test_a_suite_from_an_earlier_init_gets_one_line_that_says_what_to_do(tmp_path):
    toy = Toy(tmp_path).having(HOLDS)
    toy.write("conftest.py", 'pytest_plugins = ["fixtures.that_no_longer_imports"]')
    session = toy.run()
    assert (session.exit_code, len(session.lines)) == (4, 1)
    assert session.saying("run `stillface init` in a new folder")
    with pytest.raises(InputError, match="stillface init"):
        load_study("tiny", root=tmp_path)


@pytest.mark.parametrize("name", ["claims", "gate", "model", "table", "two words"])
def test_an_experiment_cannot_take_a_name_that_is_in_use(name):
    with pytest.raises(InputError, match=name):
        Experiment(name=name, title="", design=Design)


def test_two_experiments_cannot_share_a_table():
    twin = Experiment(name="twin", title="", design=Design, settings={"corpus": Section})
    with pytest.raises(InputError, match="the table corpus"):
        suite.listed_in({"EXPERIMENTS": [EXPERIMENTS[0], twin]})


def test_a_path_in_any_table_is_relative_to_its_file_and_other_text_is_left_alone(tmp_path):
    class Mine(Section):
        texts: dict[str, list[Path]]
        id: str

    (tmp_path / "mine.toml").write_text('[mine]\ntexts = {first = ["a.csv"]}\nid = "mine.toml"')
    mine = Experiment(name="mine", title="", design=Design, settings=Mine)
    study = load_study(tmp_path / "mine.toml", experiments=[*EXPERIMENTS, mine])
    assert study.table(Mine) == Mine(texts={"first": [tmp_path / "a.csv"]}, id="mine.toml")


def test_an_experiment_that_a_study_lacks_or_leaves_out_changes_none_of_its_settings():
    mine = Experiment(name="mine", title="", design=Design, settings=Section)
    study = load_study("tiny", overrides=["leave_out=express01"], experiments=[*EXPERIMENTS, mine])
    assert study.decisive_settings() == load_study("tiny").decisive_settings()
    assert list(study.left_out) == ["express01", "concept", "mine"]
    with pytest.raises(InputError, match="leave_out has expres01; the experiments are"):
        load_study("tiny", overrides=["leave_out=expres01"])
