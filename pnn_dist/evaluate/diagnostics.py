"""Checks of what an estimate assumes: overlap, balance and calibration."""

from typing import Any

import numpy as np

from pnn_dist.data.problem import Problem
from pnn_dist.embed.tabular import Encoding
from pnn_dist.evaluate.value import Scored
from pnn_dist.rewards.nuisance import CLIP

BINS = 10


def overlap(scored: Scored, problem: Problem) -> dict[str, dict[str, float]]:
    """For each option: its rows, their effective number once weighted, and its propensity over all rows."""
    result = {}
    for option, label in enumerate(problem.options.labels):
        got = scored.option == option
        weights = (scored.weight * scored.inverse)[got]
        low, median, high = np.quantile(scored.propensity[:, option], [0.05, 0.5, 0.95])
        result[label] = {
            "rows": int(got.sum()),
            "effective_rows": weights.sum() ** 2 / (weights @ weights or 1),
            "clipped_rows": int((got & (scored.propensity[:, option] < CLIP / len(problem.options))).sum()),
            "masked_rows": int((scored.eligible & ~scored.allowed)[:, option].sum()),
            "propensity_low": low,
            "propensity_median": median,
            "propensity_high": high,
        }
    return result


def balance(scored: Scored, codes: np.ndarray, encoding: Encoding) -> dict[str, dict[str, float]]:
    """For each feature, the largest standardised gap between one option's rows and all, before and after weighting.

    Options with under 30 rows are left out, as their gaps are noise.
    """
    inputs = encoding.inputs(codes).astype(float)
    inputs -= np.average(inputs, axis=0, weights=scored.weight)
    inputs /= np.sqrt(np.average(inputs**2, axis=0, weights=scored.weight)).clip(1e-9)
    got = [rows for option in range(scored.rewards.shape[1]) if (rows := scored.option == option).sum() >= 30]
    gaps = {
        when: np.abs([np.average(inputs[rows], axis=0, weights=weight[rows]) for rows in got] or [0 * inputs[0]]).max(0)
        for when, weight in (("before", scored.weight), ("after", scored.weight * scored.inverse))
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


def diagnose(scored: Scored, sample: Scored, codes: np.ndarray, problem: Problem, encoding: Encoding) -> dict[str, Any]:
    """`codes` are the features of `sample`, which is some or all of `scored`."""
    options = len(problem.options)
    got = sample.option[:, None] == np.arange(options)
    return {
        "overlap": overlap(scored, problem),
        "masked_rows": int((scored.eligible & ~scored.allowed).any(1).sum()),
        "off_grid_rows": int((scored.option < 0).sum()),
        "balance": balance(sample, codes, encoding),
        "outcome_calibration": calibration(scored.fitted, scored.outcome, scored.weight),
        "propensity_calibration": calibration(sample.propensity.ravel(), got.ravel(), sample.weight.repeat(options)),
    }
