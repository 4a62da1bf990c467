"""Regression metrics, with the conventions of `scores.py`. Several targets give a column mean."""

import numpy as np

from kit.metrics.averages import Weights, average_over_columns, compute_mean, compute_quantile


def mean_squared_error(y: np.ndarray, values: np.ndarray, sample_weight: Weights = None) -> float:
    """Compute the mean squared error."""
    return compute_mean((y - values) ** 2, sample_weight)


@average_over_columns
def root_mean_squared_error(
    y: np.ndarray, values: np.ndarray, sample_weight: Weights = None
) -> float:
    """Compute the root mean squared error."""
    return float(np.sqrt(mean_squared_error(y, values, sample_weight)))


def root_mean_squared_log_error(
    y: np.ndarray, values: np.ndarray, sample_weight: Weights = None
) -> float:
    """Compute the root mean squared error of log(1 + value). Negative predictions count as 0."""
    return root_mean_squared_error(np.log1p(y), np.log1p(np.maximum(values, 0)), sample_weight)


def mean_absolute_error(y: np.ndarray, values: np.ndarray, sample_weight: Weights = None) -> float:
    """Compute the mean absolute error."""
    return compute_mean(np.abs(y - values), sample_weight)


@average_over_columns
def median_absolute_error(
    y: np.ndarray, values: np.ndarray, sample_weight: Weights = None
) -> float:
    """Compute the median absolute error."""
    return compute_quantile(np.abs(y - values), 0.5, sample_weight)


def mean_pinball_loss(
    y: np.ndarray, values: np.ndarray, sample_weight: Weights = None, *, quantile: float
) -> float:
    """Compute the mean pinball loss, which the conditional `quantile` minimizes."""
    errors = y - values
    return compute_mean(np.maximum(quantile * errors, (quantile - 1) * errors), sample_weight)


@average_over_columns
def mean_absolute_percentage_error(
    y: np.ndarray, values: np.ndarray, sample_weight: Weights = None
) -> float:
    """Compute the mean absolute relative error, as a fraction, over the non-zero targets."""
    return _average_relative_errors(y, values, sample_weight, 1)


@average_over_columns
def root_mean_squared_percentage_error(
    y: np.ndarray, values: np.ndarray, sample_weight: Weights = None
) -> float:
    """Compute the root mean squared relative error, as a fraction, over the non-zero targets."""
    return float(np.sqrt(_average_relative_errors(y, values, sample_weight, 2)))


def symmetric_mean_absolute_percentage_error(
    y: np.ndarray, values: np.ndarray, sample_weight: Weights = None
) -> float:
    """Compute SMAPE, from 0 to 200. A prediction of 0 for a target of 0 has no error."""
    total = np.abs(y) + np.abs(values)
    return 200 * compute_mean(np.abs(y - values) / np.where(total > 0, total, 1), sample_weight)


def r2_score(y: np.ndarray, values: np.ndarray, sample_weight: Weights = None) -> float:
    """Compute the coefficient of determination, which is NaN if any target is constant."""
    variance = np.average((y - np.average(y, 0, sample_weight)) ** 2, 0, sample_weight)
    if not np.all(variance):
        return np.nan
    return float(np.mean(1 - np.average((y - values) ** 2, 0, sample_weight) / variance))


def _average_relative_errors(
    y: np.ndarray, values: np.ndarray, weights: Weights, power: int
) -> float:
    errors = np.abs((y - values) / np.where(y == 0, 1, y)) ** power
    return compute_mean(errors, (y != 0) * (1.0 if weights is None else weights))
