"""Arms, doses and their mixtures as one finite list of options, and the utility of an outcome."""

import math
from collections.abc import Mapping
from functools import cached_property
from itertools import product

import numpy as np
import pyarrow as pa

from pnn_dist.data import values
from pnn_dist.data.columns import ROW, refuse_first
from pnn_dist.data.levels import differ_by_case, level_codes
from pnn_dist.errors import InputError, listing
from pnn_dist.spec import Settings, Spec, fold, tidy

MAX_OPTIONS = 256  # so that an option's number fits in a byte
OFF_GRID = -1

Value = bool | int | float | str


class Options(Settings):
    """A treatment is a vector: the place of its arm in each arm column, and then its doses."""

    arms: dict[str, list[Value]]
    """Each arm column's values, in the user's own types."""
    doses: dict[str, list[float]]
    combinations: list[list[int]]
    """The arms that occur together."""
    costs: dict[str, float] = {}
    multipliers: dict[str, float] = {}
    direction: int = 1

    @classmethod
    def of(cls, spec: Spec, arms: dict[str, list[Value]], combinations: list[list[int]]) -> "Options":
        count = len(combinations) * math.prod(map(len, spec.dose.values()))
        if count > MAX_OPTIONS:
            raise InputError(
                f"There would be {count:,} options; the limit is {MAX_OPTIONS}. Offer fewer arms or doses."
            )
        if count < 2:
            raise InputError(f"Every row has the same {listing(arms)}, so there is nothing to compare it with.")
        return cls(
            arms=arms,
            doses=spec.dose,
            combinations=combinations,
            costs=spec.cost,
            multipliers=spec.multiplier,
            direction=1 if spec.maximize else -1,
        )

    def __len__(self) -> int:
        return len(self.vectors)

    @property
    def columns(self) -> list[str]:
        return [*self.arms, *self.doses]

    @cached_property
    def vectors(self) -> np.ndarray:
        """(options, columns)"""
        return np.array(
            [[*arms, *doses] for arms in self.combinations for doses in product(*self.doses.values())], float
        )

    @cached_property
    def treatments(self) -> list[dict[str, Value]]:
        """Each option in the user's own values."""
        return [
            {name: self.arms[name][int(at)] if name in self.arms else at for name, at in zip(self.columns, vector)}
            for vector in self.vectors.tolist()
        ]

    @cached_property
    def labels(self) -> list[str]:
        prefix = "{}=" if len(self.columns) > 1 else ""
        return [",".join(prefix.format(name) + values.label(v) for name, v in t.items()) for t in self.treatments]

    def logged(self, table: pa.Table) -> np.ndarray:
        """The treatment vectors of a typed table."""
        columns = []
        for name, arms in self.arms.items():
            columns.append(
                level_codes(table[name], labels := list(map(values.label, arms)), cased=differ_by_case(labels))
            )
            problem = f"the arm is none of {listing(arms)}, which the model was fitted on."
            refuse_first(~(columns[-1] >= 0), name, table[ROW].to_numpy(), problem)
        return np.column_stack(columns + [table[name].to_numpy() for name in self.doses])

    def nearest(self, treatment: np.ndarray) -> np.ndarray:
        """The option whose cell holds each treatment. Cells reach half a step past the ends of a grid."""
        arms = len(self.arms)
        option = np.full(len(treatment), OFF_GRID)
        for place, combination in enumerate(self.combinations):
            option[(treatment[:, :arms] == combination).all(1)] = place
        inside = option != OFF_GRID
        for dose, grid in zip(treatment[:, arms:].T, map(np.array, self.doses.values())):
            option = option * len(grid) + np.searchsorted((grid[1:] + grid[:-1]) / 2, dose)
            inside &= (dose >= 1.5 * grid[0] - 0.5 * grid[1]) & (dose <= 1.5 * grid[-1] - 0.5 * grid[-2])
        return np.where(inside, option, OFF_GRID)

    def basis(self, treatment: np.ndarray) -> np.ndarray:
        """Inputs for a model: an indicator of each arm, and each dose on [-1, 1] with its square."""
        parts = [np.eye(len(arms))[at.astype(int)] for at, arms in zip(treatment.T, self.arms.values())]
        for dose, grid in zip(treatment[:, len(self.arms) :].T, self.doses.values()):
            scaled = 2 * (dose - grid[0]) / (grid[-1] - grid[0]) - 1
            parts.append(np.column_stack([scaled, scaled**2]))
        return np.hstack(parts).astype(np.float32)

    def _level(self, key: str) -> tuple[int, float]:
        """The column and the value in it that an arm, a dose or `COLUMN=VALUE` names."""
        found = []
        for column, (name, levels) in enumerate((self.arms | self.doses).items()):
            wanted = key.split("=", 1)[1] if fold(key).startswith(fold(name) + "=") else key
            wanted = values.label(wanted)
            if not isinstance(levels[0], str):
                wanted = values.as_amounts(pa.array([wanted]))[0].as_py() or wanted
            compared = tidy if differ_by_case(labels := list(map(values.label, levels))) else fold
            for place, level in enumerate(levels):
                if compared(wanted) == compared(labels[place]):
                    found.append((column, place if name in self.arms else float(level)))
        if len(found) != 1:
            raise InputError(f"{key!r} does not name one arm or dose. The options are {listing(self.labels)}.")
        return found[0]

    def matching(self, key: str) -> np.ndarray:
        """Which options a label, an arm or `COLUMN=VALUE` names."""
        if key in self.labels:
            return np.array(self.labels) == key
        column, value = self._level(key)
        return self.vectors[:, column] == value

    def rate(self, rates: Mapping[str, float], treatment: np.ndarray, combine: np.ufunc = np.add) -> np.ndarray:
        """A cost or multiplier of each treatment. Between the values of a grid, it is interpolated."""
        total = np.full(len(treatment), float(combine.identity))
        per_unit = {fold(name): self.columns.index(name) for name in self.doses}
        tables: dict[int, dict[float, float]] = {}
        for key, amount in rates.items():
            if fold(key) in per_unit:
                total = combine(total, amount * treatment[:, per_unit[fold(key)]])
            else:
                column, value = self._level(key)
                tables.setdefault(column, {})[value] = amount
        for column, table in tables.items():
            levels = np.unique(self.vectors[:, column])
            amounts = [table.get(level, combine.identity) for level in levels]
            total = combine(total, np.interp(treatment[:, column], levels, amounts))
        return total

    def slope(self, treatment: np.ndarray) -> np.ndarray:
        """Utility gained for each unit of outcome."""
        return self.direction * self.rate(self.multipliers, treatment, np.multiply)

    def utility(self, outcome: np.ndarray, treatment: np.ndarray | None = None) -> np.ndarray:
        """direction x multiplier x outcome - cost: of each row's treatment, or of (rows, options) outcomes."""
        treatment = self.vectors if treatment is None else treatment
        return self.slope(treatment) * outcome - self.rate(self.costs, treatment)
