"""Classification metrics. Classes are encoded from 0, and multiple targets are columns.

Blending and threshold searches call these thousands of times, so they omit the input validation
that dominates the run time of scikit-learn's versions. The tests compare the two.

Every function takes `y` of shape (n_rows,) or (n_rows, n_targets), a prediction with the same rows,
and an optional `sample_weight` of shape (n_rows,). It returns NaN if the metric is undefined.
"""

import numpy as np

from kit.metrics.averages import (
    Weights,
    average_over_columns,
    balance_weights,
    compute_fractional_ranks,
    compute_mean,
)

_EPSILON = 1e-15  # Kaggle clips probabilities here


def accuracy_score(y: np.ndarray, labels: np.ndarray, sample_weight: Weights = None) -> float:
    """Compute the fraction of correct labels."""
    return compute_mean(y == labels, sample_weight)


@average_over_columns
def balanced_accuracy_score(
    y: np.ndarray, labels: np.ndarray, sample_weight: Weights = None
) -> float:
    """Compute the mean recall of the classes that occur in `y`."""
    return accuracy_score(y, labels, balance_weights(y, sample_weight))


@average_over_columns
def roc_auc_score(y: np.ndarray, scores: np.ndarray, sample_weight: Weights = None) -> float:
    """Compute the area under the ROC curve; for several classes, the one-versus-rest mean."""
    if scores.ndim == 2:
        return roc_auc_score(_encode_one_hot(y, scores), scores, sample_weight)
    if sample_weight is not None:
        ranks = compute_fractional_ranks(scores, sample_weight)
        positive_rank = compute_mean(ranks, sample_weight * (y == 1))
        return 0.5 + positive_rank - compute_mean(ranks, sample_weight * (y != 1))
    positive, negative = (np.sort(np.compress(mask, scores)) for mask in (y == 1, y != 1))
    if not len(positive) or not len(negative):
        return np.nan
    # A stable sort merges two sorted runs in one pass, much faster than a search for each score.
    merged = np.argsort(np.concatenate([positive, negative]), kind="stable")
    negatives_below = np.flatnonzero(merged < len(positive)) - np.arange(len(positive))
    is_tied = negative.take(negatives_below, mode="clip") == positive
    tie_counts = np.searchsorted(negative, positive[is_tied], "right") - negatives_below[is_tied]
    pair_count = len(positive) * len(negative)
    return float((2 * negatives_below.sum() + tie_counts.sum()) / (2 * pair_count))


@average_over_columns
def average_precision_score(
    y: np.ndarray, scores: np.ndarray, sample_weight: Weights = None
) -> float:
    """Compute the average precision; for several classes, the one-versus-rest mean."""
    if scores.ndim == 2:
        return average_precision_score(_encode_one_hot(y, scores), scores, sample_weight)
    thresholds = np.unique(-scores, return_inverse=True)[1]
    hits = np.bincount(thresholds, y if sample_weight is None else y * sample_weight)
    selected = np.cumsum(np.bincount(thresholds, sample_weight))
    return compute_mean(_divide_or_zero(np.cumsum(hits), selected), hits)


def log_loss(y: np.ndarray, probabilities: np.ndarray, sample_weight: Weights = None) -> float:
    """Compute the mean negative log-probability of the true class, after renormalizing rows."""
    if probabilities.ndim > y.ndim:
        total = np.maximum(probabilities.sum(axis=1), _EPSILON)
        true_probabilities = probabilities[np.arange(len(y)), y] / total
    else:
        true_probabilities = np.where(y == 1, probabilities, 1 - probabilities)
    return -compute_mean(np.log(np.clip(true_probabilities, _EPSILON, 1)), sample_weight)


@average_over_columns
def balanced_log_loss(
    y: np.ndarray, probabilities: np.ndarray, sample_weight: Weights = None
) -> float:
    """Compute the mean of the log losses of the classes that occur in `y`."""
    return log_loss(y, probabilities, balance_weights(y, sample_weight))


def brier_score(y: np.ndarray, probabilities: np.ndarray, sample_weight: Weights = None) -> float:
    """Compute the mean squared error of probabilities; for several classes, its sum over them."""
    if probabilities.ndim > y.ndim:
        errors = _encode_one_hot(y, probabilities) - probabilities
        return compute_mean(np.sum(errors**2, axis=1), sample_weight)
    return compute_mean((y - probabilities) ** 2, sample_weight)


