"""The figures' common look, and their way to SVG. Matplotlib is imported only when one is drawn."""

import io
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stillface.statistics.estimates import Estimate

# Okabe and Ito's colours. Every series has a marker or a dash of its own as well.
BLUE, SKY, VERMILION, GREEN = "#0072b2", "#56b4e9", "#d55e00", "#009e73"
INK, GREY, FAINT, BAND = "#22262b", "#6b7078", "#c4c8cd", "#e9ebee"
DIVERGING = "RdBu_r"
Style = dict[str, Any]
BASE: Style = {"color": GREY, "marker": "o", "markerfacecolor": "white", "label": "base model"}
INSTRUCTED: Style = {"color": VERMILION, "marker": "x", "label": "flat instruction"}
SHAM: Style = {"color": GREEN, "marker": "s", "markerfacecolor": "white", "label": "sham fine-tune"}
# In inches, such that type is shown at about its own size on a laptop and on a phone.
WIDE, NARROW = 9.0, 3.7
# A longer name would squeeze its panel to nothing.
LABEL_LENGTH = 24
SETTINGS = {
    "font.size": 9,
    "text.color": INK,
    "text.parse_math": False,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": BAND,
    **{
        f"{axis}tick.{name}": value for axis in "xy" for name, value in (("color", GREY), ("labelcolor", INK))
    },
    **{f"{axis}tick.labelsize": 8.5 for axis in "xy"},
    "lines.markersize": 4.5,
    "lines.linewidth": 1.3,
    "legend.frameon": False,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.4,
    "figure.labelsize": 9,
    "figure.constrained_layout.h_pad": 0.06,
    "figure.constrained_layout.w_pad": 0.06,
    "svg.fonttype": "none",
    # The default is random, and would give the same figure other bytes each time.
    "svg.hashsalt": "stillface",
}
# Text is laid out in Matplotlib's own font, which is the same everywhere, and shown in a narrower one.
SHOWN_FONT = "<style>text{font-family:'Helvetica Neue',Arial,'Liberation Sans',sans-serif}</style>"


class Canvas:
    """A figure, for a laptop or, if `narrow`, for a phone."""

    def __init__(self, figure: Any, *, narrow: bool) -> None:
        self.figure, self.narrow = figure, narrow

    def panels(self, count: int, *, across: tuple[int, int], height: float, **sharing: Any) -> list[Any]:
        """`across` is the number of panels in a wide row and in a narrow one. `height` is a row's."""
        columns = min(count, across[self.narrow])
        rows = -(-count // columns)
        self.figure.set_size_inches(NARROW if self.narrow else WIDE, rows * height + 0.6)
        panels = list(self.figure.subplots(rows, columns, squeeze=False, **sharing).flat)
        for spare in panels[count:]:
            spare.remove()
        for panel in panels[:count]:
            panel.tick_params(labelbottom=True)
            panel.locator_params(nbins=5 if columns == 1 or not self.narrow else 3)
        return panels[:count]

    def legend(self) -> None:
        """Each label of the panels once, above them all."""
        named: dict[str, Any] = {}
        for panel in self.figure.axes:
            handles, labels = panel.get_legend_handles_labels()
            named |= dict(zip(labels, handles, strict=True))
        columns = 1 + (max(map(len, named)) < 24) if self.narrow else 5
        self.figure.legend(named.values(), named, loc="outside upper left", ncols=columns, fontsize=8.5)

    def colour_bar(self, image: Any, name: str) -> None:
        size = {"shrink": 0.9 if self.narrow else 0.4, "aspect": 35, "pad": 0.015 if self.narrow else 0.04}
        bar = self.figure.colorbar(image, ax=self.figure.axes, location="top", label=name, **size)
        bar.outline.set_visible(False)


@dataclass(frozen=True)
class Chart:
    """A plot on the page. `draw(canvas)` is called once for a laptop and once for a phone."""

    title: str
    caption: str
    draw: Callable[[Canvas], None]

    def svg(self, *, narrow: bool = False) -> str:
        import matplotlib.style
        from matplotlib.figure import Figure

        output = io.StringIO()
        with matplotlib.style.context(["default", SETTINGS]), warnings.catch_warnings():
            # Such as a glyph that Matplotlib's font lacks. The reader's own font will draw it.
            warnings.simplefilter("ignore")
            figure = Figure(layout="constrained")
            self.draw(Canvas(figure, narrow=narrow))
            figure.savefig(
                output, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
            )
        return _compact(output.getvalue())


def _compact(svg: str) -> str:
    """About half the bytes. Only tags are touched, and never the text between them."""

    def shorter(tag: re.Match[str]) -> str:
        text = re.sub(r"\s+", " ", tag[0])
        text = re.sub(r""" id="[a-zA-Z.2]+(2d)?_\d+"|font-family: [^;"]+;? ?""", "", text)
        return text if "matrix(" in text or "scale(" in text else re.sub(r"(\d\.\d\d)\d+", r"\1", text)

    svg = re.sub(r"<[^>]+>", shorter, re.sub(r">\s*\n\s*<", "><", svg[svg.index("<svg") :]))
    return svg.replace("<defs>", f"<defs>{SHOWN_FONT}", 1)


def label(name: object) -> str:
    return printable(str(name).replace("_", " "))


def printable(text: str) -> str:
    """Fit for an axis. XML cannot hold control characters."""
    shown = "".join(letter if letter.isprintable() else " " for letter in text)
    return shown if len(shown) <= LABEL_LENGTH else shown[: LABEL_LENGTH - 1] + "…"


def treated(seed: int, *, of: int) -> Style:
    name = f"treated, seed {seed}" if of > 1 else "treated"
    return {
        "color": SKY if seed else BLUE,
        "marker": "^vD<>p"[(seed - 1) % 6] if seed else "o",
        "label": name,
    }


def name_rows(panel: Any, names: Sequence[object]) -> None:
    """Rows from the top down, for a dot plot."""
    panel.set_yticks(range(len(names)), [label(name) for name in names])
    panel.set_ylim(len(names) - 0.5, -0.5)
    panel.tick_params(axis="y", length=0)
    panel.spines["left"].set_visible(False)
    for row in range(0, len(names), 2):
        panel.axhspan(row - 0.5, row + 0.5, color="#f4f5f7", linewidth=0, zorder=0)


def lanes(count: int) -> np.ndarray:
    """Offsets within a row, so that its series do not hide each other."""
    return (np.arange(count) - (count - 1) / 2) * min(0.24, 0.8 / count)


def intervals(panel: Any, series: Sequence[tuple[Style, Sequence[Estimate]]]) -> None:
    """For each series, a dot and its interval in each row."""
    for offset, (style, estimates) in zip(lanes(len(series)), series, strict=True):
        rows = np.arange(len(estimates)) + offset
        ends = np.array([estimate.interval or (np.nan, np.nan) for estimate in estimates])
        panel.plot(*segments(ends[:, 0], ends[:, 1], at=rows), color=style["color"], linewidth=1)
        panel.plot([estimate.value for estimate in estimates], rows, linestyle="", markersize=4, **style)


def segments(low: Any, high: Any, *, at: Any) -> tuple[np.ndarray, np.ndarray]:
    """Many strokes as one broken line, which is one element in the SVG."""
    gaps = np.full(len(at), np.nan)
    return np.column_stack([low, high, gaps]).ravel(), np.column_stack([at, at, gaps]).ravel()


def zero_line(panel: Any, *, upright: bool = True) -> None:
    (panel.axvline if upright else panel.axhline)(0, color=INK, linewidth=0.7, zorder=1.5)
