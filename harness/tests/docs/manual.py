"""The README and the docs, as a reader's steps and links."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Blocks that show a file or an output. A command in one would go unrun.
SHOWN = {"", "text", "csv", "json"}


class Step(NamedTuple):
    language: str
    text: str


def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def steps(page):
    """Each shell command, and each Python or TOML block, in order."""
    for block in (token for token in _tokens(page) if token.type == "fence"):
        lines = block.content.replace("\\\n", " ").splitlines()
        if block.info == "console":
            lines = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
        elif block.info in SHOWN:
            lines = [line for line in lines if re.match(r"(\$|stillface|pytest|python3?|pip) ", line)]
            assert not lines, f"{page.name}: mark the block with `{lines[0]}` as sh or console"
        elif block.info != "sh":
            yield Step(block.info, block.content)
            continue
        for command in (part for line in lines for part in line.split(" && ")):
            # Brackets mark optional arguments.
            if words := shlex.split(re.sub(r" \[[^]]*\]$", "", command), comments=True):
                yield Step("sh", shlex.join(words))


def links(page):
    inline = [child for token in _tokens(page) for child in token.children or ()]
    targets = [token.attrs.get("href") or token.attrs.get("src") for token in inline]
    return [target for target in targets if target and "://" not in target]


def anchors(page):
    """As GitHub makes them from the headings."""
    tokens = _tokens(page)
    titles = [tokens[n + 1] for n, token in enumerate(tokens) if token.type == "heading_open"]
    texts = ["".join(child.content for child in title.children) for title in titles]
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in texts}
