"""A Metropolis search over sums of products of one-variable shapes, compiled with numba.

The model is y = sum_j beta_j * prod_f shape_jf(variable_jf) + noise, after Bayesian MARS (Denison,
Mallick and Smith, 1998), with steps, sigmoids and bumps beside its hinges. The Gaussian coefficients
are integrated out, so a move is judged by the marginal likelihood. Proposals reuse the factors of the
present terms and count as the prior: the chain favours few variables, and is not an exact posterior.

Variables are binned. `axes[variable]` holds each bin's value, normal score and share, so that a shape is a
look-up table. A term is an int32 array (FACTORS, 4) of (variable, shape, knot, side), -1 where unused.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

FACTORS = 4
MAX_TERMS = 160  # a move takes time in their square
BLOCK = 1024
RIDGE = 2e-5  # of a term's energy: above the rounding of `_dot`, so that terms that are all but equal stay solvable
LINEAR, SCORE, STEP, HINGE, SIGMOID, BUMP, SUBSET = range(7)
CENTRED = 6  # added to a side, for a shape of mean 0
SHAPE_ODDS = np.cumsum(np.array([0.17, 0.17, 0.24, 0.14, 0.16, 0.12]))
SCALES = np.array([0.08, 0.25, 0.8, 2.5])  # prior deviations of a coefficient, for an outcome of deviation 1


class Grid(NamedTuple):
    """The binned variables: features first, then treatment columns."""

    axes: np.ndarray  # (variables, 3, 256)
    sizes: np.ndarray  # (variables,) bins in use
    unordered: np.ndarray  # (variables,) true for a column of arms
    features: int


@njit(cache=True, fastmath=True)
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    """Summed in blocks, so that the rounding error does not grow with the rows."""
    total = 0.0
    for start in range(0, len(a), BLOCK):
        left, right, part = a[start : start + BLOCK], b[start : start + BLOCK], np.float32(0)
        for i in range(len(left)):
            part += left[i] * right[i]
        total += np.float64(part)
    return total


@njit(cache=True, fastmath=True)
def _table(factor: np.ndarray, grid: Grid) -> np.ndarray:
    variable, shape, knot, side = factor
    size = grid.sizes[variable]
    value, score = grid.axes[variable, 0, :size], grid.axes[variable, 1, :size]
    table = np.empty(size, np.float32)
    centred, side = side >= CENTRED, side % CENTRED
    sign = 1 - 2 * (side % 2)
    for b in range(size):
        if shape == LINEAR:
            table[b] = 0.5 * value[b]
        elif shape == SCORE:
            table[b] = 0.5 * score[b]
        elif shape == STEP:
            table[b] = (b > knot) == (sign > 0)
        elif shape == HINGE:
            table[b] = 0.7 * max(0.0, sign * (value[b] - value[knot]))
        elif shape == SIGMOID:
            table[b] = 1 / (1 + np.exp(sign * (2 + side // 2 * 2) * (score[knot] - score[b])))
        elif shape == BUMP:
            table[b] = np.exp(-0.3 * (1 + side) * (score[b] - score[knot]) ** 2)
        else:
            table[b] = b == knot % size if side < 4 else (knot >> (b % 30)) & 1
    if centred:
        table -= _dot(table, grid.axes[variable, 2, :size])
    return table


@njit(cache=True, fastmath=True)
def multiply(term: np.ndarray, grid: Grid, bins: np.ndarray, out: np.ndarray) -> None:
    """Multiply `out` by the term's value on each row of `bins`, which is (variables, rows)."""
    for factor in term:
        if factor[0] >= 0:
            table, column = _table(factor, grid), bins[factor[0]]
            for i in range(len(out)):
                out[i] *= table[column[i]]


