from typer.testing import CliRunner

from stillface import suite
from stillface.__main__ import app


def test_a_command_in_a_subfolder_uses_the_suites_store(tmp_path, monkeypatch):
    suite.copy_to(tmp_path / "suite")
    monkeypatch.chdir(tmp_path / "suite" / "experiments")
    assert CliRunner().invoke(app, ["plan", "--study=tiny"]).exit_code == 0
    assert [folder.parent.name for folder in tmp_path.rglob(".stillface")] == ["suite"]
