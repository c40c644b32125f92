"""The distil stage: the tree that imitates the network, and the features that drive it."""

from functools import partial

from pnn_dist.bundle import Bundle
from pnn_dist.data.problem import Problem
from pnn_dist.data.split import LEARNING, RowSample
from pnn_dist.engine.rewards import load_policy_data
from pnn_dist.engine.search import SearchResult
from pnn_dist.engine.tasks import call, resolved, submit
from pnn_dist.evaluate.importance import importance
from pnn_dist.rules.distil import Distiller
from pnn_dist.rules.tree import Tree
from pnn_dist.spec import Settings
from pnn_dist.storage.run import Stage


class DistilResult(Settings):
    tree: Tree
    tree_breaks: list[str]
    """The limits that the tree does not keep to."""
    importance: dict[str, float]
    samples: list[RowSample]


def distil(_: str, rewards: Stage[object], problem: Problem, bundle: Bundle, searched: SearchResult) -> DistilResult:
    spec, data = problem.spec, load_policy_data(rewards, problem, bundle.encoding)
    distiller = submit(Distiller, data, spec.tree, spec.seed)
    drivers = submit(lambda each: importance(bundle, each.rows), data)
    prices = list(searched.shadow_prices.values())
    tree = call(Distiller.mirrored_tree, distiller, partial(bundle.scores, using="network"), prices)
    return DistilResult(
        tree=tree,
        tree_breaks=call(Distiller.broken_limits, distiller, tree),
        importance=resolved(drivers),
        samples=[problem.sample("The tree", min(spec.tree.rows, spec.search.rows), *LEARNING)],
    )
