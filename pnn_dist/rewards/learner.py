"""The regression behind every outcome and propensity model: trees boosted from a linear model, or a forest.

Trees alone are poorly calibrated on smooth confounding, which biases a doubly robust estimate.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import log_softmax, softmax

if TYPE_CHECKING:  # it takes a second to import, which only its users should pay
    import xgboost as xgb

PENALTIES = (1.0, 30.0, 1000.0)  # of the linear start, from next to none to one that leaves it nearly constant
NEVER = -20.0  # the log-odds of a class that no fitted row has


@dataclass(frozen=True)
class Examples:
    design: np.ndarray
    label: np.ndarray
    weight: np.ndarray
    stopping: np.ndarray  # rows held out to stop early and to pick the penalty

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        return Examples(*(array[rows] for array in vars(self).values()))


@dataclass(frozen=True)
class Learner:
    """Predicts a mean if `classes` is 0, and otherwise (rows, classes) probabilities."""

    classes: int
    weights: np.ndarray  # (inputs, outputs)
    intercept: np.ndarray  # (outputs,)
    forest: bool = False
    trees: bytes = b""  # XGBoost's JSON

    @cached_property
    def _booster(self) -> "xgb.Booster":
        import xgboost as xgb

        return xgb.Booster(model_file=bytearray(self.trees))

    def _linear(self, design: np.ndarray) -> np.ndarray:
        return design @ self.weights + self.intercept

    def margin(self, design: np.ndarray) -> np.ndarray:
        """Where the trees start. Two classes need one log-odds."""
        linear = self._linear(design)
        return linear[:, 1:] - linear[:, :1] if self.classes == 2 and not self.forest else linear

    def predict(self, design: np.ndarray) -> np.ndarray:
        total = self.margin(design)
        if self.trees and len(design):
            total = self._booster.inplace_predict(design, predict_type="margin", base_margin=total).reshape(total.shape)
        total = total.astype(float)
        if not self.classes:
            return total[:, 0]
        if self.forest:
            return total.clip(1e-9) / total.clip(1e-9).sum(1, keepdims=True)
        return softmax(np.hstack([0 * total, total]) if self.classes == 2 else total, axis=1)

    def loss(self, examples: Examples) -> float:
        linear = self._linear(examples.design)
        if self.classes:
            return -examples.weight @ log_softmax(linear, axis=1)[np.arange(len(linear)), examples.label]
        return examples.weight @ (linear[:, 0] - examples.label) ** 2

    def matrix(self, examples: Examples) -> dict[str, np.ndarray]:
        """The arguments of the DMatrix on which the trees grow."""
        label = np.eye(self.classes)[examples.label] if self.forest and self.classes else examples.label
        return {
            "data": examples.design,
            "label": label,
            "weight": examples.weight,
            "base_margin": self.margin(examples.design),
        }

    def plan(self, size: int, seed: int) -> tuple[dict[str, Any], dict[str, Any]]:
        """XGBoost's parameters, and the other arguments of its `train`, for about `size` rows."""
        params: dict[str, Any] = {"seed": seed, "max_bin": 64, "objective": "reg:squarederror"}
        if self.forest:
            params |= {"num_parallel_tree": 100, "eta": 1, "max_depth": 10, "subsample": 0.63, "lambda": 0}
            return params | {"colsample_bynode": 0.5, "min_child_weight": 10}, {"num_boost_round": 1}
        if self.classes == 2:
            params |= {"objective": "binary:logistic"}
        elif self.classes:
            params |= {"objective": "multi:softprob", "num_class": self.classes}
        large = size > 20_000
        params |= {"eta": 0.25 if large else 0.15, "max_depth": 4 if large else 3, "lambda": 10}
        params |= {"min_child_weight": 2 if self.classes else 8}
        return params, {"num_boost_round": 400, "early_stopping_rounds": 10}

    def with_trees(self, booster: "xgb.Booster") -> "Learner":
        kept = booster if self.forest else booster[: booster.best_iteration + 1]
        return replace(self, trees=bytes(kept.save_raw("json")))


def _penalised(examples: Examples, classes: int, penalty: float) -> Learner:
    from sklearn.linear_model import LogisticRegression, Ridge

    design, label, weight = examples.design.astype(float), examples.label, examples.weight
    if not classes:
        ridge = Ridge(penalty).fit(design, label, weight)
        return Learner(0, ridge.coef_[:, None].astype(np.float32), np.array([ridge.intercept_], np.float32))
    weights = np.zeros((design.shape[1], classes), np.float32)
    intercept = np.full(classes, NEVER, np.float32)
    seen = np.unique(label)
    intercept[seen] = 0
    if len(seen) > 1:
        model = LogisticRegression(C=4 / penalty, max_iter=1000, tol=3e-4).fit(design, label, weight)
        outputs = seen[-len(model.intercept_) :]
        weights[:, outputs], intercept[outputs] = model.coef_.T, model.intercept_
    return Learner(classes, weights, intercept)


def start(examples: Examples, classes: int, *, forest: bool) -> Learner:
    """The model before its trees: nothing for a forest, and otherwise the best penalised linear model."""
    if forest or not len(examples.label):
        outputs = max(classes, 1)
        return Learner(
            classes, np.zeros((examples.design.shape[1], outputs), np.float32), np.zeros(outputs, np.float32), forest
        )
    if not can_stop(examples):
        return _penalised(examples, classes, PENALTIES[1])
    fitting, held_out = examples[~examples.stopping], examples[examples.stopping]
    penalty = min(PENALTIES, key=lambda penalty: _penalised(fitting, classes, penalty).loss(held_out))
    return _penalised(examples, classes, penalty)


def can_stop(examples: Examples) -> bool:
    return 0 < examples.stopping.sum() < len(examples.stopping)


def fit(examples: Examples, classes: int, *, forest: bool, size: int, seed: int) -> Learner:
    import xgboost as xgb

    learner = start(examples, classes, forest=forest)
    if not can_stop(examples):
        return learner
    fitting, held_out = (
        xgb.DMatrix(**learner.matrix(examples[rows])) for rows in (~examples.stopping, examples.stopping)
    )
    params, arguments = learner.plan(size, seed)
    return learner.with_trees(xgb.train(params, fitting, evals=[(held_out, "stop")], verbose_eval=False, **arguments))
