"""A simplified BART rule as the parts of a model: a tree, a network, and each row's posterior."""

import numpy as np
import pyarrow as pa

from pnn_dist.data.cases import Cases
from pnn_dist.data.options import Options
from pnn_dist.data.outcomes import Outcome
from pnn_dist.embed.tabular import Encoding
from pnn_dist.errors import InputError, listing
from pnn_dist.policy.network import Network, PiecewiseLinearEncoding
from pnn_dist.rewards.models.bart import BartModel
from pnn_dist.rules.decision import check_correlation, expected_losses, threshold_loss
from pnn_dist.rules.families import Logistic
from pnn_dist.rules.sweep import RuleComparison, Simplified
from pnn_dist.spec import Rules, fold

# Labels that need no saying which is the treatment: it is the second.
PAIRS = (["0", "1"], ["false", "true"], ["no", "yes"], ["control", "treated"], ["control", "treatment"])


def treated_option(options: Options, settings: Rules) -> int:
    if settings.treated is None and list(map(fold, options.labels)) not in PAIRS:
        raise InputError(f"Say which of {listing(options.labels)} is the treatment, with --treated.")
    return 1 if settings.treated is None else int(options.matching(settings.treated).argmax())


def losses_to_sweep(settings: Rules) -> dict[float | None, np.ndarray]:
    """The loss table of each threshold, and under None the user's own table."""
    thresholds = sorted({*settings.thresholds, settings.threshold})
    losses: dict[float | None, np.ndarray] = {each: threshold_loss(each) for each in thresholds}
    return losses | ({None: np.array(settings.loss)} if settings.loss else {})


def compare_rules(
    cases: Cases, bart: BartModel, options: Options, outcome: Outcome, encoding: Encoding, settings: Rules
) -> RuleComparison:
    """Sample the posterior, and turn it so that arm 1 is the treatment and outcome 1 the good one."""
    inputs, treated, label = (
        encoding.inputs(cases.codes),
        treated_option(options, settings),
        outcome.label(cases.outcome),
    )
    draws = bart.posterior(cases, inputs, label).draws(inputs)[[1 - treated, treated]]
    draws, good = (draws, label) if options.direction > 0 else (1 - draws, 1 - label)
    check_correlation(settings.correlation, *draws.mean(2))
    arm = 1.0 * (cases.option == treated)
    return RuleComparison(cases.codes, encoding.categorical, inputs, arm, good, draws, settings)


def as_network(logistic: Logistic, inputs: np.ndarray, treated: int) -> Network:
    """The logistic rule is a network with no hidden layer."""
    parameters = np.outer(np.r_[logistic.weights, logistic.intercept], np.eye(2)[treated]).astype(np.float32)
    return Network(PiecewiseLinearEncoding.plain(inputs), (inputs.shape[1], 2), parameters.reshape(1, -1))


def posterior_table(comparison: RuleComparison, rule: Simplified, loss: np.ndarray, rows: np.ndarray) -> pa.Table:
    """Each row's posterior means. `thetaJK` is the chance of outcome J if treated and K if not."""
    probabilities, (untreated, treated) = comparison.probabilities.mean(3), comparison.draws.mean(2)
    losses = expected_losses(loss, probabilities)
    columns = {"row": rows, "good_if_untreated": untreated, "good_if_treated": treated}
    columns |= {f"theta{j}{k}": probabilities[j, k] for j in (1, 0) for k in (1, 0)}
    columns |= {"loss_if_untreated": losses[0], "loss_if_treated": losses[1]}
    return pa.table(columns | {"p_treating_is_better": rule.chance, "treat": rule.treats["optimal"]})


def is_treating_all_better(comparison: RuleComparison, loss: np.ndarray) -> bool:
    untreated, treated = expected_losses(loss, comparison.probabilities.mean(3)).mean(1)
    return bool(treated < untreated)
