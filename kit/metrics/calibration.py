"""Correct the bias that a model's predictions have for a metric, without changing their type.

`Metric.calibration` names the method, which determines the parameters:

prior    a factor for the probability of each class, or for the odds of each binary target
scale    a factor for each target, then for each target a magnitude below which a prediction is 0
offset   a constant that is added to each target
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from kit.metrics.averages import Weights, compute_quantile
from kit.metrics.registry import Metric, parse_quantile
from kit.metrics.scores import balanced_log_loss

type CalibrationParameters = list[float]

_PRIOR_EXPONENTS = np.linspace(0, 1.25, 11)
_SCALE_FACTORS = np.exp(np.sinh(np.linspace(-5, 4, 73)) / 50)  # densest near 1
_MIN_RELATIVE_GAIN = 0.002  # A smaller gain is likely to be noise.
_MIN_PERIOD_COUNT = 3


def apply_calibration(
    metric: Metric,
    prediction: np.ndarray,
    parameters: CalibrationParameters | None,
    per_class: bool,
) -> np.ndarray:
    """Calibrate predictions.

    Parameters
    ----------
    metric : Metric
    prediction : ndarray of shape (n_rows,) or (n_rows, n_columns)
    parameters : list of float or None
        The result of `fit_calibration`. None leaves `prediction` unchanged.
    per_class : bool
        Whether the columns of `prediction` are mutually exclusive classes.

    Returns
    -------
    ndarray of the shape of `prediction`
    """
    if parameters is None:
        return prediction
    if metric.calibration == "offset":
        return prediction + parameters
    if metric.calibration == "scale":
        factors, thresholds = np.reshape(parameters, (2, -1))
        return np.where(np.abs(prediction) < thresholds, 0, prediction * factors)
    scaled = prediction * parameters
    return scaled / (scaled.sum(axis=1, keepdims=True) if per_class else scaled + (1 - prediction))


def fit_calibration(
    metric: Metric,
    y: np.ndarray,
    prediction: np.ndarray | None,
    weights: Weights,
    objective: Callable[[np.ndarray], float],
    class_count: int,
) -> CalibrationParameters | None:
    """Fit the parameters of `metric.calibration`.

    Parameters
    ----------
    metric : Metric
    y : ndarray of shape (n_rows,) or (n_rows, n_targets)
    prediction : ndarray of shape (n_rows,) or (n_rows, n_columns), or None
        Out-of-fold predictions. Without them, only the class priors can be corrected.
    weights : ndarray of shape (n_rows,) or None
    objective : callable
        Maps a calibrated prediction to its score; higher is better.
    class_count : int
        The number of columns of a multiclass prediction, and otherwise 0.

    Returns
    -------
    list of float or None
        None if the predictions need no correction.
    """
    if not metric.calibration or not len(y) or (weights is not None and not weights.any()):
        return None
    if metric.calibration == "prior":
        return _fit_prior_factors(metric, y, prediction, weights, class_count)
    if prediction is None:
        return None
    if metric.calibration == "scale":
        return _fit_scale_factors(metric, y, prediction, objective)
    residuals, quantile = (y - prediction).reshape(len(y), -1), parse_quantile(metric.loss) or 0.5
    return [compute_quantile(column, quantile, weights) for column in residuals.T]


def keep_persistent_bias(
    metric: Metric, parameters: CalibrationParameters, by_period: list[CalibrationParameters]
) -> CalibrationParameters:
    """Reduce each factor or offset to the part that every period requires.

    The bias within one period is mostly drift, which does not recur in the next one.

    Parameters
    ----------
    metric : Metric
        Its calibration is "scale" or "offset".
    parameters : list of float
        The parameters for all periods together.
    by_period : list of list of float
        The parameters for each period. Fewer than three establish no bias.

    Returns
    -------
    list of float
    """
    is_scale = metric.calibration == "scale"
    bias = np.ones(len(parameters) // 2) if is_scale else np.zeros(len(parameters))
    if len(by_period) >= _MIN_PERIOD_COUNT:
        estimates = np.array(by_period)[:, : len(bias)]
        bias = bias.clip(estimates.min(axis=0), estimates.max(axis=0))
    return [*bias.tolist(), *parameters[len(bias) :]]


def _fit_prior_factors(
    metric: Metric, y: np.ndarray, prediction: np.ndarray | None, weights: Weights, class_count: int
) -> CalibrationParameters | None:
    """Divide by a power of the priors: 1 suits a calibrated model, and 0 a class-weighted one."""
    weights = np.ones(len(y)) if weights is None else weights / weights.mean()
    if class_count:
        ratios = len(y) / class_count / (np.bincount(y, weights, class_count) + 1)
    else:
        positives = weights @ y.reshape(len(y), -1)
        ratios = (len(y) - positives + 1) / (positives + 1)
    if prediction is None:
        return ratios.tolist()
    # The log loss is smooth, so it estimates the exponent better than a metric of labels does.
    apply = partial(apply_calibration, metric, prediction, per_class=bool(class_count))
    candidates = [None, *((ratios**exponent).tolist() for exponent in _PRIOR_EXPONENTS[1:])]
    return min(candidates, key=lambda factors: balanced_log_loss(y, apply(factors), weights))


def _fit_scale_factors(
    metric: Metric, y: np.ndarray, prediction: np.ndarray, objective: Callable[[np.ndarray], float]
) -> CalibrationParameters:
    """Search for each factor and threshold in turn. Only a target with zeros gets a threshold."""
    targets, magnitudes = y.reshape(len(y), -1).T, np.abs(prediction).reshape(len(y), -1).T
    parameters = [1.0] * len(targets) + [0.0] * len(targets)
    grids = [_SCALE_FACTORS] * len(targets) + [
        np.quantile(column, np.linspace(0, min(1, 2 * np.mean(target == 0)), 21))
        for target, column in zip(targets, magnitudes, strict=True)
    ]

    def compute_score(trial: CalibrationParameters) -> float:
        return objective(apply_calibration(metric, prediction, trial, False))

    for index in reversed(range(len(parameters))):
        values = np.unique(grids[index]).tolist()
        trials = ([*parameters[:index], value, *parameters[index + 1 :]] for value in values)
        best, score = max(trials, key=compute_score), compute_score(parameters)
        if compute_score(best) > score + _MIN_RELATIVE_GAIN * abs(score) / len(targets):
            parameters = best
    return parameters
