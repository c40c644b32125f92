"""The BART paper's five rules under one loss, and their worth under the posterior."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pnn_dist.rules.decision import expected_losses, joint
from pnn_dist.rules.families import ChanceTree, Logistic
from pnn_dist.spec import Rules


@dataclass(frozen=True)
class Simplified:
    chance: np.ndarray
    """Each row's posterior probability that treating has the lower loss."""
    tree: ChanceTree
    logistic: Logistic
    treats: dict[str, np.ndarray]
    """Whom each rule treats."""


@dataclass(frozen=True)
class RuleComparison:
    codes: np.ndarray
    categorical: np.ndarray
    inputs: np.ndarray
    treated: np.ndarray  # 0 or 1
    good: np.ndarray  # 0 or 1
    draws: np.ndarray  # (untreated and treated, rows, draws) chances of a good outcome
    settings: Rules

    @cached_property
    def probabilities(self) -> np.ndarray:
        return joint(self.draws[0], self.draws[1], self.settings.correlation)

    @cached_property
    def _direct(self) -> dict[str, np.ndarray]:
        """The joint probabilities by each family, fitted straight to the outcomes with the treatment as a feature."""

        def codes(arm: np.ndarray) -> np.ndarray:
            return np.column_stack([self.codes, arm])

        def inputs(arm: np.ndarray) -> np.ndarray:
            return np.column_stack([self.inputs, arm, self.inputs * arm[:, None]])

        tree = ChanceTree.fit(
            codes(self.treated),
            np.append(self.categorical, False),
            self.good,
            self.settings.depth,
            self.settings.min_leaf,
        )
        logistic = Logistic.fit(inputs(self.treated), self.good)
        arms = [np.full(len(self.good), arm) for arm in (0, 1)]
        chances = {
            "direct_tree": [tree.predict(codes(arm)) for arm in arms],
            "direct_logistic": [logistic.predict(inputs(arm)) for arm in arms],
        }
        return {
            name: joint(untreated, treated, self.settings.correlation) for name, (untreated, treated) in chances.items()
        }

    def simplify(self, loss: np.ndarray) -> Simplified:
        saving = -np.diff(expected_losses(loss, self.probabilities), axis=0)[0]
        chance = (saving > 0).mean(1)
        tree = ChanceTree.fit(self.codes, self.categorical, chance, self.settings.depth, self.settings.min_leaf)
        logistic = Logistic.fit(self.inputs, chance)
        treats = {
            "optimal": saving.mean(1) > 0,
            "tree": tree.predict(self.codes) > 0.5,
            "logistic": logistic.predict(self.inputs) > 0.5,
        }
        direct = {name: np.diff(expected_losses(loss, each), axis=0)[0] < -1e-12 for name, each in self._direct.items()}
        return Simplified(chance, tree, logistic, treats | direct)

    def worth(self, treats: np.ndarray, loss: np.ndarray) -> dict[str, float]:
        """The share treated, and the average loss R and outcome V with 95% credible intervals."""
        result = {"treated": float(treats.mean())}
        for name, by_arm in (("loss", expected_losses(loss, self.probabilities)), ("outcome", self.draws)):
            by_draw = np.where(treats[:, None], by_arm[1], by_arm[0]).mean(0, dtype=float)
            low, high = np.quantile(by_draw, [0.025, 0.975])
            result |= {name: by_draw.mean(), f"{name}_low": low, f"{name}_high": high}
        return result
