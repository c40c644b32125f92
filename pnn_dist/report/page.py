"""`report.html`: one file that needs no network and runs no script."""

from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd

from pnn_dist.bundle import Bundle
from pnn_dist.display import numbers
from pnn_dist.evaluate.verdict import Verdict
from pnn_dist.report import charts, summary, tables

SCALARS = {
    "numeric": "Clipped and scaled.",
    "boolean": "Read as yes or no.",
    "ordinal": "Numbered in the declared order.",
    "date": "Read as a date; its weekday, month and hour are added where they vary.",
}


def column_notes(bundle: Bundle) -> Iterator[tuple[str, str, str]]:
    """Each feature column with its type and what was done to it."""
    for name in bundle.encoding.columns:
        kind = bundle.card.table.column(name).kind
        features = [feature for feature in bundle.encoding.features if feature.column == name]
        if name in bundle.encoding.projections:
            source = (
                f"Embedded by {pinned.name.rsplit('/')[-1]}, and reduced"
                if (pinned := bundle.card.encoders.get(name))
                else "Reduced"
            )
            done = f"{source} to {sum(feature.view == 'component' for feature in features)} principal components."
        else:
            done = (
                f"Each of {len(features[0].levels or [])} levels is described by its mean treatment and outcome."
                if features[0].summaries
                else SCALARS.get(kind)
                or f"One indicator for each of {len(features[0].levels or [])} levels; rare and unseen ones are pooled."
            )
        if any(feature.sometimes_missing for feature in features):
            done += " Missing values have an indicator."
        yield name, kind, done


def page(metrics: dict[str, Any], bundle: Bundle, trials: pd.DataFrame | None) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "number": numbers.number,
        "interval": numbers.interval,
        "percent": "{:.0%}".format,
        "count": "{:,.0f}".format,
    }
    template = environment.from_string(files("pnn_dist.report").joinpath("page.html").read_text("utf-8"))
    names = {
        "policy": "Network" if "search" in metrics else "Chosen rule",
        "tree": "Tree",
        "best_single": "Best single option",
    }
    return template.render(
        m=metrics,
        verdict=Verdict.of(metrics),
        spec=bundle.card.spec,
        labels=bundle.card.options.labels,
        compared={title: metrics[key] for key, title in names.items() if metrics.get(key)},
        cautions=list(summary.cautions(metrics)),
        columns=list(column_notes(bundle)),
        sweep=tables.sweep_table(metrics["bart"]["sweep"]) if "bart" in metrics else None,
        formatter=bundle.formatter,
        trials=trials,
        charts=charts,
    )
