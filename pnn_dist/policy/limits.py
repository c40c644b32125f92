"""Budgets, capacities, allocations and the cap on changes, as prices on the options.

Maximising the mean score s under limits b on the mean usage A is a linear program. Its dual is

    minimise over prices >= 0:  mean_i max_k (s_ik - (prices A)_k) + prices . b.

With these shadow prices taken off the scores, each row's plain argmax is optimal, so the limits hold on average
although rows are served one by one.
"""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp, minimize
from scipy.special import logsumexp, softmax

from pnn_dist.data.arrays import picked
from pnn_dist.data.options import Options
from pnn_dist.errors import InputError
from pnn_dist.policy.choice import Prices, adjusted
from pnn_dist.rewards.table import RewardTable
from pnn_dist.spec import Control

ALLOCATION_TOLERANCE = 0.02  # rows that tie move together, so a share cannot always be met exactly
HIGHEST_PRICE = 1e4  # in deviations of the scores


class Infeasible(InputError):
    """No policy meets the limits."""


@dataclass(frozen=True)
class Limits:
    names: list[str]
    usage: np.ndarray  # (limits, options) what one case uses
    bound: np.ndarray  # on the mean usage
    is_target: np.ndarray  # an allocation, which is also a lower bound
    cases: np.ndarray  # how many cases a budget has to cover, and 0 for a limit on a share
    max_changed: float | None = None

    @classmethod
    def of(cls, control: Control, options: Options) -> "Limits":
        rows = [
            (f"allocation of {key}", options.matching(key), share, True, 0) for key, share in control.allocation.items()
        ]
        rows += [
            (f"capacity of {key}", options.matching(key), share, False, 0) for key, share in control.capacity.items()
        ]
        if control.budget is not None and control.cases:
            spend = options.rate(control.spend or options.costs, options.vectors)
            if not spend.any():
                raise InputError("A budget needs a `cost` or a `control.spend` for the options that draw on it.")
            rows.append(("budget for each case", spend, control.budget / control.cases, False, control.cases))
        names, usage, bound, is_target, cases = zip(*rows) if rows else [()] * 5
        matrix = np.array(usage, float).reshape(len(names), len(options))
        return cls(
            list(names),
            matrix,
            np.array(bound, float),
            np.array(is_target, bool),
            np.array(cases, int),
            control.max_changed,
        )

    def without_targets(self) -> "Limits":
        kept = ~self.is_target
        arrays = {name: getattr(self, name)[kept] for name in ("usage", "bound", "is_target", "cases")}
        return replace(self, names=list(compress(self.names, kept)), **arrays)

    def used(self, option: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return self.usage @ np.bincount(option, weight, self.usage.shape[1]) / weight.sum()

    def excess(self, option: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """Positive where a limit is broken."""
        over = self.used(option, weight) - self.bound
        return np.where(self.is_target, np.abs(over) - ALLOCATION_TOLERANCE, over - 1e-9)


def _duals(scores: np.ndarray, weight: np.ndarray, limits: Limits) -> np.ndarray:
    """Minimise the dual, smoothed less and less. Masked `scores` are -inf."""
    scale = np.nanstd(np.where(np.isinf(scores), np.nan, scores - scores.max(1, keepdims=True))) or 1
    norms = np.abs(limits.usage).max(1)
    usage = limits.usage / norms[:, None]
    bound = limits.bound / norms
    share = weight / weight.sum()

    def dual(prices: np.ndarray, softness: float) -> tuple[float, np.ndarray]:
        net = (scores / scale - prices @ usage) / softness
        slack = bound - usage @ (share @ softmax(net, axis=1))
        return softness * share @ logsumexp(net, axis=1) + prices @ bound, slack

    prices = np.zeros(len(bound))
    bounds = [(-HIGHEST_PRICE * target, HIGHEST_PRICE) for target in limits.is_target]
    for softness in (0.1, 1e-2, 1e-3, 1e-4):
        prices = minimize(dual, prices, (softness,), jac=True, bounds=bounds, tol=1e-12, options={"maxiter": 60}).x
    return prices * scale / norms


def shadow_prices(scores: np.ndarray, weight: np.ndarray, limits: Limits) -> np.ndarray:
    """A price for each option under which the argmax meets the limits on these rows."""
    if not limits.names:
        return np.zeros(scores.shape[1])
    duals = _duals(scores, weight, limits)
    # Rows that tie cannot be split by a price, so a limit that is still broken gets a higher one.
    step = 1e-6 * (np.ptp(scores[np.isfinite(scores)]) or 1) / np.abs(limits.usage).max(1)
    for _ in range(150):
        option = (scores - duals @ limits.usage).argmax(1)
        broken = limits.excess(option, weight) > 0
        if not broken.any():
            return duals @ limits.usage
        duals = duals + broken * step * np.sign(limits.used(option, weight) - limits.bound)
        step = step * (1 + 0.2 * broken)
    at = int(broken.argmax())
    raise Infeasible(
        f"The {limits.names[at]} ({limits.bound[at]:g}) cannot be met, given the other limits, eligibility, "
        "the options that lack support, and cases that look alike. Loosen it."
    )


def changed(option: np.ndarray, rows: RewardTable) -> float:
    return float(np.average(option != rows.option, weights=rows.weight))


def broken_limits(option: np.ndarray, rows: RewardTable, limits: Limits) -> list[str]:
    """The names of the limits that these options break on these rows."""
    over_cap = limits.max_changed is not None and changed(option, rows) > limits.max_changed
    return [*compress(limits.names, limits.excess(option, rows.weight) > 0), *["cap on changes"] * over_cap]


def calibrate(scores: np.ndarray, rows: RewardTable, limits: Limits) -> Prices:
    """The prices, in the units of `scores`, that meet every limit on these rows."""

    def priced(change: float) -> tuple[Prices, float]:
        free = Prices(options=[0] * scores.shape[1], change=change)
        options = shadow_prices(adjusted(scores, rows.allowed, rows.support, free), rows.weight, limits)
        prices = Prices(options=options.tolist(), change=change)
        return prices, changed(adjusted(scores, rows.allowed, rows.support, prices).argmax(1), rows)

    prices, share = priced(0)
    if limits.max_changed is None or share <= limits.max_changed:
        return prices
    low, high = np.log(np.ptp(scores) or 1) + np.log([1e-4, 1e3])
    prices, share = priced(np.exp(high))
    if share > limits.max_changed:
        raise Infeasible(
            f"`max_changed` is {limits.max_changed:g}, but even copying the historical policy changes {share:.0%} "
            "of the cases, as the features do not tell what each one got. Raise it."
        )
    for _ in range(12):
        middle = (low + high) / 2
        tried, share = priced(np.exp(middle))
        prices, low, high = (tried, low, middle) if share <= limits.max_changed else (prices, middle, high)
    return prices


def assign(scores: np.ndarray, limits: Limits) -> np.ndarray:
    """The options of highest total score that meet the limits on these very rows. Masked scores are -inf.

    Rows with the same scores are one kind, which may be shared out; its earlier rows get the earlier options.
    """
    if not limits.names or not len(scores):
        return scores.argmax(1)
    kinds, kind, sizes = np.unique(scores, axis=0, return_inverse=True, return_counts=True)
    counts, option = _counts(kinds, sizes, limits), np.empty(len(scores), int)
    shared_out = np.tile(np.arange(scores.shape[1]), len(kinds)).repeat(counts.ravel())
    option[np.argsort(kind.ravel(), kind="stable")] = shared_out
    return option


def _counts(scores: np.ndarray, sizes: np.ndarray, limits: Limits) -> np.ndarray:
    """(kinds, options) rows. The duals settle all but the kinds near a tie, and an integer program settles those."""
    options, total = scores.shape[1], sizes.sum() * limits.bound
    net = scores - _duals(scores, sizes, limits) @ limits.usage
    counts = sizes[:, None] * np.eye(options, dtype=int)[net.argmax(1)]
    closest = np.argsort(np.diff(np.sort(net, axis=1)[:, -2:]).ravel(), kind="stable")
    low = np.where(limits.is_target, np.floor(total + 1e-9), -np.inf)
    high = np.where(limits.is_target, np.ceil(total - 1e-9), total + 1e-9)
    unsettled = 300 + len(scores) // 200
    while True:
        free, settled = closest[:unsettled], limits.usage @ counts[closest[unsettled:]].sum(0)
        is_open = np.isfinite(net[free])
        found = milp(
            np.where(is_open, picked(scores, net.argmax(1))[free, None] - scores[free], 0).ravel(),
            integrality=1,
            bounds=Bounds(0, (is_open * sizes[free, None]).ravel()),
            constraints=[
                LinearConstraint(sparse.kron(sparse.eye(len(free)), np.ones((1, options))), sizes[free], sizes[free]),
                LinearConstraint(np.tile(limits.usage, len(free)), low - settled, high - settled),
            ],
            options={"node_limit": 200},
        )
        if found.x is not None:
            counts[free] = found.x.round().reshape(-1, options)
            return counts
        if unsettled >= len(scores):
            raise Infeasible(
                f"No assignment of these {sizes.sum():,} rows meets the limits ({', '.join(limits.names)})."
            )
        unsettled *= 8
