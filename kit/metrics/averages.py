"""Weighted means, quantiles and ranks, and the mean of a metric over several targets."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

type Weights = np.ndarray | None


def average_over_columns(function: Callable[..., float]) -> Callable[..., float]:
    """Extend a metric of one target to the mean of its defined values over several targets.

    Parameters
    ----------
    function : callable
        `function(y, prediction, ...)`, where `y` has shape (n_rows,).

    Returns
    -------
    callable
        It also accepts `y` and `prediction` of shape (n_rows, n_targets).
    """

    @wraps(function)
    def compute_mean_score(y: np.ndarray, prediction: np.ndarray, *args: Any, **kwargs: Any) -> Any:
        if y.ndim == 1:
            return function(y, prediction, *args, **kwargs)
        pairs = zip(y.T, prediction.T, strict=True)
        scores = np.array([function(*pair, *args, **kwargs) for pair in pairs])
        return np.nan if np.isnan(scores).all() else float(np.nanmean(scores))

    return compute_mean_score


def compute_mean(values: np.ndarray, weights: Weights) -> float:
    """Compute the mean of all values, with a weight for each row.

    Parameters
    ----------
    values : ndarray of shape (n_rows,) or (n_rows, n_columns)
    weights : ndarray of shape (n_rows,) or None

    Returns
    -------
    float
        NaN if the weights sum to 0.
    """
    if weights is None:
        return float(values.mean(dtype=float))
    return float(np.mean(weights @ values) / weights.sum()) if weights.any() else np.nan


def compute_quantile(values: np.ndarray, quantile: float, weights: Weights) -> float:
    """Compute a weighted quantile: the midpoint of the values that minimize the pinball loss.

    Parameters
    ----------
    values : ndarray of shape (n_rows,)
    quantile : float
        Between 0 and 1, exclusive.
    weights : ndarray of shape (n_rows,) or None

    Returns
    -------
    float
    """
    if weights is None:
        return float(np.quantile(values, quantile, method="averaged_inverted_cdf"))
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    # The interval absorbs the rounding error of the sum, so equal weights match no weights.
    bounds = quantile * cumulative[-1] * np.array([1 - 1e-11, 1 + 1e-11])
    return float(values[order.take(np.searchsorted(cumulative, bounds), mode="clip")].mean())


def compute_fractional_ranks(values: np.ndarray, weights: Weights = None) -> np.ndarray:
    """Compute the fraction of the weight below each value, counting equal values as half.

    Parameters
    ----------
    values : ndarray of shape (n_rows,)
    weights : ndarray of shape (n_rows,), optional

    Returns
    -------
    ndarray of shape (n_rows,)
    """
    indices = np.unique(values, return_inverse=True)[1]
    totals = np.bincount(indices, weights)
    return ((np.cumsum(totals) - totals / 2) / totals.sum())[indices]


def balance_weights(y: np.ndarray, weights: Weights) -> np.ndarray:
    """Scale the weights so that those of each class sum to 1.

    Parameters
    ----------
    y : ndarray of shape (n_rows,)
        The class indices.
    weights : ndarray of shape (n_rows,) or None

    Returns
    -------
    ndarray of shape (n_rows,)
    """
    y = y.astype(int, copy=False)
    totals = np.bincount(y, weights)
    return (1 if weights is None else weights) / np.where(totals > 0, totals, 1)[y]