def f1_score(y: np.ndarray, labels: np.ndarray, sample_weight: Weights = None) -> float:
    """Compute the F1 score of class 1; for several targets, the micro average."""
    hits, true, predicted = (counts.sum() for counts in _count_positives(y, labels, sample_weight))
    return float(_divide_or_zero(2 * hits, true + predicted))


def fbeta_score(
    y: np.ndarray, labels: np.ndarray, sample_weight: Weights = None, *, beta: float
) -> float:
    """Compute the F score of class 1, in which recall is `beta` times as important as precision."""
    hits, true, predicted = _count_positives(y, labels, sample_weight)
    return float(_divide_or_zero((1 + beta**2) * hits, beta**2 * true + predicted).mean())


def f1_micro_score(y: np.ndarray, labels: np.ndarray, sample_weight: Weights = None) -> float:
    """Compute the F1 score of the pooled classes or targets. For one target, it is the accuracy."""
    return (f1_score if y.ndim == 2 else accuracy_score)(y, labels, sample_weight)


def f1_macro_score(y: np.ndarray, labels: np.ndarray, sample_weight: Weights = None) -> float:
    """Compute the mean F1 score over the classes that occur, or over the targets."""
    hits, true, predicted = _count_classes(y, labels, sample_weight)
    scores = _divide_or_zero(2 * hits, true + predicted)
    return float(np.mean(scores if y.ndim == 2 else scores[true + predicted > 0]))


def f1_weighted_score(y: np.ndarray, labels: np.ndarray, sample_weight: Weights = None) -> float:
    """Compute the mean F1 score of the classes or targets, weighted by their true counts."""
    hits, true, predicted = _count_classes(y, labels, sample_weight)
    return compute_mean(_divide_or_zero(2 * hits, true + predicted), true)


@average_over_columns
def matthews_correlation(y: np.ndarray, labels: np.ndarray, sample_weight: Weights = None) -> float:
    """Compute the Matthews correlation coefficient, which is 0 if either argument is constant."""
    counts = _count_classes(y, labels, sample_weight)
    hits, true, predicted = counts[0] / counts[1].sum(), *(c / c.sum() for c in counts[1:])
    variance = (1 - true @ true) * (1 - predicted @ predicted)
    return float(_divide_or_zero(hits.sum() - true @ predicted, np.sqrt(variance)))


def quadratic_weighted_kappa(
    y: np.ndarray, labels: np.ndarray, sample_weight: Weights = None
) -> float:
    """Compute Cohen's kappa with quadratic weights, for one target."""
    y_mean, label_mean = compute_mean(y, sample_weight), compute_mean(labels, sample_weight)
    variances = compute_mean((y - y_mean) ** 2 + (labels - label_mean) ** 2, sample_weight)
    chance_error = variances + (y_mean - label_mean) ** 2
    error = compute_mean((y - labels) ** 2.0, sample_weight)
    return 1 - error / chance_error if chance_error else np.nan


def mean_average_precision(
    y: np.ndarray, ranked: np.ndarray, sample_weight: Weights = None
) -> float:
    """Compute MAP@k for one true class per row. `ranked` has k classes per row, in order."""
    hits = ranked == y[:, None]
    return compute_mean(hits.any(axis=1) / (hits.argmax(axis=1) + 1), sample_weight)


def class_ndcg_score(y: np.ndarray, ranked: np.ndarray, sample_weight: Weights = None) -> float:
    """Compute NDCG@k for one true class per row. `ranked` has k classes per row, in order."""
    hits = ranked == y[:, None]
    return compute_mean(hits.any(axis=1) / np.log2(hits.argmax(axis=1) + 2), sample_weight)


def _encode_one_hot(y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    return y[:, None] == np.arange(prediction.shape[1])


def _divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.inf)


def _count_positives(y: np.ndarray, labels: np.ndarray, weights: Weights) -> list[np.ndarray]:
    """Return the correctly predicted, the true and the predicted positives of each target."""
    masks = (y == 1) & (labels == 1), y == 1, labels == 1
    return [mask.sum(axis=0) if weights is None else weights @ mask for mask in masks]


def _count_classes(y: np.ndarray, labels: np.ndarray, weights: Weights) -> list[np.ndarray]:
    """Return the correctly predicted, the true and the predicted rows of each class or target."""
    if y.ndim == 2:
        return _count_positives(y, labels, weights)
    y, class_count = y.astype(int, copy=False), int(max(y.max(), labels.max())) + 1
    hits = np.bincount(y, y == labels if weights is None else weights * (y == labels), class_count)
    return [hits, np.bincount(y, weights, class_count), np.bincount(labels, weights, class_count)]
