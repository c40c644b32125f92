"""The peers. Each takes a problem and a seed, and returns the option that it picks for each case."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import xgboost as xgb
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split

from .problems import TEXT_MODEL

DEPTHS = range(1, 8)


@dataclass
class Prepared:
    x: np.ndarray
    cases: np.ndarray
    y: np.ndarray
    given: np.ndarray  # (rows,) the nearest option
    logged: np.ndarray  # (rows, d) doses, or indicators of arms
    offered: np.ndarray  # (options, d) the same for each option
    utility: np.ndarray
    binary: bool


@cache
def sentence_encoder():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(TEXT_MODEL)


def prepare(problem):
    """One-hot categories, median imputation with indicators, and 32 components of each text."""
    rows = len(problem.log)
    frame = pd.concat([problem.log[problem.cases.columns], problem.cases], ignore_index=True)
    for column in problem.settings.get("text", []):
        vectors = sentence_encoder().encode(list(frame.pop(column)))
        components = PCA(32, random_state=0).fit(vectors[:rows]).transform(vectors)
        frame = frame.join(pd.DataFrame(components).add_prefix(column))
    x = pd.get_dummies(frame, dummy_na=True).to_numpy(float)
    x = SimpleImputer(strategy="median", add_indicator=True).fit(x[:rows]).transform(x)
    x = x[:, x[:rows].std(0) > 0]
    both = pd.concat([problem.options, problem.log[problem.options.columns]])
    both = (both if "dose" in problem.settings else pd.get_dummies(both.astype(str))).to_numpy(float)
    offered, logged = np.split(both, [len(problem.options)])
    if offered.shape == (2, 2):
        offered, logged = offered[:, 1:], logged[:, 1:]
    given = np.square((logged[:, None] - offered) / offered.std(0)).sum(2).argmin(1)
    y = problem.log["y"].to_numpy(float)
    each = np.ones(len(offered))
    utility = y * (each * problem.multiplier)[given] - (each * problem.cost)[given]
    return Prepared(x[:rows], x[rows:], y, given, logged, offered, utility, len(set(y)) == 2)


def early_stopped(kind, x, y, seed, depths=(3,)):
    """XGBoost at the depth and the number of rounds that do best on a fifth of the rows."""
    stratify = y if kind is xgb.XGBClassifier else None
    fit_x, stop_x, fit_y, stop_y = train_test_split(x, y, test_size=0.2, random_state=seed, stratify=stratify)
    common = {"learning_rate": 0.05, "subsample": 0.8, "min_child_weight": 3, "random_state": seed}
    models = [
        kind(max_depth=depth, n_estimators=2000, early_stopping_rounds=30, **common).fit(
            fit_x, fit_y, eval_set=[(stop_x, stop_y)], verbose=False
        )
        for depth in depths
    ]
    best = min(models, key=lambda model: model.best_score)
    return kind(max_depth=best.max_depth, n_estimators=best.best_iteration + 1, **common).fit(x, y)


class Regressor(RegressorMixin, BaseEstimator):
    def fit(self, x, y):
        self.model_ = early_stopped(xgb.XGBRegressor, x, y, 0, depths=(4,))
        return self

    def predict(self, x):
        return self.model_.predict(x)


class Classifier(ClassifierMixin, BaseEstimator):
    def fit(self, x, y):
        self.model_ = early_stopped(xgb.XGBClassifier, x, np.ravel(y), 0)
        self.classes_ = self.model_.classes_
        return self

    def predict_proba(self, x):
        return self.model_.predict_proba(x)

    def predict(self, x):
        return self.model_.predict(x)


def under_each_option(data):
    return [np.hstack([data.cases, np.tile(option, (len(data.cases), 1))]) for option in data.offered]


def causal_forest(problem, seed, jobs=1):
    from econml.dml import CausalForestDML

    data = prepare(problem)
    forest = CausalForestDML(
        model_y=Regressor(),
        model_t=Classifier(),
        discrete_treatment=True,
        n_estimators=400,
        cv=3,
        n_jobs=jobs,
        random_state=seed,
    ).fit(data.utility, data.given, X=data.x)
    effects = forest.const_marginal_effect(data.cases).reshape(len(data.cases), -1)
    return np.column_stack([np.zeros(len(effects)), effects]).argmax(1)


def policy_forest(problem, seed):
    from econml.policy import DRPolicyForest

    data = prepare(problem)
    forest = DRPolicyForest(
        model_regression=Regressor(),
        model_propensity=Classifier(),
        min_propensity=0.02,
        n_estimators=200,
        cv=3,
        n_jobs=1,
        random_state=seed,
    ).fit(data.utility, data.given, X=data.x)
    return forest.predict(data.cases)


def policy_trees(problem, seed):
    """`DRPolicyTree` at each depth. Only its last stage depends on that, so the others are fitted once."""
    from econml.policy import DRPolicyTree

    data = prepare(problem)
    tree = DRPolicyTree(
        model_regression=Regressor(), model_propensity=Classifier(), min_propensity=0.02, cv=3, random_state=seed
    )
    learner = tree._gen_drpolicy_learner().fit(data.utility, data.given, X=data.x, cache_values=True)
    chosen = []
    for depth in DEPTHS:
        learner.model_final.set_params(max_depth=depth)
        tree.drlearner_ = learner.refit_final(inference=None)
        chosen.append(tree.predict(data.cases))
    return chosen


def regress_and_compare(problem, seed):
    data = prepare(problem)
    kind = xgb.XGBClassifier if data.binary else xgb.XGBRegressor
    model = early_stopped(kind, np.hstack([data.x, data.logged]), data.y, seed, depths=(3, 6))
    predict = (lambda x: model.predict_proba(x)[:, 1]) if data.binary else model.predict
    means = np.column_stack([predict(x) for x in under_each_option(data)])
    return (means * problem.multiplier - problem.cost).argmax(1)


def bart(problem, seed):
    """200 trees on the features, the treatment and the propensities; probit for a binary outcome."""
    from stochtree import BARTModel, OutcomeModel

    data = prepare(problem)
    habit = Classifier().fit(data.x, data.given)
    data.x, data.cases = (np.hstack([x, habit.predict_proba(x)[:, 1:]]) for x in (data.x, data.cases))
    params = {"random_seed": seed, "keep_every": 3}
    if data.binary:
        params |= {"outcome_model": OutcomeModel("binary", "probit"), "sample_sigma2_global": False}
    model = BARTModel()
    model.sample(np.hstack([data.x, data.logged]), data.y, num_gfr=10, num_mcmc=100, general_params=params)
    scale = "probability" if data.binary else "linear"
    means = [model.predict(x, type="mean", terms="y_hat", scale=scale) for x in under_each_option(data)]
    return (np.column_stack(means) * problem.multiplier - problem.cost).argmax(1)


PEERS = {
    "causal-forest": causal_forest,
    "policy-forest": policy_forest,
    "regress-compare": regress_and_compare,
    "bart": bart,
}
