"""The `Metric` class and the registry of built-in metrics."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from kit.metrics import correlations, regression_scores, scores
from kit.metrics.blocks import block_scores

_CLASSIFICATION = ("binary", "multiclass", "multilabel")
_REGRESSION = ("regression",)
_BINARY = ("binary", "multilabel")
_PROBABILISTIC = (*_CLASSIFICATION, "ranking")
_NUMERIC = (*_REGRESSION, *_BINARY)
_NUMBER = r"(\d+\.?\d*|\.\d+)"
_ORDINAL = ("binary", "multiclass", "regression")


@dataclass(frozen=True)
class Metric:
    """A scoring function, with the properties that training and post-processing depend on.

    Parameters
    ----------
    name : str
    function : callable
        `function(y, prediction, **row_inputs)`.
    maximize : bool
        Whether greater is better.
    takes : {"labels", "probabilities", "scores", "values", "top"}
        The prediction type. Only the order of "scores" matters; "top" is `k` ranked classes.
    tasks : tuple of str
        The task types that it can score.
    loss : {"l2", "l1", "quantile@Q"}
        The loss that a regression model should minimize.
    log_target : bool
        Whether models and blends work on log(1 + target).
    ordinal : bool
        Whether a model predicts one number, which fitted cut points convert to a class.
    tuned : bool
        Whether decision thresholds are fitted, because the most likely class is not optimal.
    grouped, weighted : bool
        Whether `function` takes `groups` and `sample_weight`.
    columns : tuple of str
        The columns of the table that `function` takes, as keyword arguments.
    k : int
        The number of classes in a "top" prediction.
    signed_log_target : bool
        Whether models and blends work on sign(target) * log(1 + |target|).
    rank_target : bool
        Whether models learn the target's fractional rank.
    relative_power : int
        If positive, the metric averages this power of the relative error over the non-zero
        targets, and the training rows are weighted accordingly.
    calibration : {"prior", "scale", "offset"}, optional
        How a run's predictions are corrected; see `calibration.py`.
    """

    name: str
    function: Callable[..., float]
    maximize: bool
    takes: Literal["labels", "probabilities", "scores", "values", "top"]
    tasks: tuple[str, ...]
    loss: str = "l2"
    log_target: bool = False
    ordinal: bool = False
    tuned: bool = False
    grouped: bool = False
    weighted: bool = False
    columns: tuple[str, ...] = ()
    k: int = 1
    signed_log_target: bool = False
    rank_target: bool = False
    relative_power: int = 0
    calibration: Literal["prior", "scale", "offset"] | None = None

    def __call__(self, y: Any, prediction: Any, groups: Any = None, **row_inputs: Any) -> float:
        """Score a post-processed prediction. `row_inputs` are `sample_weight` and `columns`."""
        if "sample_weight" in row_inputs and not np.any(row_inputs["sample_weight"]):
            return np.nan
        if self.grouped:
            row_inputs["groups"] = groups
        return float(self.function(y, prediction, **row_inputs))


def _compute_block_score(
    name: str, y: np.ndarray, prediction: np.ndarray, groups: np.ndarray
) -> float:
    return block_scores(groups, y, prediction)[name]


def _compute_fmax(y: Any, prediction: Any, ontology: Any) -> float:
    from kit.metrics.cafa import mean_fmax  # This imports Numba, which is slow to load.

    return mean_fmax(ontology, y, prediction)


def _make_block_metric(name: str, maximize: bool, takes: Any) -> Metric:
    function = partial(_compute_block_score, name)
    return Metric(name, function, maximize, takes, ("ranking",), grouped=True)


def _make_label_metric(name: str, function: Any, **options: Any) -> Metric:
    return Metric(name, function, True, "labels", _CLASSIFICATION, **options)


def _make_error_metric(name: str, function: Any, **options: Any) -> Metric:
    return Metric(name, function, False, "values", _REGRESSION, **options)


def _make_percentage_metric(name: str, function: Any, **options: Any) -> Metric:
    return _make_error_metric(
        name, function, signed_log_target=True, calibration="scale", **options
    )


def _make_rank_metric(name: str, function: Any) -> Metric:
    return Metric(name, function, True, "values", _REGRESSION, rank_target=True)


METRICS = {
    metric.name: metric
    for metric in (
        _make_label_metric("accuracy", scores.accuracy_score),
        _make_label_metric(
            "balanced_accuracy", scores.balanced_accuracy_score, calibration="prior"
        ),
        Metric("auc", scores.roc_auc_score, True, "scores", _PROBABILISTIC),
        Metric("gini", correlations.normalized_gini, True, "scores", _NUMERIC),
        Metric("average_precision", scores.average_precision_score, True, "scores", _PROBABILISTIC),
        Metric("logloss", scores.log_loss, False, "probabilities", _PROBABILISTIC),
        Metric(
            "balanced_logloss",
            scores.balanced_log_loss,
            False,
            "probabilities",
            _CLASSIFICATION,
            calibration="prior",
        ),
        Metric("brier", scores.brier_score, False, "probabilities", _PROBABILISTIC),
        Metric("f1", scores.f1_score, True, "labels", _BINARY, tuned=True),
        _make_label_metric("f1_macro", scores.f1_macro_score, tuned=True),
        _make_label_metric("f1_micro", scores.f1_micro_score),
        _make_label_metric("f1_weighted", scores.f1_weighted_score, tuned=True),
        _make_label_metric("mcc", scores.matthews_correlation, tuned=True),
        Metric("qwk", scores.quadratic_weighted_kappa, True, "labels", _ORDINAL, ordinal=True),
        Metric("rmse", regression_scores.root_mean_squared_error, False, "values", _NUMERIC),
        Metric("mcrmse", regression_scores.root_mean_squared_error, False, "values", _NUMERIC),
        Metric("mse", regression_scores.mean_squared_error, False, "values", _NUMERIC),
        _make_error_metric("rmsle", regression_scores.root_mean_squared_log_error, log_target=True),
        _make_error_metric("mae", regression_scores.mean_absolute_error, loss="l1"),
        _make_error_metric("medae", regression_scores.median_absolute_error, loss="l1"),
        _make_percentage_metric(
            "mape", regression_scores.mean_absolute_percentage_error, loss="l1", relative_power=1
        ),
        _make_percentage_metric(
            "smape", regression_scores.symmetric_mean_absolute_percentage_error, loss="l1"
        ),
        _make_percentage_metric(
            "rmspe", regression_scores.root_mean_squared_percentage_error, relative_power=2
        ),
        Metric("r2", regression_scores.r2_score, True, "values", _REGRESSION),
        Metric("pearson", correlations.pearson_correlation, True, "values", _REGRESSION),
        _make_rank_metric("spearman", correlations.spearman_correlation),
        _make_rank_metric("concordance_index", correlations.concordance_index),
        _make_block_metric("top1", True, "scores"),
        _make_block_metric("rkl", False, "scores"),
        _make_block_metric("rms", False, "probabilities"),
        _make_block_metric("apr", True, "scores"),
        Metric("fmax", _compute_fmax, True, "probabilities", ("multilabel",)),
    )
}


def get_metric(name: str, task_type: str | None = None) -> Metric:
    """Get a built-in metric.

    Parameters
    ----------
    name : str
        A key of `METRICS`, "map@K", "ndcg@K", "fbeta@BETA", "pinball@QUANTILE" or
        "concordance_index@EVENT_COLUMN". Case is ignored, except in a column name.
    task_type : str, optional
        Selects the variant of a metric that depends on it. By default, "ndcg@K" ranks classes.

    Returns
    -------
    Metric

    Examples
    --------
    >>> get_metric("MAP@3").k
    3
    """
    family, _, column = name.strip().partition("@")
    if family.lower() == "concordance_index" and column:
        metric = METRICS["concordance_index"]
        return replace(metric, name=f"{metric.name}@{column}", columns=(column,))
    name = name.strip().lower()
    if metric_with_parameter := _parse_parameterized_metric(name, task_type):
        return metric_with_parameter
    if name == "f1_micro" and task_type == "multilabel":  # Otherwise it is the accuracy.
        return replace(METRICS[name], tuned=True)
    if name not in METRICS:
        raise ValueError(
            f"There is no metric {name!r}. Use one of {', '.join(METRICS)}, map@K, ndcg@K, "
            "fbeta@BETA (above 0), pinball@QUANTILE (between 0 and 1), or a custom one as "
            "module:function."
        )
    return METRICS[name]


def parse_quantile(loss: str | None) -> float | None:
    """Return the conditional quantile that minimizes a regression loss.

    Parameters
    ----------
    loss : {"l2", "l1", "quantile@Q"} or None

    Returns
    -------
    float or None
        0.5 for "l1", and None for the squared error, which is the default.
    """
    if loss in (None, "l2", "l1"):
        return 0.5 if loss == "l1" else None
    if (match := re.fullmatch(f"quantile@{_NUMBER}", str(loss))) and 0 < float(match[1]) < 1:
        return float(match[1])
    raise ValueError(f'loss must be "l2", "l1" or "quantile@Q" with 0 < Q < 1, got {loss!r}.')


def _parse_parameterized_metric(name: str, task_type: str | None) -> Metric | None:
    function: Callable[..., float]
    if match := re.fullmatch(r"map@([1-9]\d*)", name):
        function = scores.mean_average_precision
        return Metric(name, function, True, "top", ("multiclass",), k=int(match[1]))
    if match := re.fullmatch(r"ndcg@([1-9]\d*)", name):
        k, tasks = int(match[1]), ("multiclass", "ranking", "regression")
        if task_type in tasks[1:]:
            function = partial(correlations.group_ndcg_score, k=k)
            return Metric(name, function, True, "scores", tasks, grouped=True)
        return Metric(name, scores.class_ndcg_score, True, "top", tasks, k=k)
    if (match := re.fullmatch(f"fbeta@{_NUMBER}", name)) and float(match[1]) > 0:
        function = partial(scores.fbeta_score, beta=float(match[1]))
        return Metric(name, function, True, "labels", _BINARY, tuned=True)
    if (match := re.fullmatch(f"pinball@{_NUMBER}", name)) and 0 < float(match[1]) < 1:
        function = partial(regression_scores.mean_pinball_loss, quantile=float(match[1]))
        return _make_error_metric(name, function, loss=f"quantile@{match[1]}", calibration="offset")
    return None
