"""Fit the weights of one blending method on a set of rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import minimize, nnls
from threadpoolctl import ThreadpoolController

from kit.ensemble.combiner import Combiner, scale_prediction
from kit.metrics.regression_scores import mean_squared_error
from kit.metrics.scores import balanced_log_loss, log_loss
from kit.problem.evaluation import Problem
from kit.problem.task import Task

type Loss = Callable[[Any], float]

_MAX_SAMPLE_VALUES = 200_000  # A few weights are estimated well from a sample of this size.
_MIN_SAMPLE_ROWS = 2000
_MAX_CANDIDATE_RUNS = 16
_STEP_SIZES = 0.5, 0.25, 0.12, 0.06, 0.03
_RIDGE_PENALTY = 5.0  # It shrinks a stack towards the mean, with the weight of this many rows.
_THREAD_POOLS = ThreadpoolController()


def fit_combiner(problem: Problem, method: str, oofs: list[Any], rows: np.ndarray) -> Combiner:
    """Fit one set of weights for all columns.

    Parameters
    ----------
    problem : Problem
    method : str
    oofs : list of ndarray of shape (n_rows,) or (n_rows, n_columns)
        The out-of-fold predictions of each run.
    rows : ndarray
        The indices of the rows to fit on. Without any, the weights are equal.

    Returns
    -------
    Combiner
    """
    task, equal_weights = problem.task, [1 / len(oofs)] * len(oofs)
    if method == "odds":
        return Combiner(method, equal_weights, [0.0])
    if not len(rows) or (method in ("mean", "rank") and task.metric.loss != "l1"):
        return Combiner(method if method == "rank" else "mean", equal_weights)
    if not task.metric.grouped:
        rows = sample_rows(rows, oofs[0][0].size)
    combiner, loss, y = Combiner(method, equal_weights), make_loss(problem, rows), problem.y[rows]
    if method in ("hill", "stack"):
        scaled = np.stack([scale_prediction(method, task, oof[rows]) for oof in oofs], dtype=float)
        if method == "hill":
            candidates = _select_candidate_weights(scaled, task.encode_truth(y))
            weights = _fit_hill_climbing(
                np.tensordot(candidates, scaled, 1),
                lambda values: loss(task.inverse_transform_target(values)),
            )
            combiner.weights = (weights @ candidates).tolist()
        else:
            sample_weight = problem.get_metric_inputs(rows).get("sample_weight")
            truth, link_weights = task.encode_truth(y), task.make_link_weights(y, sample_weight)
            combiner.weights, combiner.bias = _fit_stack(task, scaled, truth, link_weights)
    if task.metric.loss == "l1" and not np.any(y % 1):
        unrounded = combiner.apply(task, [oof[rows] for oof in oofs])
        combiner.whole = loss(np.round(unrounded)) < 0.999 * loss(unrounded)
    return combiner


def fit_column_segment(problem: Problem, name: str, oofs: list[Any], rows: np.ndarray) -> Combiner:
    """Fit weights by hill climbing for one of the task's segments of sparse columns.

    Parameters
    ----------
    problem, oofs, rows
        As for `fit_combiner`. Only the rows that have a target in the segment are used.
    name : str
        One of `task.get_blend_segments()`.

    Returns
    -------
    Combiner
    """
    task = problem.task
    rows = rows[task.select_segment(problem.y, name).getnnz(axis=1)[rows] > 0]
    rows = sample_rows(rows, len(task.columns), max_values=0)
    truth, *predictions = (task.select_segment(values[rows], name) for values in (problem.y, *oofs))
    return Combiner("hill", _fit_hill_climbing(predictions, lambda p: -task.metric(truth, p)))


def sample_rows(rows: np.ndarray, column_count: int, max_values: int = _MAX_SAMPLE_VALUES) -> Any:
    """Return a sorted, seeded sample of at least 2,000 of the rows, or all if there are fewer.

    Parameters
    ----------
    rows : ndarray
    column_count : int
        The number of predicted values for each row.
    max_values : int
        The sample has more rows while it has at most this many values.

    Returns
    -------
    ndarray of shape (n_sampled_rows,)
    """
    size = max(max_values // column_count, _MIN_SAMPLE_ROWS)
    return np.sort(np.random.default_rng(0).permutation(rows)[:size])


def make_loss(problem: Problem, rows: np.ndarray, is_smooth: bool = False) -> Loss:
    """Return the loss that weights minimize: the metric, or a surrogate for labels or ranks.

    Parameters
    ----------
    problem : Problem
    rows : ndarray
        The indices of the rows whose predictions the loss receives.
    is_smooth : bool
        Use the surrogate for a metric of the order of probabilities too.

    Returns
    -------
    callable
        Maps the predictions of `rows` to a float.
    """
    task, y = problem.task, problem.y[rows]
    weights = problem.get_metric_inputs(rows).get("sample_weight")
    if task.metric.ordinal or task.metric.rank_target:
        return partial(mean_squared_error, task.make_training_target(y), sample_weight=weights)
    is_order = is_smooth and task.metric.takes == "scores" and not task.accepts_any_score
    if task.metric.takes not in ("labels", "top") and not is_order:
        return lambda prediction: -task.get_signed_score(problem.score(prediction, rows))
    surrogate = balanced_log_loss if task.metric.calibration == "prior" else log_loss
    return lambda prediction: surrogate(y, np.clip(prediction, 1e-3, 1 - 1e-3), weights)


def _select_candidate_weights(predictions: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return the weight vectors that hill climbing moves towards, of shape (n_candidates, n_runs).

    For few runs, this is the identity matrix. For many, it is the best runs, the mean, and two
    least-squares blends: one of the raw values, and one with a free scale and offset, which applies
    to a metric of order.
    """
    identity = np.eye(run_count := len(predictions))
    if run_count <= _MAX_CANDIDATE_RUNS:
        return identity
    values, truth = predictions.reshape(run_count, -1), truth.ravel()
    errors = values - truth
    products = errors @ errors.T
    # Adding the equation that the weights sum to 1 changes only their scale.
    raw = _solve_least_squares(products / (products.max() or 1) + 1, np.ones(run_count))
    centered = np.subtract(values, values.mean(axis=1, keepdims=True), out=errors)
    rescaled = _solve_least_squares(centered @ centered.T, centered @ truth)
    best_runs = np.union1d(np.argsort(-raw)[:3], products.diagonal().argmin())
    return np.vstack([identity[best_runs], identity.mean(axis=0), raw, rescaled])


