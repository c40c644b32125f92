"""The sample of the rewards table that networks and trees learn from."""

from dataclasses import dataclass

from pnn_dist.data.problem import Problem
from pnn_dist.data.split import Part
from pnn_dist.embed.tabular import Encoding
from pnn_dist.policy import lesson
from pnn_dist.policy.lesson import Lesson
from pnn_dist.policy.network import Network
from pnn_dist.rewards.table import Rewarded
from pnn_dist.run import Stage


@dataclass(frozen=True)
class Material:
    problem: Problem
    encoding: Encoding
    rows: Rewarded
    mixed: Rewarded

    @classmethod
    def load(cls, rewards: Stage, problem: Problem, encoding: Encoding) -> "Material":
        rows = Rewarded.load(rewards.shards, share=problem.share(problem.spec.search.rows, Part.TRAIN, Part.VALIDATION))
        mixed = Rewarded.load([rewards.path("mixed.parquet")]) if problem.spec.rewards.denoise else rows[:0]
        return cls(problem, encoding, rows, mixed)

    def lesson(self, *, final: bool) -> Lesson:
        return lesson.prepare(self.rows, self.mixed, self.problem, self.encoding, final=final)

    def validation_value(self, network: Network) -> float:
        held = self.rows[~self.rows.training()]
        return lesson.value(network.logits(self.encoding.inputs(held.codes)), held, self.problem)
