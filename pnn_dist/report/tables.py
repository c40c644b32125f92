"""The paper's tables, as Markdown."""

from typing import Any

import pandas as pd

from pnn_dist.display.numbers import number

METHODS = {
    "regress_and_compare": "Regress & Compare",
    "causal_forest": "Causal forest",
    "policy_tree": "Optimal Policy Tree",
    "network": "PNN",
    "mirrored_tree": "Mirrored OCT",
}


def markdown(table: pd.DataFrame) -> str:
    rows = [[str(cell).replace("|", "\\|") for cell in row] for row in [table.columns, *table.itertuples(index=False)]]
    widths = [max(3, *map(len, column)) for column in zip(*rows)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def _by_method(cells: pd.Series, heading: str) -> str:
    """`cells` is indexed by the method, and then by what the columns stand for."""
    table = cells.reset_index(name="cell")
    table["column"] = [heading.format(**row) for row in table.to_dict("records")]
    wide = table.pivot_table("cell", "method", "column", "first", sort=False)
    return markdown(wide.rename(METHODS).reset_index(names="Method"))


def experiment_tables(gains: pd.DataFrame, realism: pd.DataFrame) -> str:
    """Means over all models, with the standard deviation across the splits."""
    keys = ["method", "features", "test_rewards"]
    by_split = gains.groupby([*keys, "split"], sort=False)[["improvement", "gain"]].mean().groupby(keys, sort=False)
    sections = {
        title: _by_method(
            by_split[name].agg(lambda each: f"{number(each.mean())} ± {number(each.std())}"),
            "{features} model, {test_rewards} rewards",
        )
        for name, title in (
            ("improvement", "Improvement in % (equation 5, signed)"),
            ("gain", "Doubly robust gain over observed utility"),
        )
    } | {
        title: _by_method(realism.set_index(keys[:2])[name].map(number), "{features} model")
        for name, title in (
            ("mean_absolute_difference", "Mean absolute difference from the real treatments (equations 6 and 7)"),
            ("options_used", "Options used in % (equation 8)"),
            ("instability", "Standard deviation of a row's prescription across the models"),
        )
    }
    return "\n\n".join(f"## {title}\n\n{table}" for title, table in sections.items())


def sweep_table(sweep: list[dict[str, Any]]) -> pd.DataFrame:
    def credible(row: dict[str, Any], name: str) -> str:
        return f"{row[name]:.3f} ({row[f'{name}_low']:.3f} to {row[f'{name}_high']:.3f})"

    return pd.DataFrame(
        {
            "Threshold": _threshold(row),
            "Rule": row["rule"].replace("_", " "),
            "Treated": f"{row['treated']:.0%}",
            "Average loss R": credible(row, "loss"),
            "Average outcome V": credible(row, "outcome"),
        }
        for row in sweep
    )


def _threshold(row: dict[str, Any]) -> str:
    return "loss table" if row["threshold"] is None else f"{100 * row['threshold']:g}%"


def sweep_text(bart: dict[str, Any]) -> str:
    trees = [f"  {_threshold(row)}: {row['text']}" for row in bart["sweep"] if row["text"]]
    heading = f"Rules for giving {bart['treated']!r}, with 95% credible intervals. V is the chance of the good outcome."
    return "\n".join([heading, "", markdown(sweep_table(bart["sweep"])), "", "The tree at each threshold:", *trees])
