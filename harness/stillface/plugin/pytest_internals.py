"""Every use of pytest's private API. If a new pytest breaks the plugin, look here first."""

from typing import Any

import pytest
from _pytest.runner import runtestprotocol


def run_unreported(item: pytest.Item, *, before: pytest.Item) -> list[pytest.TestReport]:
    """Run a test between two others, and tell nobody. An xdist worker needs verdicts that another reports."""
    item.session._setupstate.teardown_exact(item)
    return runtestprotocol(item, log=False, nextitem=before)


def hide_progress(terminal: Any) -> None:
    """File names and percentages would break up the lines of verdicts."""
    terminal.showfspath = False
    terminal._show_progress_info = False


def add_junit_properties(config: pytest.Config, properties: dict[str, Any]) -> None:
    """The public way is a fixture, which cannot know how the session ended."""
    for plugin in config.pluginmanager.get_plugins():
        if type(plugin).__name__ == "LogXML":
            for name, value in properties.items():
                plugin.add_global_property(name, value)
