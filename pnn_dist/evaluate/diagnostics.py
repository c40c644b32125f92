"""Checks of what an estimate assumes: overlap, balance and calibration."""

from typing import Any

import numpy as np

from pnn_dist.data.options import Options
from pnn_dist.embed.tabular import Encoding
from pnn_dist.evaluate.value import EvaluatedRows

BINS = 10
DIAGNOSED_ROWS = 100_000  # with which a standardised gap is good to about 0.01


def balance(scored: EvaluatedRows, codes: np.ndarray, encoding: Encoding) -> dict[str, dict[str, float]]:
    """For each feature, the largest standardised gap between one option's rows and all, before and after weighting.

    Options with under 30 rows are left out, as their gaps are noise.
    """
    inputs = encoding.inputs(codes).astype(float)
    inputs -= np.average(inputs, axis=0, weights=scored.weight)
    inputs /= np.sqrt(np.average(inputs**2, axis=0, weights=scored.weight)).clip(1e-9)
    got = [rows for option in range(scored.rewards.shape[1]) if (rows := scored.option == option).sum() >= 30]
    gaps = {
        when: np.abs([np.average(inputs[rows], axis=0, weights=weight[rows]) for rows in got] or [0 * inputs[0]]).max(0)
        for when, weight in (("before", scored.weight), ("after", scored.weight * scored.inverse_propensity))
    }
    owners = encoding.owners
    return {
        feature.name: {when: gap[owners == at].max(initial=0) for when, gap in gaps.items()}
        for at, feature in enumerate(encoding.features)
    }


def calibration(predicted: np.ndarray, observed: np.ndarray, weight: np.ndarray) -> dict[str, Any]:
    """Mean predictions and observations in tenths of the predictions, and the mean gap between them."""
    tenth = np.searchsorted(np.quantile(predicted, np.arange(1, BINS) / BINS), predicted)
    mass = np.bincount(tenth, weight)
    means = [np.bincount(tenth, weight * values)[mass > 0] / mass[mass > 0] for values in (predicted, observed)]
    error = np.average(np.abs(means[0] - means[1]), weights=mass[mass > 0])
    return {"predicted": means[0].tolist(), "observed": means[1].tolist(), "error": error}


def is_deterministic(scored: EvaluatedRows) -> bool:
    """Whether the treatment looks like a function of the features, of which the propensity model misses only the edge.

    The model then explains most of the treatment's variance, and has no exception where it is sure. Exploration would
    leave exceptions there, and a randomised segment would leave a plateau of middling propensities.
    """
    got, surest = scored.indicators(scored.option), scored.propensity.max(1)
    unexplained = np.square(got - scored.propensity).sum() / np.square(got - got.mean(0)).sum()
    sure = surest >= np.median(surest)
    exceptions = np.mean(scored.propensity[sure].argmax(1) != scored.option[sure])
    middling, leaning = np.mean(surest < 0.75), np.mean((surest >= 0.75) & (surest < 0.98))
    return bool(unexplained < 0.35 and exceptions < 0.005 + 1 / sure.sum() and middling < max(0.05, 2 * leaning))


def diagnose(scored: EvaluatedRows, codes: np.ndarray, choices: Options, encoding: Encoding) -> dict[str, Any]:
    options = len(choices)
    got = scored.option[:, None] == np.arange(options)
    quantiles = np.quantile(scored.propensity, [0.05, 0.5, 0.95], axis=0).T
    return {
        "overlap": {
            label: {"propensity_low": low, "propensity_median": median, "propensity_high": high}
            for label, (low, median, high) in zip(choices.labels, quantiles)
        },
        "balance": balance(scored, codes, encoding),
        "outcome_calibration": calibration(scored.fitted, scored.outcome, scored.weight),
        "propensity_calibration": calibration(scored.propensity.ravel(), got.ravel(), scored.weight.repeat(options)),
    }
