"""Probit BART for a binary treatment and a binary outcome, through stochtree."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pnn_dist.data.arrays import sampled
from pnn_dist.data.cases import Cases
from pnn_dist.data.options import Options
from pnn_dist.data.outcomes import Outcome
from pnn_dist.errors import InputError
from pnn_dist.rewards.learner import Learner
from pnn_dist.rewards.models.base import RewardData
from pnn_dist.spec import Bart


def check_binary(options: Options, outcome: Outcome, *, weighted: bool) -> None:
    if len(options) != 2 or options.doses or not outcome.is_probability:
        raise InputError("BART needs a treatment with two arms and an outcome with two values.")
    if weighted:
        raise InputError("BART takes no sample weights. Leave out --weight.")


def _design(inputs: np.ndarray, arm: np.ndarray | int, propensity: Learner) -> np.ndarray:
    """The propensity is a covariate, so that the prior does not shrink confounding into the effect."""
    return np.column_stack([inputs, np.broadcast_to(arm, len(inputs)), propensity.predict(inputs)[:, 1]])


@dataclass(frozen=True)
class Posterior:
    model: Any
    propensity: Learner

    @classmethod
    def sample(
        cls, inputs: np.ndarray, arm: np.ndarray, label: np.ndarray, propensity: Learner, settings: Bart, seed: int
    ) -> "Posterior":
        from stochtree import BARTModel, OutcomeModel

        model = BARTModel()
        model.sample(
            _design(inputs, arm, propensity),
            label,
            num_gfr=0,
            num_burnin=settings.burn_in,
            num_mcmc=max(1, settings.iterations // settings.thin),
            general_params={
                "outcome_model": OutcomeModel("binary", "probit"),
                "sample_sigma2_global": False,
                "keep_every": settings.thin,
                "random_seed": seed,
            },
            # The leaf prior of Chipman, George and McCulloch (2010): the sum of the trees is within 3 of 0.
            mean_forest_params={
                "num_trees": settings.trees,
                "sample_sigma2_leaf": False,
                "sigma2_leaf_init": 1.5**2 / settings.trees,
            },
        )
        return cls(model, propensity)

    def __reduce__(self) -> tuple[Any, ...]:
        """stochtree's forests travel between processes only as JSON."""
        return _restored, (self.model.to_json(), self.propensity)

    def draws(self, inputs: np.ndarray) -> np.ndarray:
        """(arms, rows, draws) chances that the label is 1."""
        distinct, back = np.unique(inputs, axis=0, return_inverse=True)
        by_arm = [
            self.model.predict(_design(distinct, arm, self.propensity), terms="y_hat", scale="probability")
            for arm in (0, 1)
        ]
        return np.array(by_arm, np.float32)[:, back.ravel()]


def _restored(forests: str, propensity: Learner) -> Posterior:
    from stochtree import BARTModel

    model = BARTModel()
    model.from_json(forests)
    return Posterior(model, propensity)


@dataclass(frozen=True)
class BartRewards:
    """The posterior mean of each arm's utility."""

    posterior: Posterior
    options: Options
    outcome: Outcome

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        return self.options.utility(self.outcome.restored(self.posterior.draws(inputs).mean(2).T))


@dataclass(frozen=True)
class BartModel:
    """Probit BART as a reward model: P(y = 1) = Phi(sum of trees(x, arm, propensity(x)))."""

    settings: Bart
    propensity: Learner
    seed: int

    def posterior(self, cases: Cases, inputs: np.ndarray, label: np.ndarray) -> Posterior:
        rows = sampled(cases.row, self.settings.rows / len(cases))
        return Posterior.sample(
            inputs[rows], cases.option[rows], label[rows], self.propensity, self.settings, self.seed
        )

    def fit(self, data: RewardData, rows: np.ndarray) -> BartRewards:
        cases = data.cases[rows]
        posterior = self.posterior(cases, data.inputs[rows], data.outcome.label(cases.outcome))
        return BartRewards(posterior, data.options, data.outcome)
