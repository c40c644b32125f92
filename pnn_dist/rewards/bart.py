"""Probit BART for a binary treatment and a binary outcome, through stochtree."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pnn_dist.data.arrays import sampled
from pnn_dist.data.problem import Cases, Problem
from pnn_dist.errors import InputError
from pnn_dist.rewards.learner import Learner
from pnn_dist.sections import Bart


def check_binary(problem: Problem) -> None:
    if len(problem.options) != 2 or problem.options.doses or not problem.outcome.binary:
        raise InputError("BART needs a treatment with two arms and an outcome with two values.")
    if problem.spec.weight:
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

    @classmethod
    def of(cls, cases: Cases, inputs: np.ndarray, propensity: Learner, problem: Problem) -> "Posterior":
        rows, spec = sampled(cases.row, problem.spec.bart.rows / len(cases)), problem.spec
        label = problem.outcome.scaled(cases.outcome[rows]).round().clip(0, 1)
        return cls.sample(inputs[rows], cases.option[rows], label, propensity, spec.bart, spec.seed)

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
    """The posterior mean, in the place of a `Denoiser`."""

    posterior: Posterior
    problem: Problem

    def rewards(self, inputs: np.ndarray) -> np.ndarray:
        return self.problem.options.utility(self.problem.outcome.restored(self.posterior.draws(inputs).mean(2).T))
