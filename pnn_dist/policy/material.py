"""The sample of the rewards table that networks and trees learn from."""

from collections.abc import Sequence
from dataclasses import dataclass

from pnn_dist.data.problem import Problem
from pnn_dist.embed.tabular import Encoding
from pnn_dist.policy import lesson
from pnn_dist.policy.choice import Prices
from pnn_dist.policy.lesson import Lesson
from pnn_dist.policy.limits import Limits, calibrate
from pnn_dist.policy.network import Network
from pnn_dist.rewards.table import Rewarded


@dataclass(frozen=True)
class Material:
    problem: Problem
    encoding: Encoding
    rows: Rewarded
    mixed: Rewarded

    def lesson(self, *, final: bool) -> Lesson:
        return lesson.prepare(self.rows, self.mixed, self.problem, self.encoding, final=final)

    def validation_values(self, networks: Sequence[Network]) -> list[float]:
        held = self.rows[~self.rows.training()]
        inputs = self.encoding.inputs(held.codes)
        return [lesson.value(network.logits(inputs), held, self.problem) for network in networks]

    def prices(self, network: Network) -> Prices:
        """Those that hold the network to the limits on these rows."""
        limits = Limits.of(self.problem.spec.control, self.problem.options)
        return calibrate(network.logits(self.encoding.inputs(self.rows.codes)), self.rows, limits)