@njit(cache=True, fastmath=True)
def predict(
    terms: np.ndarray, coefficients: np.ndarray, grid: Grid, bins: np.ndarray, offered: np.ndarray
) -> np.ndarray:
    """The sum of terms for each option and row. `offered` is (variables, options); only treatments count."""
    total = np.zeros((offered.shape[1], bins.shape[1]), np.float32)
    common, by_row = np.zeros(bins.shape[1], np.float32), np.empty(bins.shape[1], np.float32)
    for term, coefficient in zip(terms, coefficients):
        of_features, of_treatment = term.copy(), term.copy()
        of_features[term[:, 0] >= grid.features] = -1
        of_treatment[term[:, 0] < grid.features] = -1
        by_row[:] = coefficient
        multiply(of_features, grid, bins, by_row)
        if of_treatment.max() < 0:
            common += by_row
            continue
        by_option = np.ones(len(total), np.float32)
        multiply(of_treatment, grid, offered, by_option)
        for k in range(len(total)):
            for i in range(len(by_row)):
                total[k, i] += by_option[k] * by_row[i]
    return total + common


@njit(cache=True)
def _reshape(factor: np.ndarray, grid: Grid, bins: np.ndarray) -> None:
    """Give the factor a random shape, with its knot at a random row's value."""
    variable, size = factor[0], grid.sizes[factor[0]]
    factor[1] = np.searchsorted(SHAPE_ODDS, np.random.random() * SHAPE_ODDS[-1])
    factor[2] = bins[variable, np.random.randint(bins.shape[1])]
    factor[3] = np.random.randint(2 * CENTRED)
    if grid.unordered[variable]:
        factor[1], factor[2] = SUBSET, np.random.randint(2**30)
    elif size <= 2:
        factor[1], factor[2] = STEP, 0
    elif factor[1] == STEP:
        factor[2] = max(0, min(size - 2, factor[2] - np.random.randint(2)))


@njit(cache=True)
def _add_factor(term: np.ndarray, terms: np.ndarray, grid: Grid, bins: np.ndarray, treatment: bool) -> None:
    """Fill a free slot of `term`, if it has one: anew, or after a factor of one of `terms`."""
    slot = np.argmin(term[:, 0])
    if term[slot, 0] >= 0:
        return
    low, high = (grid.features, len(grid.sizes)) if treatment else (0, grid.features)
    term[slot, 0] = np.random.randint(low, high)
    if np.random.random() < 0.6:
        for _ in range(8):
            model = terms[np.random.randint(len(terms)), np.random.randint(FACTORS)]
            if low <= model[0] < high:
                term[slot] = model
                if np.random.random() < 0.5:
                    return
                break
    _reshape(term[slot], grid, bins)


@njit(cache=True)
def _new_term(terms: np.ndarray, grid: Grid, bins: np.ndarray) -> np.ndarray:
    term = np.full((FACTORS, 4), -1, np.int32)
    draw = np.random.random()
    if draw < 0.35:
        term[:] = terms[np.random.randint(len(terms))]
        if np.random.random() < 0.5:
            term[np.random.randint(FACTORS)] = -1
        _add_factor(term, terms, grid, bins, np.random.random() < 0.35)
        return term
    if np.random.random() < 0.5:
        _add_factor(term, terms, grid, bins, True)
    if draw < 0.97:
        _add_factor(term, terms, grid, bins, False)
    if draw < 0.5:
        _add_factor(term, terms, grid, bins, False)
    return term


@njit(cache=True)
def _altered(term: np.ndarray, terms: np.ndarray, grid: Grid, bins: np.ndarray) -> np.ndarray:
    term = term.copy()
    used = np.flatnonzero(term[:, 0] >= 0)
    factor, draw = term[used[np.random.randint(len(used))]], np.random.random()
    size, treatment = grid.sizes[factor[0]], factor[0] >= grid.features
    if draw < 0.35 and STEP <= factor[1] <= BUMP and size > 2:
        reach = 1 + int(size * 0.15 * np.random.random() ** 2)
        factor[2] = max(0, min(size - 1, factor[2] + reach * (1 - 2 * np.random.randint(2))))
    elif draw < 0.6:
        _reshape(factor, grid, bins)
    elif draw < 0.75:
        factor[:] = -1
    elif draw < 0.85:
        _add_factor(term, terms, grid, bins, np.random.random() < 0.3)
    elif draw < 0.93:
        factor[:] = -1
        _add_factor(term, terms, grid, bins, treatment)
    return term


@njit(cache=True, fastmath=True)
def _rank_one(matrix: np.ndarray, vector: np.ndarray, scale: float) -> None:
    for i in range(len(vector)):
        for j in range(len(vector)):
            matrix[i, j] += scale * vector[i] * vector[j]


