"""The report's figures."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pnn_dist.display.figures import ACCENT, INK, MUTED, chart, resize, shortened


def _rows(axes: Axes, labels: list[str], step: float = 0.24) -> np.ndarray:
    """One line for each label, from the top."""
    resize(axes, 4.8, 0.95 + step * len(labels))
    axes.set_yticks(range(len(labels)), map(shortened, labels))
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
    resize(axes, 4.8, 2.2 + 0.2 * len(share))
    axes.pcolormesh(np.arange(len(labels)), np.arange(len(share)), share, cmap="Blues", vmin=0, vmax=1.6 * share.max())
    axes.set_xticks(range(len(labels)), [shortened(label) for label in labels], rotation=90 if len(labels) > 3 else 0)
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
