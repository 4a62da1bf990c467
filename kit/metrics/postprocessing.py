"""Convert predictions to the labels that a metric scores.

The parameters are a short list: one decision threshold, one weight per class, or cut points.
"""

from collections.abc import Callable

import numpy as np

from kit.metrics.registry import Metric

PostprocessingParameters = list[float]
_Objective = Callable[[PostprocessingParameters], float]


def apply_postprocessing(
    metric: Metric,
    prediction: np.ndarray,
    parameters: PostprocessingParameters | None,
    n_classes: int,
    per_class: bool,
) -> np.ndarray:
    """Convert predictions to the input that `metric` takes.

    Parameters
    ----------
    metric : Metric
        The metric to convert for.
    prediction : ndarray of shape (n_rows,) or (n_rows, n_columns)
        Probabilities or regression values.
    parameters : list of float or None
        The result of `fit_postprocessing`. None selects the most probable or the nearest class.
    n_classes : int
        The number of classes.
    per_class : bool
        Whether the columns of `prediction` are mutually exclusive classes.

    Returns
    -------
    ndarray of shape (n_rows,) or (n_rows, n_outputs)
        Labels, the top `metric.k` classes, or `prediction` unchanged.
    """
    if metric.takes == "top":
        return np.argsort(-prediction, axis=1, kind="stable")[:, : metric.k]
    if metric.takes != "labels":
        return prediction
    if metric.ordinal:
        return np.searchsorted(parameters or np.arange(n_classes - 1) + 0.5, prediction)
    if per_class:
        return np.argmax(prediction * (parameters or 1), axis=1)
    return (prediction > (parameters or [0.5])[0]).astype(np.int8)


def fit_postprocessing(
    metric: Metric, y: np.ndarray, prediction: np.ndarray, objective: _Objective, n_classes: int
) -> PostprocessingParameters | None:
    """Search for the post-processing parameters that maximize `objective`.

    Parameters
    ----------
    metric : Metric
        The metric, which determines the type of parameters.
    y : ndarray of shape (n_rows,) or (n_rows, n_targets)
        The true class indices, or binary indicators.
    prediction : ndarray of shape (n_rows,) or (n_rows, n_columns)
        Probabilities or regression values.
    objective : callable
        Maps candidate parameters to a score; higher is better.
    n_classes : int
        The number of classes.

    Returns
    -------
    list of float or None
        None if the metric needs no fitted parameters.
    """
    if metric.ordinal:
        return _fit_cut_points(y, prediction, objective, n_classes)
    if not metric.tuned:
        return None
    if prediction.ndim > y.ndim:
        # Fit one exponent of the class priors: a free weight per class would overfit rare classes.
        priors = (np.bincount(y, minlength=n_classes) + 1) / len(y)
        return max(((priors**-power).tolist() for power in np.linspace(0, 1, 11)), key=objective)
    # Try positive rates around the true rate, which also works for rare positives.
    positive_rates = np.clip(np.mean(y) * np.geomspace(0.2, 5, 60), 0, 1)
    thresholds = [0.5, *_get_quantile_midpoints(prediction, 1 - positive_rates)]
    return max(([threshold] for threshold in thresholds), key=objective)


def _fit_cut_points(
    y: np.ndarray, values: np.ndarray, objective: _Objective, n_classes: int
) -> PostprocessingParameters:
    """Run a coordinate search from the cut points that reproduce the class proportions."""
    quantiles = np.cumsum(np.bincount(y, minlength=n_classes))[:-1] / len(y)
    cuts = _get_quantile_midpoints(values, quantiles)
    for step in values.std() * np.array([0.2, 0.1, 0.05]):
        for i in range(n_classes - 1):
            trials = [[*cuts[:i], cuts[i] + step * n, *cuts[i + 1 :]] for n in (0, -1, 1, -2, 2)]
            cuts = max((trial for trial in trials if trial == sorted(trial)), key=objective)
    return [float(cut) for cut in cuts]


def _get_quantile_midpoints(values: np.ndarray, quantiles: np.ndarray) -> list[float]:
    """Return the midpoint between each quantile of `values` and the next distinct value."""
    distinct = np.unique(values)
    lower = np.searchsorted(distinct, np.quantile(values, np.clip(quantiles, 0, 1), method="lower"))
    return ((distinct[lower] + distinct[np.minimum(lower + 1, len(distinct) - 1)]) / 2).tolist()
