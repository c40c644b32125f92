"""The report's figures, as SVG in which users' words stay text."""

import io
import textwrap
import warnings
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pnn_dist.rules.text import Wording
from pnn_dist.rules.tree import Tree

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
    def svg(*arguments: Any) -> str:
        # A glyph that Matplotlib's font lacks is no matter, as the browser sets the text.
        with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):  # type: ignore[arg-type]
            figure, out = Figure((4.8, 3), layout="constrained"), io.StringIO()
            draw(figure.add_subplot(), *arguments)
            figure.savefig(out, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        return out.getvalue()[out.getvalue().index("<svg") :]

    return svg


def _short(label: str, most: int = 24) -> str:
    label = "".join(letter if letter.isprintable() else " " for letter in label)
    return label if len(label) <= most else label[: most - 1] + "…"


def _resize(axes: Axes, width: float, height: float) -> None:
    axes.figure.set_size_inches(width, height)  # type: ignore[union-attr]


def _rows(axes: Axes, labels: list[str], step: float = 0.24) -> np.ndarray:
    """One line for each label, from the top."""
    _resize(axes, 4.8, 0.95 + step * len(labels))
    axes.set_yticks(range(len(labels)), map(_short, labels))
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    return np.arange(len(labels))


def _legend(axes: Axes) -> None:
    axes.figure.legend(loc="outside upper right", ncols=2)


@chart
def gains(axes: Axes, intervals: Mapping[str, Mapping[str, float]]) -> None:
    estimate, low, high = (np.array([each[key] for each in intervals.values()]) for key in ("estimate", "low", "high"))
    axes.errorbar(
        estimate,
        _rows(axes, list(intervals), 0.34),
        xerr=[estimate - low, high - estimate],
        fmt="o",
        color=ACCENT,
        capsize=3,
    )
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.set_xlabel("Gain over observed practice")


@chart
def shares(axes: Axes, observed: Mapping[str, float], prescribed: Mapping[str, float]) -> None:
    at = _rows(axes, list(observed), 0.3)
    axes.barh(at - 0.19, list(observed.values()), 0.38, color=MUTED, label="Got")
    axes.barh(at + 0.19, list(prescribed.values()), 0.38, color=ACCENT, label="Would get")
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    _legend(axes)


@chart
def moves(axes: Axes, labels: list[str], matrix: list[list[float]]) -> None:
    share = np.array(matrix if any(matrix[-1]) else matrix[:-1])
    _rows(axes, [*labels, "off the grid"][: len(share)])
    _resize(axes, 4.8, 2.2 + 0.2 * len(share))
    axes.pcolormesh(np.arange(len(labels)), np.arange(len(share)), share, cmap="Blues", vmin=0, vmax=1.6 * share.max())
    axes.set_xticks(range(len(labels)), [_short(label) for label in labels], rotation=90 if len(labels) > 3 else 0)
    for (row, column), value in np.ndenumerate(share if len(labels) <= 8 else []):
        axes.text(column, row, f"{value:.0%}", ha="center", va="center")
    axes.set(xlabel="Would get", ylabel="Got")


@chart
def importance(axes: Axes, changed: Mapping[str, float]) -> None:
    axes.barh(_rows(axes, list(changed)[:15]), list(changed.values())[:15], color=ACCENT)
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.set_xlabel("Prescriptions changed by shuffling it")


@chart
def overlap(axes: Axes, options: Mapping[str, Mapping[str, float]]) -> None:
    at = _rows(axes, list(options))
    low, median, high = ([each[f"propensity_{key}"] for each in options.values()] for key in ("low", "median", "high"))
    axes.hlines(at, low, high, color=MUTED, linewidth=4)
    axes.plot(median, at, "o", color=ACCENT)
    axes.set(xlim=(0, None), xlabel="Propensity: median, 5% and 95%")


@chart
def balance(axes: Axes, gaps: Mapping[str, Mapping[str, float]]) -> None:
    worst = sorted(gaps, key=lambda name: -max(gaps[name].values()))[:12]
    at = _rows(axes, worst)
    for when, colour in (("before", MUTED), ("after", ACCENT)):
        axes.plot([gaps[name][when] for name in worst], at, "o", color=colour, label=f"{when.title()} weighting")
    axes.set(xlim=(0, None), xlabel="Largest standardised gap")
    _legend(axes)


@chart
def calibration(axes: Axes, tenths: Mapping[str, Any], what: str) -> None:
    middle = float(np.mean(tenths["predicted"]))
    axes.axline((middle, middle), slope=1, color=MUTED, linewidth=1)
    axes.plot(tenths["predicted"], tenths["observed"], "o", color=ACCENT)
    if what == "propensity":
        top = 1.15 * max(*tenths["predicted"], *tenths["observed"])
        axes.set(xlim=(0, top), ylim=(0, top))
    axes.set(xlabel=f"Predicted {what}", ylabel="Observed")


@chart
def search(axes: Axes, trials: pd.DataFrame, single: float | None) -> None:
    for rung, tried in trials.groupby("rung"):
        colour = ACCENT if rung == trials["rung"].max() else MUTED
        axes.plot(tried["trial"], tried["value"], "o", color=colour, alpha=0.7, label=f"{tried['steps'].iloc[0]} steps")
    if single is not None:
        axes.axhline(single, color=INK, linewidth=0.8, linestyle="--", label="Best single option")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="Trial", ylabel="Validation value")
    axes.figure.legend(loc="outside upper right", ncols=3)


@chart
def sweep(axes: Axes, rows: list[dict[str, Any]]) -> None:
    losses = pd.DataFrame(rows).pivot_table("loss", "threshold", "rule", sort=False)
    for rule, loss in losses.drop(columns="observed").items():
        axes.plot(
            losses["observed"] - loss,
            "o--" if str(rule).startswith("direct") else "o-",
            label=str(rule).replace("_", " "),
        )
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.set(xlabel="Threshold", ylabel="Fall in average loss R")
    axes.figure.legend(loc="outside upper right", ncols=3)


@chart
def tree(axes: Axes, wording: Wording) -> None:
    """From left to right, with one line for each leaf."""
    axes.set_gid("pnn-tree")  # by which `pnn explain` knows its own file
    paths = list(wording.bundle.tree.paths())
    depth, lines = max(len(path) for _, path in paths), iter(range(len(paths)))

    def place(node: Tree, level: int) -> float:
        if node.test is None:
            line = next(lines)
            box = {"boxstyle": "round,pad=0.35", "facecolor": "#e5f0fa", "edgecolor": ACCENT}
            axes.text(
                level + 0.02, line, f"{_short(wording.prescription(node), 40)}  ({node.rows:,})", va="center", bbox=box
            )
            return line
        ends = [(condition, place(child, level + 1)) for condition, child in wording.branches(node)]
        for condition, end in ends:
            axes.plot([level, level + 1], [end, end], color=MUTED)
            axes.text(
                level + 0.04,
                end - 0.05,
                textwrap.fill(_short(condition, 200), 34, max_lines=3),
                va="bottom",
                fontsize=8,
            )
        axes.plot([level, level], [ends[0][1], ends[1][1]], color=MUTED)
        return (ends[0][1] + ends[1][1]) / 2

    place(wording.bundle.tree, 0)
    _resize(axes, 2.3 * (depth + 1.3), 0.55 * len(paths) + 0.4)
    axes.set(xlim=(-0.05, depth + 1.2), ylim=(len(paths) - 0.5, -0.9))
    axes.set_axis_off()
