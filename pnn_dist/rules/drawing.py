"""A tree as a figure."""

import textwrap

from matplotlib.axes import Axes

from pnn_dist.display.figures import ACCENT, MUTED, chart, resize, shortened
from pnn_dist.rules.text import TreeFormatter
from pnn_dist.rules.tree import Tree


@chart
def tree_svg(axes: Axes, formatter: TreeFormatter) -> None:
    """From left to right, with one line for each leaf."""
    axes.set_gid("pnn-tree")  # by which `pnn explain` knows its own file
    paths = list(formatter.tree.paths())
    depth, lines = max(len(path) for _, path in paths), iter(range(len(paths)))

    def place(node: Tree, level: int) -> float:
        if node.test is None:
            line = next(lines)
            box = {"boxstyle": "round,pad=0.35", "facecolor": "#e5f0fa", "edgecolor": ACCENT}
            axes.text(
                level + 0.02,
                line,
                f"{shortened(formatter.prescription(node), 40)}  ({node.rows:,})",
                va="center",
                bbox=box,
            )
            return line
        ends = [(condition, place(child, level + 1)) for condition, child in formatter.branches(node)]
        for condition, end in ends:
            axes.plot([level, level + 1], [end, end], color=MUTED)
            axes.text(
                level + 0.04,
                end - 0.05,
                textwrap.fill(shortened(condition, 200), 34, max_lines=3),
                va="bottom",
                fontsize=8,
            )
        axes.plot([level, level], [ends[0][1], ends[1][1]], color=MUTED)
        return (ends[0][1] + ends[1][1]) / 2

    place(formatter.tree, 0)
    resize(axes, 2.3 * (depth + 1.3), 0.55 * len(paths) + 0.4)
    axes.set(xlim=(-0.05, depth + 1.2), ylim=(len(paths) - 0.5, -0.9))
    axes.set_axis_off()