@njit(cache=True, fastmath=True)
def search(
    terms: np.ndarray,
    scales: np.ndarray,
    hints: np.ndarray,
    grid: Grid,
    bins: np.ndarray,
    y: np.ndarray,
    precision: np.ndarray,
    moves: int,
    odds: float,
    seed: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From `terms`, whose first is the intercept, propose each of the terms `hints` and then make `moves` moves.

    `precision` is each row's 1 / variance. Returns the terms, their prior deviations and their mean coefficients.
    """
    np.random.seed(seed)
    count, root = len(terms), np.sqrt(precision).astype(np.float32)
    target = (y * root).astype(np.float32)
    spare = MAX_TERMS + 1 - count
    terms = np.concatenate((terms, np.empty((spare, FACTORS, 4), np.int32)))
    scales = np.concatenate((scales, np.empty(spare)))
    basis = np.empty((MAX_TERMS + 1, len(y)), np.float32)
    hessian = np.diag(scales[:count] ** -2.0)
    for j in range(count):
        basis[j] = root
        multiply(terms[j], grid, bins, basis[j])
        for k in range(j + 1):
            hessian[j, k] = hessian[k, j] = hessian[j, k] + _dot(basis[j], basis[k])
        hessian[j, j] *= 1 + RIDGE
    covariance, beta = np.zeros((MAX_TERMS + 1, MAX_TERMS + 1)), np.zeros(MAX_TERMS + 1)
    covariance[:count, :count] = np.linalg.inv(hessian)
    for j in range(count):
        beta[:count] += covariance[j, :count] * _dot(basis[j], target)

    for move in range(len(hints) + moves):
        draw = 0 if move < len(hints) else np.random.random()
        births, deaths = draw < 0.4 or count == 1, 0.4 <= draw < 0.8 and count > 1
        old = 0 if births else np.random.randint(1, count)
        if not deaths:
            if births and count == MAX_TERMS:
                continue
            present = terms[:count]
            if move < len(hints):
                term = hints[move]
            else:
                term = _new_term(present, grid, bins) if births else _altered(terms[old], present, grid, bins)
            if term.max() < 0:
                continue
            scale = scales[np.random.randint(1, count) if births else old] if count > 1 else SCALES[2]
            if np.random.random() < 0.3:
                scale = SCALES[np.random.randint(len(SCALES))]
            basis[count] = root
            multiply(term, grid, bins, basis[count])
            cross = np.array([_dot(basis[j], basis[count]) for j in range(count)])
            solved = np.zeros(count)
            for j in range(count):
                for k in range(count):
                    solved[j] += covariance[j, k] * cross[k]
            energy = _dot(basis[count], basis[count])
            schur = max(energy - cross @ solved, 0) + RIDGE * energy + scale**-2
            pull = _dot(basis[count], target) - cross @ beta[:count]
            gain = 0.5 * (pull**2 / schur - np.log(schur * scale**2))
        if births:
            gain += np.log(odds)
        else:
            # The cost of dropping the old term, once any new one is in.
            variance, mean = covariance[old, old], beta[old]
            if deaths:
                gain = -np.log(odds)
            else:
                variance = variance + solved[old] ** 2 / schur
                mean = mean - solved[old] * pull / schur
            gain -= 0.5 * (mean**2 / variance + np.log(variance / scales[old] ** 2))
        if np.log(np.random.random()) >= gain:
            continue
        if not deaths:
            direction = np.append(solved, -1.0)
            covariance[count, :], covariance[:, count], beta[count] = 0, 0, 0
            _rank_one(covariance, direction, 1 / schur)
            beta[: count + 1] -= direction * pull / schur
            terms[count], scales[count] = term, scale
            count += 1
        if not births:
            direction = covariance[old, :count].copy()
            beta[:count] -= direction * beta[old] / direction[old]
            _rank_one(covariance, direction, -1 / direction[old])
            count -= 1
            terms[old] = terms[count]
            scales[old] = scales[count]
            beta[old] = beta[count]
            basis[old] = basis[count]
            covariance[old, :] = covariance[count, :]
            covariance[:, old] = covariance[:, count]
    return terms[:count].copy(), scales[:count].copy(), beta[:count].copy()
