"""Matplotlib figures as SVG, in which users' words stay text."""

import io
import warnings
from collections.abc import Callable
from functools import wraps

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK, ACCENT, MUTED = "#1c2530", "#1467b3", "#a3adb8"
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "pnn",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED,
    "legend.frameon": False,
}


def chart(draw: Callable[..., None]) -> Callable[..., str]:
    """Call `draw` with fresh axes, and return the SVG."""

    @wraps(draw)
    def svg(*arguments: object) -> str:
        # A glyph that Matplotlib's font lacks is no matter, as the browser sets the text.
        with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):  # type: ignore[arg-type]
            figure, out = Figure((4.8, 3), layout="constrained"), io.StringIO()
            draw(figure.add_subplot(), *arguments)
            figure.savefig(out, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        return out.getvalue()[out.getvalue().index("<svg") :]

    return svg


def shortened(label: str, most: int = 24) -> str:
    label = "".join(letter if letter.isprintable() else " " for letter in label)
    return label if len(label) <= most else label[: most - 1] + "…"


def resize(axes: Axes, width: float, height: float) -> None:
    axes.figure.set_size_inches(width, height)  # type: ignore[union-attr]
