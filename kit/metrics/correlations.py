"""Correlations and other metrics of the order of predictions, with the conventions of `scores.py`.

A constant prediction scores at chance. A constant target gives NaN.
"""

import numpy as np
import pandas as pd

from kit.metrics.averages import (
    Weights,
    average_over_columns,
    compute_fractional_ranks,
    compute_mean,
)
from kit.metrics.scores import roc_auc_score


@average_over_columns
def pearson_correlation(y: np.ndarray, values: np.ndarray, sample_weight: Weights = None) -> float:
    """Compute Pearson's correlation coefficient."""
    if _is_constant(y, sample_weight):
        return np.nan
    if _is_constant(values, sample_weight):
        return 0.0
    covariance = np.cov(y, values, aweights=sample_weight, bias=True)
    return float(covariance[0, 1] / np.sqrt(covariance.diagonal().prod()))


@average_over_columns
def spearman_correlation(y: np.ndarray, values: np.ndarray, sample_weight: Weights = None) -> float:
    """Compute Spearman's correlation coefficient. Tied values get their mean rank."""
    ranks = (compute_fractional_ranks(column, sample_weight) for column in (y, values))
    return pearson_correlation(*ranks, sample_weight)


@average_over_columns
def normalized_gini(y: np.ndarray, scores: np.ndarray, sample_weight: Weights = None) -> float:
    """Compute the normalized Gini coefficient, averaged over the orders of tied scores."""
    if np.all((y == 0) | (y == 1)):
        return 2 * roc_auc_score(y, scores, sample_weight) - 1
    if _is_constant(y, sample_weight):
        return np.nan
    actual, ideal = (
        compute_mean(y * (compute_fractional_ranks(column, sample_weight) - 0.5), sample_weight)
        for column in (scores, y)
    )
    return actual / ideal


@average_over_columns
def concordance_index(
    y: np.ndarray, values: np.ndarray, sample_weight: Weights = None, **columns: np.ndarray
) -> float:
    """Compute Harrell's concordance index. A pair has the product of its rows' weights.

    `columns` may hold one event indicator, which is 0 where the time `y` is right-censored.
    """
    is_event = np.ones(len(y), bool)
    for name, events in columns.items():
        if not pd.Series(events).isin([0, 1]).all():
            raise ValueError(f"The event column {name!r} must be 0 or 1 in every row. Correct it.")
        is_event = events == 1
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    # A censored row follows an event at the same time.
    times = 2 * np.unique(y, return_inverse=True)[1] + ~is_event
    ranks = np.unique(values, return_inverse=True)[1]
    concordant = comparable = 0.0
    # Each pair is counted at the highest bit in which its times differ: O(n log(n)^2) in total.
    for bit in range(int(times.max()).bit_length()):
        offsets, is_later = (times >> (bit + 1)) * len(y), (times >> bit) % 2 == 1
        keys, is_earlier = offsets + ranks, is_event & ~is_later
        order = np.flatnonzero(is_later)[np.argsort(keys[is_later])]
        cumulative = np.append(0, np.cumsum(weights[order]))
        start, below, not_above, end = (
            cumulative[np.searchsorted(keys[order], bounds[is_earlier])]
            for bounds in (offsets, keys, keys + 1, offsets + len(y))
        )
        concordant += weights[is_earlier] @ (end - (below + not_above) / 2)
        comparable += weights[is_earlier] @ (end - start)
    return float(concordant / comparable) if comparable else np.nan


def group_ndcg_score(y: np.ndarray, scores: np.ndarray, groups: np.ndarray, *, k: int) -> float:
    """Compute the mean NDCG@k of the groups, with the gain 2^y - 1.

    Tied scores share their mean gain, and a group without a relevant row scores 0.
    """
    codes, gains = pd.factorize(groups, use_na_sentinel=False)[0], 2.0**y - 1
    sorted_codes = np.sort(codes)
    ranks = np.arange(len(y)) - np.searchsorted(sorted_codes, sorted_codes)
    discounts = np.where(ranks < k, 1 / np.log2(ranks + 2), 0)

    def compute_dcg(values: np.ndarray) -> np.ndarray:
        order = np.lexsort((-values, codes))
        ties = np.cumsum((ranks == 0) | (values[order] != np.roll(values[order], 1))) - 1
        mean_gains = np.bincount(ties, gains[order]) / np.bincount(ties)
        return np.bincount(sorted_codes, mean_gains[ties] * discounts)

    ideal = compute_dcg(gains)
    return float(np.mean(compute_dcg(scores) / np.where(ideal > 0, ideal, np.inf)))


def _is_constant(values: np.ndarray, weights: Weights) -> bool:
    values = values if weights is None else values[weights > 0]
    return bool(np.all(values == values[0]))
