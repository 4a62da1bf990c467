"""Weighted Fmax and Smin, as CAFA 5 scored them."""

from typing import Any

import numpy as np
import pandas as pd
from numba import njit
from scipy import sparse

from kit.io.ontology import Ontology

MAX_TERMS = 500


def curves(
    ontology: Ontology, truth: Any, scores: Any, step: float = 0.001
) -> dict[str, pd.DataFrame]:
    """Compute the precision-recall curve of each aspect that has true annotations.

    Parameters
    ----------
    ontology : Ontology
        The terms and their weights.
    truth, scores : sparse matrix of shape (n_proteins, n_terms)
        Both are propagated. A protein is evaluated only in the aspects in which it has true
        annotations, and on its 500 highest scores in each.
    step : float
        The interval between thresholds.

    Returns
    -------
    dict of str to DataFrame of shape (n_thresholds, 5)
        For each aspect: the weighted `precision` over the proteins with a prediction, the
        weighted `recall` over all proteins, their harmonic mean `f`, the fraction of proteins
        with a prediction (`coverage`), and the semantic distance `s`.
    """
    thresholds = np.arange(step, 1, step)  # Many scores equal a threshold, so rounding matters.
    truth, scores, aspect_curves = ontology.propagate(truth), sparse.csr_matrix(scores), {}
    for aspect in ontology.aspects:
        labels = ontology.only(truth, aspect)
        if not len(rows := np.flatnonzero(labels.getnnz(axis=1))):
            continue
        labels, predicted = labels[rows], ontology.only(scores, aspect)[rows]
        if predicted.getnnz(axis=1).max() > MAX_TERMS:
            predicted = ontology.select_top_scores(predicted, MAX_TERMS)
        predicted = ontology.propagate(predicted, fill=True)
        arrays = predicted.indptr, predicted.indices, predicted.data.astype(float, copy=False)
        sums = _sum_statistics(labels.indptr, labels.indices, *arrays, ontology.weights, thresholds)
        coverage, precision, recall, correct_weight, predicted_weight = sums / len(rows)
        precision = precision / np.where(coverage > 0, coverage, 1)
        missed_weight = (labels @ ontology.weights).mean() - correct_weight
        columns = {
            "precision": precision,
            "recall": recall,
            "f": 2 * precision * recall / np.maximum(precision + recall, 1e-300),
            "coverage": coverage,
            "s": np.hypot(missed_weight, predicted_weight - correct_weight),
        }
        aspect_curves[aspect] = pd.DataFrame(columns, pd.Index(thresholds, name="threshold"))
    return aspect_curves


def summary(aspect_curves: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Summarize the curves by each aspect's Fmax and Smin.

    Parameters
    ----------
    aspect_curves : dict of str to DataFrame
        The result of `curves`.

    Returns
    -------
    DataFrame of shape (n_aspects, 6)
        `fmax`; the lowest `threshold` that reaches it, with its `precision`, `recall` and
        `coverage`; and `smin`.
    """
    rows = {}
    for aspect, curve in aspect_curves.items():
        threshold = curve["f"].idxmax()
        at_fmax = curve.loc[threshold, ["precision", "recall", "coverage"]]
        covered = curve[curve["coverage"] > 0] if curve["coverage"].any() else curve
        fmax, smin = curve["f"].max(), covered["s"].min()
        rows[aspect] = {"fmax": fmax, "threshold": threshold, **at_fmax, "smin": smin}
    return pd.DataFrame.from_dict(rows, orient="index")


def mean_fmax(ontology: Ontology, truth: Any, scores: Any) -> float:
    """Compute the mean over the aspects of the weighted Fmax.

    Parameters
    ----------
    ontology : Ontology
        The terms and their weights.
    truth, scores : sparse matrix of shape (n_proteins, n_terms)
        As in `curves`.

    Returns
    -------
    float
        NaN if `truth` has no annotations.
    """
    maxima = [curve["f"].max() for curve in curves(ontology, truth, scores).values()]
    return float(np.mean(maxima)) if maxima else np.nan


@njit(cache=True, nogil=True)
def _sum_statistics(
    true_ptr: Any, true_terms: Any, ptr: Any, terms: Any, scores: Any, weights: Any, thresholds: Any
) -> Any:
    """Sum coverage, precision, recall, correct weight and predicted weight at each threshold."""
    size = len(thresholds)
    sums, last_true_row = np.zeros((5, size)), np.full(len(weights), -1)
    correct_by_bin, predicted_by_bin = np.zeros(size + 1), np.zeros(size + 1)
    for row in range(len(ptr) - 1):
        true_weight = 0.0
        for term in true_terms[true_ptr[row] : true_ptr[row + 1]]:
            last_true_row[term] = row
            true_weight += weights[term]
        for i in range(ptr[row], ptr[row + 1]):
            # The bin is the number of thresholds <= the score: estimate it, then correct rounding.
            bin_index = int(min(scores[i] / thresholds[0], size))
            bin_index += bin_index < size and scores[i] >= thresholds[bin_index]
            bin_index -= bin_index > 0 and scores[i] < thresholds[bin_index - 1]
            predicted_by_bin[bin_index] += weights[terms[i]]
            correct_by_bin[bin_index] += weights[terms[i]] * (last_true_row[terms[i]] == row)
        correct = predicted = precision = recall = 0.0
        for t in range(size, 0, -1):
            if predicted_by_bin[t] > 0:
                correct, predicted = correct + correct_by_bin[t], predicted + predicted_by_bin[t]
                precision = correct / predicted
                recall = correct / true_weight if true_weight else 0.0
                correct_by_bin[t] = predicted_by_bin[t] = 0
            sums[0, t - 1] += predicted > 0
            sums[1, t - 1] += precision
            sums[2, t - 1] += recall
            sums[3, t - 1] += correct
            sums[4, t - 1] += predicted
    return sums
