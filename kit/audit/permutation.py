"""Test whether out-of-fold predictions beat chance."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import norm

from kit.problem.evaluation import Problem
from kit.problem.permutation import LabelPermuter

_MAX_PERMUTATIONS, _MIN_PERMUTATIONS, _EARLY_STOP_EXCEEDANCES = 199, 10, 3
_FALSE_POSITIVE_RATE = 0.005  # the fraction of clean audits that may flag a run
# Each of two rows helps to predict the other, so a cross-validated score varies up to this much
# more than it does when labels are permuted under fixed predictions.
_STD_INFLATION = 2**0.5


class PermutationResult(NamedTuple):
    """The result of a permutation test.

    Parameters
    ----------
    score, chance : float
        The run's score, and its mean score on permuted labels.
    z : float
        The improvement over chance, in standard deviations of the permuted scores.
    leaks : bool
        Whether the improvement is significant.
    """

    score: float
    chance: float
    z: float
    leaks: bool


def run_permutation_test(
    problem: Problem,
    permuter: LabelPermuter,
    oof: Any,
    run_count: int,
    compute_weights: Callable[[np.ndarray], np.ndarray] | None = None,
) -> PermutationResult:
    """Compare a run's score with the scores of its predictions on permuted labels.

    Parameters
    ----------
    problem : Problem
    permuter : LabelPermuter
    oof : ndarray or sparse matrix of n_rows rows
    run_count : int
        The number of runs that are tested, for the Bonferroni correction.
    compute_weights : callable, optional
        Maps a permutation of the labels to the metric's weights, which may depend on the labels.

    Returns
    -------
    PermutationResult
    """
    task, rows, sign = problem.task, problem.scored, problem.task.get_signed_score
    predictions, inputs = problem.postprocess_oof(oof)[rows], problem.get_metric_inputs(rows)
    score, exceedance_count = problem.score(predictions, rows), 0
    scores: list[float] = []
    while len(scores) < _MAX_PERMUTATIONS and (
        exceedance_count < _EARLY_STOP_EXCEEDANCES or len(scores) < _MIN_PERMUTATIONS
    ):
        if compute_weights is None:
            y = permuter.sample_target()
        else:
            indices = permuter.sample_permutation()
            y, inputs["sample_weight"] = problem.y[indices], compute_weights(indices)[rows]
        scores.append(task.metric(y[rows], predictions, **inputs))
        exceedance_count += sign(scores[-1]) >= sign(score)
    chance, std = float(np.nanmean(scores)), float(np.nanstd(scores, ddof=1))
    z = (sign(score) - sign(chance)) / std if std > 1e-12 * abs(chance) else 0.0
    return PermutationResult(score, chance, z, not exceedance_count and z > _get_min_z(run_count))


def has_enough_labels(label_count: int, run_count: int) -> bool:
    """Return whether even a perfect leak could be significant.

    Parameters
    ----------
    label_count : int
        The number of labels that are permuted independently.
    run_count : int
        The number of runs that are tested.

    Returns
    -------
    bool
    """
    return (label_count - 1) ** 0.5 > _get_min_z(run_count)


def _get_min_z(run_count: int) -> float:
    return _STD_INFLATION * float(norm.isf(_FALSE_POSITIVE_RATE / max(run_count, 1)))
