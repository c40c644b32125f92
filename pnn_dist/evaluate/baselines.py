"""The methods that the paper compares with. Each returns (rows, options) scores for `everyone`."""

import numpy as np
import xgboost as xgb

from pnn_dist.data.cases import Cases
from pnn_dist.data.options import Options
from pnn_dist.data.outcomes import Outcome
from pnn_dist.embed.tabular import Encoding
from pnn_dist.rewards.table import RewardTable


def regress_and_compare(
    rows: RewardTable, everyone: Cases, options: Options, outcome: Outcome, encoding: Encoding, seed: int
) -> np.ndarray:
    """One XGBoost model of the outcome given the features and the treatment, stopped on the validation rows."""

    def design(codes: np.ndarray, treatment: np.ndarray) -> np.ndarray:
        return np.hstack([encoding.inputs(codes), options.basis(treatment)])

    train, held = (
        xgb.DMatrix(design(part.codes, part.treatment), outcome.scaled(part.outcome), weight=part.weight)
        for part in (rows[rows.training()], rows[~rows.training()])
    )
    params = {
        "objective": "reg:logistic" if outcome.is_probability else "reg:squarederror",
        "eta": 0.1,
        "max_depth": 4,
        "subsample": 0.8,
        "seed": seed,
    }
    model = xgb.train(params, train, 1000, evals=[(held, "stop")], early_stopping_rounds=20, verbose_eval=False)
    model = model[: model.best_iteration + 1]
    means = [
        model.inplace_predict(design(everyone.codes, np.tile(vector, (len(everyone), 1)))) for vector in options.vectors
    ]
    return options.utility(outcome.restored(np.column_stack(means)))


def causal_forest(
    rows: RewardTable, everyone: Cases, options: Options, outcome: Outcome, encoding: Encoding, seed: int
) -> np.ndarray:
    """EconML's causal forest, on residuals from the cross-fitted reward models, as in its `CausalForestDML`."""
    from econml.grf import CausalForest

    rows = rows[rows.option >= 0]
    logged = np.flatnonzero(np.bincount(rows.option) >= 10)
    propensity = rows.propensity / rows.propensity.sum(1, keepdims=True)
    contrast = ((rows.option[:, None] == logged) - propensity[:, logged])[:, 1:]
    residual = rows.utility - (propensity * rows.direct).sum(1)
    forest = CausalForest(n_estimators=100, inference=False, n_jobs=1, random_state=seed)
    forest.fit(encoding.inputs(rows.codes), contrast, residual, sample_weight=rows.weight)
    distinct, back = np.unique(encoding.inputs(everyone.codes), axis=0, return_inverse=True)
    scores = np.full((len(everyone), len(options)), -1e30)
    scores[:, logged] = np.pad(forest.predict(distinct), ((0, 0), (1, 0)))[back.ravel()]
    return scores
