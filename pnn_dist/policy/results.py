"""The finished trials of a search. Each is a file, so that a killed search goes on from them."""

import math
import tempfile
from typing import Any

import pandas as pd

from pnn_dist import storage
from pnn_dist.policy.candidates import RATES, SHAPE


def result_path(folder: str, trial: dict[str, Any], suffix: str = "json") -> str:
    return f"{folder}/trials/{trial['rung']}-{trial['number']:05}.{suffix}"


class Results(dict[tuple[int, int], dict[str, Any]]):
    """By rung and number: each `Trial`, with its members' `values` and `best_steps`, and the best `member`."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        for path in storage.children(f"{folder}/trials", "*.json"):
            self.read(path)

    def read(self, path: str) -> None:
        result = storage.read_json(path)
        result["values"] = [-math.inf if value is None else value for value in result["values"]]
        self[result["rung"], result["number"]] = result

    def value(self, number: int, rung: int = 0) -> float:
        return max(self[rung, number]["values"])

    def winner(self) -> dict[str, Any]:
        return self[1, max(sorted(number for rung, number in self if rung), key=lambda number: self.value(number, 1))]

    def table(self) -> pd.DataFrame:
        """One row for each network."""
        return pd.DataFrame(
            {"trial": number, "rung": rung}
            | {name: result["plan"][name] for name in (*SHAPE, "steps")}
            | member
            | {"best_step": step, "value": value}
            for (rung, number), result in sorted(self.items())
            for member, step, value in zip(result["plan"]["members"], result["best_steps"], result["values"])
        )

    def write(self) -> None:
        """The table as CSV, and for TensorBoard each trial's best network at each rung."""
        from tensorboardX import SummaryWriter
        from tensorboardX.summary import hparams

        table = self.table()
        storage.write(f"{self.folder}/trials.csv", table.to_csv(index=False))
        best = table.loc[table.groupby(["trial", "rung"])["value"].idxmax()]
        with tempfile.TemporaryDirectory() as events:
            for number, rungs in best.groupby("trial"):
                settings = rungs[[*SHAPE, *RATES]].iloc[-1].to_dict()
                with SummaryWriter(f"{events}/trial-{number:05}") as writer:
                    for summary in hparams(settings, {"value": 0}):
                        writer.file_writer.add_summary(summary)
                    for steps, value in zip(rungs["steps"], rungs["value"]):
                        writer.add_scalar("value", value, steps)
            storage.remove(f"{self.folder}/tensorboard")
            storage.copy_folder(events, f"{self.folder}/tensorboard")
