"""The fitted reward models together, applied to a batch of cases."""

from collections.abc import Sequence
from dataclasses import dataclass

from pnn_dist.data.cases import Cases
from pnn_dist.rewards.learner import Learner
from pnn_dist.rewards.models.base import Predictor
from pnn_dist.rewards.nuisance import CrossFit, Job, doubly_robust, raw_rewards
from pnn_dist.rewards.support import Support
from pnn_dist.rewards.table import RewardTable
from pnn_dist.rewards.tails import Tail


@dataclass(frozen=True)
class RewardEstimator:
    cross_fit: CrossFit
    models: dict[Job, Learner]
    support: Support
    denoisers: Sequence[Predictor]
    """The draft model and the final one, or none if the rewards are not denoised."""
    tails: Sequence[Tail]

    def __call__(self, cases: Cases) -> RewardTable:
        options, settings = self.cross_fit.options, self.cross_fit.settings
        estimates = self.cross_fit.estimate(self.models, cases)
        inputs = self.cross_fit.encoding.inputs(cases.codes)
        rewards = [denoiser.predict(inputs) for denoiser in self.denoisers]
        draft, denoised = rewards or [raw_rewards(estimates, cases, options, settings.method)] * 2
        support, clipped_off = self.support.predict(inputs), sum(tail.rewards(inputs) for tail in self.tails)
        return RewardTable(
            **vars(cases),
            direct=options.utility(estimates.outcome),
            robust=doubly_robust(estimates, cases, options) + clipped_off,
            draft=draft + clipped_off,
            denoised=denoised + clipped_off,
            propensity=estimates.propensity,
            support=support,
            allowed=self.support.allowed(support, cases.eligible, settings.support),
        )