def _solve_least_squares(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Solve normal equations for non-negative weights, and scale those to sum to 1."""
    root = np.linalg.cholesky(gram + np.eye(len(gram)) * (1e-9 * gram.max() + 1e-300))
    weights = nnls(root.T, np.linalg.solve(root, moments), maxiter=100 * len(gram))[0]
    return weights / weights.sum() if weights.any() else np.full(len(gram), 1 / len(gram))


def _fit_hill_climbing(predictions: Any, loss: Loss) -> list[float]:
    """Start from the best prediction, and take shrinking steps towards whichever helps most."""
    identity = np.eye(len(predictions))
    losses = [loss(prediction) for prediction in predictions]
    best = int(np.argmin(losses))
    weights, total, min_loss = identity[best], predictions[best], losses[best]
    for step_size in _STEP_SIZES:
        for _ in range(20):
            losses = [loss(total + step_size * (other - total)) for other in predictions]
            best = int(np.argmin(losses))
            if not losses[best] < min_loss - 1e-6 * abs(min_loss):
                break
            weights = weights + step_size * (identity[best] - weights)
            total, min_loss = total + step_size * (predictions[best] - total), losses[best]
    return weights.tolist()


def _fit_stack(
    task: Task, links: np.ndarray, truth: np.ndarray, link_weights: np.ndarray
) -> tuple[list[float], list[float]]:
    """Fit a generalized linear model, with a weight for each run and a bias for each column.

    Weights are non-negative. A negative one could exploit that a fold's predictions are biased
    away from the fold's mean, which improves the CV score and no other.
    """
    run_count, row_count = links.shape[:2]
    center, scale = task.get_link_scaling(truth)
    links = (links.reshape(run_count, row_count, -1) - center) / scale
    compute_loss = task.make_link_loss(links, (truth - center) / scale)
    start = np.append(np.full(run_count, 1 / run_count), np.zeros(links.shape[2]))

    def compute_objective(params: np.ndarray) -> tuple[float, np.ndarray]:
        losses, slope = compute_loss(
            np.tensordot(params[:run_count], links, 1) + params[run_count:]
        )
        loss, slope = np.sum(losses * link_weights), slope * link_weights
        offset = params - start
        gradient = np.append(np.tensordot(links, slope, 2), slope.sum(axis=0))
        gradient += 2 * _RIDGE_PENALTY * offset
        return (loss + _RIDGE_PENALTY * offset @ offset) / row_count, gradient / row_count

    bounds = [(0, None)] * run_count + [(None, None)] * links.shape[2]
    # NumPy and SciPy each have a BLAS thread pool, and the two contend at every iteration.
    with _THREAD_POOLS.limit(limits=1, user_api="blas"):
        params = minimize(compute_objective, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    weights = params[:run_count]
    return weights.tolist(), (params[run_count:] * scale + center * (1 - weights.sum())).tolist()
