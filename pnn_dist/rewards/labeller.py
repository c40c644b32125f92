"""The fitted reward models together, applied to a batch of cases."""

from collections.abc import Sequence
from dataclasses import dataclass

from pnn_dist.data.problem import Cases
from pnn_dist.rewards.bart import BartRewards
from pnn_dist.rewards.denoise import Denoiser
from pnn_dist.rewards.learner import Learner
from pnn_dist.rewards.nuisance import CrossFit, Job, doubly_robust, raw_rewards
from pnn_dist.rewards.support import Support
from pnn_dist.rewards.table import Rewarded
from pnn_dist.rewards.tails import Tail


@dataclass(frozen=True)
class Labeller:
    cross_fit: CrossFit
    models: dict[Job, Learner]
    support: Support
    denoisers: Sequence[Denoiser | BartRewards]
    """The draft and the final one, or none."""
    tails: Sequence[Tail]

    def __call__(self, cases: Cases) -> Rewarded:
        problem = self.cross_fit.problem
        estimates = self.cross_fit.estimate(self.models, cases)
        inputs = self.cross_fit.encoding.inputs(cases.codes)
        rewards = [denoiser.rewards(inputs) for denoiser in self.denoisers]
        draft, denoised = rewards or [raw_rewards(estimates, cases, problem)] * 2
        support, clipped_off = self.support.predict(inputs), sum(tail.rewards(inputs) for tail in self.tails)
        return Rewarded(
            **vars(cases),
            direct=problem.options.utility(estimates.outcome),
            robust=doubly_robust(estimates, cases, problem) + clipped_off,
            draft=draft + clipped_off,
            denoised=denoised + clipped_off,
            propensity=estimates.propensity,
            support=support,
            allowed=self.support.allowed(support, cases.eligible, problem.spec.rewards.support),
        )
