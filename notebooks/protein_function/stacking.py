"""A classifier of protein-term pairs, whose features are other models' scores."""

import math
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone

from kit.io.inputs import n_rows, take
from kit.io.ontology import Ontology

_MAX_TRAINING_PAIRS = 400_000
_MIN_CANDIDATE_SCORE = 0.08
_BATCH_SIZE = 500


class PairStacker(BaseEstimator):
    """Stack several models' scores for the terms of one aspect, for use in `PerAspect`.

    A protein-term pair is a candidate if any model scores it at least 0.08 and the term has a
    positive weight. Its sample weight approximates its effect on Fmax: the term's fraction of the
    protein's total true or predicted weight.

    Parameters
    ----------
    estimator : classifier
        Binary classifier of the candidates. Must accept `sample_weight`.
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: dict[str, Any], y: Any, ontology: Ontology, terms: np.ndarray) -> Self:
        """Fit the classifier on about 400,000 candidates at most, from randomly drawn proteins.

        Parameters
        ----------
        X : dict of str to sparse matrix of shape (n_proteins, n_ontology_terms)
            Each model's out-of-fold scores.
        y : sparse matrix of shape (n_proteins, n_terms)
            Indicators of the true terms.
        ontology : Ontology
            The full ontology.
        terms : ndarray of shape (n_terms,)
            Index in the ontology of each column of `y`.

        Returns
        -------
        self
        """
        self.terms_ = terms
        self.term_weights_ = ontology.weights[terms]
        self.term_frequencies_ = y.getnnz(axis=0) / y.shape[0]
        self.ancestor_counts_ = ontology.ancestors(terms).getnnz(axis=1)
        true_totals = y @ self.term_weights_
        permutation = np.random.default_rng(0).permutation(n_rows(X))
        feature_batches, label_batches, weight_batches = [], [], []
        for batch in np.array_split(permutation, math.ceil(len(permutation) / _BATCH_SIZE)):
            rows, columns, features = self._build_candidates(take(X, batch))
            labels = _get_entries(y[batch], rows, columns)
            predicted_totals = features[:, -1]
            mean_totals = (true_totals[batch[rows]] + predicted_totals) / 2
            totals = np.where(labels, mean_totals, predicted_totals)
            feature_batches.append(features)
            label_batches.append(labels)
            weight_batches.append(self.term_weights_[columns] / (totals + 0.1))
            if sum(map(len, label_batches)) > _MAX_TRAINING_PAIRS:
                break
        weights = np.concatenate(weight_batches)
        self.estimator_ = clone(self.estimator).fit(
            np.vstack(feature_batches),
            np.concatenate(label_batches),
            sample_weight=weights / weights.mean(),
        )
        return self

    def predict(self, X: dict[str, Any]) -> sparse.csr_matrix:
        """Return the candidates' probabilities, of shape (n_proteins, n_terms)."""
        rows, columns, features = self._build_candidates(X)
        scores = self.estimator_.predict_proba(features)[:, -1] if len(features) else []
        return sparse.csr_matrix((scores, (rows, columns)), (n_rows(X), len(self.terms_)))

    def _build_candidates(self, X: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the row, the column and the features of each candidate pair."""
        matrices = [sparse.csr_matrix(matrix)[:, self.terms_] for matrix in X.values()]
        is_candidate: Any = sum(matrix >= _MIN_CANDIDATE_SCORE for matrix in matrices)
        rows, columns = is_candidate.sorted_indices().nonzero()
        has_weight = self.term_weights_[columns] > 0
        rows, columns = rows[has_weight], columns[has_weight]

        scores = np.column_stack([_get_entries(matrix, rows, columns) for matrix in matrices])
        mean_scores = scores.mean(axis=1)
        protein_maxima = np.zeros(n_rows(X))
        np.maximum.at(protein_maxima, rows, mean_scores)
        # The total weight that a model predicts for a protein indicates its confidence.
        model_totals = np.column_stack([matrix @ self.term_weights_ for matrix in matrices])
        predicted_totals = np.bincount(rows, mean_scores * self.term_weights_[columns])
        features = [
            scores,
            mean_scores,
            scores.max(axis=1),
            scores.std(axis=1),
            mean_scores / protein_maxima[rows],
            model_totals[rows],
            self.term_frequencies_[columns],
            self.term_weights_[columns],
            self.ancestor_counts_[columns],
            predicted_totals[rows],  # `fit` reads this as the last column.
        ]
        return rows, columns, np.column_stack(features).astype(np.float32)


def _get_entries(matrix: sparse.csr_matrix, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.ravel(matrix.sorted_indices()[rows, columns]) if len(rows) else np.zeros(0)
