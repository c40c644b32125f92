"""The finished trials of a search. Each is a file, so that a killed search goes on from them."""

import tempfile

import pandas as pd
from pydantic import ConfigDict

from pnn_dist import storage
from pnn_dist.policy.candidates import RATES, SHAPE, Trial


class TrialResult(Trial):
    model_config = ConfigDict(allow_inf_nan=True, ser_json_inf_nan="constants")

    values: list[float]
    """Each network's validation value, or -inf if it cannot keep to the limits."""
    best_steps: list[int]

    @property
    def value(self) -> float:
        return max(self.values)

    @property
    def member(self) -> int:
        """The place of the best network in the stack."""
        return self.values.index(self.value)


def result_path(folder: str, trial: Trial, suffix: str = "json") -> str:
    return f"{folder}/trials/{trial.rung}-{trial.number:05}.{suffix}"


class Results(dict[tuple[int, int], TrialResult]):
    """The finished trials, by their rung and their number."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        for path in storage.children(f"{folder}/trials", "*.json"):
            self.read(path)

    def read(self, path: str) -> None:
        result = TrialResult.model_validate_json(storage.read(path))
        self[result.rung, result.number] = result

    def value(self, number: int) -> float:
        """A trial's value at the first rung."""
        return self[0, number].value

    def winner(self) -> TrialResult:
        return max((self[key] for key in sorted(self) if key[0]), key=lambda result: result.value)

    def table(self) -> pd.DataFrame:
        """One row for each network."""
        return pd.DataFrame(
            {"trial": number, "rung": rung}
            | {name: getattr(result.plan, name) for name in (*SHAPE, "steps")}
            | member.model_dump()
            | {"best_step": step, "value": value}
            for (rung, number), result in sorted(self.items())
            for member, step, value in zip(result.plan.members, result.best_steps, result.values)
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
