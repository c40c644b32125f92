"""The sample of the reward table that networks and trees learn from, and the terms on which a policy is judged."""

from dataclasses import dataclass

import numpy as np

from pnn_dist.data.arrays import picked
from pnn_dist.embed.tabular import Encoding
from pnn_dist.policy.choice import Prices, adjusted
from pnn_dist.policy.limits import Infeasible, Limits, calibrate
from pnn_dist.policy.network import Network
from pnn_dist.rewards.table import RewardTable


def penalised(rewards: np.ndarray, rows: RewardTable, change_penalty: float) -> np.ndarray:
    """Subtract the penalty on changes. A policy does not see what a row got, so it pays the expected penalty."""
    return rewards - change_penalty * (1 - rows.support)


@dataclass(frozen=True)
class PolicyData:
    encoding: Encoding
    rows: RewardTable
    """Training and validation rows."""
    mixed: RewardTable
    """Synthetic rows, of which there are some only if the rewards are denoised."""
    limits: Limits
    change_penalty: float
    has_eligibility_rules: bool

    def validation_value(self, network: Network) -> float:
        """The validation rows' mean reward under the masked argmax, priced to meet the limits, or else -inf."""
        rows = self.rows[~self.rows.training()]
        scores = network.logits(self.encoding.inputs(rows.codes))
        try:
            prices = calibrate(scores, rows, self.limits)
        except Infeasible:
            return -np.inf
        option = adjusted(scores, rows.allowed, rows.support, prices).argmax(1)
        rewards = penalised(rows.denoised, rows, self.change_penalty)
        return float(np.average(picked(rewards, option), weights=rows.weight))

    def prices(self, network: Network) -> Prices:
        """The prices that hold the network to the limits on these rows."""
        return calibrate(network.logits(self.encoding.inputs(self.rows.codes)), self.rows, self.limits)
