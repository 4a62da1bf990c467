"""Classify a shallow row by its near-duplicates, which the generator's shared streams produce."""

from typing import Any, Self

import numpy as np
import pandas as pd
from decamers import MILLION, get_read_counts
from joblib import Parallel, delayed
from likelihood import LikelihoodClassifier
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from threadpoolctl import threadpool_limits

# For the gcd of each shallow depth: the weights of the distance, direction and magnitude scores.
# These weights and the tolerances of a match were fitted on simulated files with seeds 0 to 2.
SCORE_WEIGHTS = {1000: (3.8, 7.1, 2.1), 10_000: (2.3, 8.8, 2.4)}
_SEARCH_COLUMNS = slice(3, None, 6)  # the cumulative counts that the candidate search compares


class NearDuplicateClassifier(ClassifierMixin, BaseEstimator):
    """Nearest-neighbour classifier on cumulative counts, with one neighbour from each species.

    Near-duplicates are generated from the same uniform numbers. The difference between their
    cumulative counts therefore has, in each column, the sign of the difference between their
    cumulative spectra. Each species receives three scores:

    - distance: the L1 distance from the row to this species' neighbour is small;
    - direction: the row differs from a neighbour with the signs that this species predicts;
    - magnitude: the row differs from a neighbour by the amount that this species predicts.

    Their weighted sum is added to the log-probability from `LikelihoodClassifier`. Deep rows have
    no near-duplicates, so that classifier alone predicts them.

    Parameters
    ----------
    n_candidates : int
        Number of rows per species that an approximate search passes to the exact comparison.
    n_jobs : int
        Number of threads; -1 uses all cores.

    Attributes
    ----------
    likelihood_ : LikelihoodClassifier
    references_ : dict
        For each shallow gcd, a list with the cumulative counts of each species' unique rows.
    """

    def __init__(self, n_candidates: int = 3, n_jobs: int = -1) -> None:
        self.n_candidates = n_candidates
        self.n_jobs = n_jobs

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        """Fit the likelihood, and store each species' unique shallow rows.

        Parameters
        ----------
        X : DataFrame of shape (n_rows, 287)
            The result of `decamers.recover_counts`.
        y : array-like of shape (n_rows,)
            The species.

        Returns
        -------
        self
        """
        self.likelihood_ = LikelihoodClassifier().fit(X, y)
        self.classes_, y = np.unique(y, return_inverse=True)
        self.references_ = {}
        for gcd in SCORE_WEIGHTS:
            rows = X["gcd"].to_numpy() == gcd
            if len(np.unique(y[rows])) == len(self.classes_):
                counts = get_read_counts(X[rows])
                self.references_[gcd] = [
                    _accumulate_unique_rows(counts[y[rows] == species])[0]
                    for species in range(len(self.classes_))
                ]
        return self

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        """Predict the probability of each species.

        Parameters
        ----------
        X : DataFrame of shape (n_rows, 287)
            The result of `decamers.recover_counts`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            A probability is exactly 1 if and only if the most probable species has a match: a
            neighbour that differs from the row by no more than the change of strain explains.
        """
        spectra, gcds = self.likelihood_.adapt_spectra(X), X["gcd"].to_numpy()
        probabilities = self.likelihood_.predict_proba(X, spectra)
        has_match = np.zeros(probabilities.shape, bool)
        for gcd in np.intersect1d(gcds, list(self.references_)):
            rows = gcds == gcd
            queries, inverse = _accumulate_unique_rows(get_read_counts(X[rows]))
            scores, matches = self._score_species(queries, gcd, spectra)
            logits = np.log(probabilities[rows]) + (scores @ SCORE_WEIGHTS[gcd])[inverse]
            probabilities[rows], has_match[rows] = softmax(logits, axis=1), matches[inverse]
        is_certain = has_match & (probabilities == probabilities.max(axis=1, keepdims=True))
        smoothed = probabilities + 1e-7
        smoothed /= smoothed.sum(axis=1, keepdims=True)
        return np.where(is_certain.sum(axis=1, keepdims=True) == 1, is_certain, smoothed)

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        """Predict the most probable species of each row."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def _score_species(
        self, queries: np.ndarray, gcd: int, spectra: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores, of shape (n_queries, n_classes, 3), and the mask of matches."""
        # The expected difference in cumulative counts, by neighbour species, query species, column.
        shifts = spectra.cumsum(axis=1) - self.likelihood_.spectra_.cumsum(axis=1)[:, None]
        shifts = (shifts * MILLION / gcd).astype(np.float32)
        with threadpool_limits(1):
            comparisons = Parallel(self.n_jobs, prefer="threads")(
                delayed(self._compare_with_neighbours)(queries, references, species_shifts)
                for references, species_shifts in zip(self.references_[gcd], shifts, strict=True)
            )
        # The axes are the neighbour's species, the query and, except in `distances`, its species.
        distances, opposing_distances, residuals = map(np.array, zip(*comparisons, strict=True))

        opposing_fractions = (opposing_distances + 0.2) / (distances[:, :, None] + 10)
        distance_scores = -np.log(distances.T + 3)
        direction_scores = (0.005 / (0.005 + opposing_fractions)).sum(axis=0)
        magnitude_scores = -np.log(residuals.min(axis=0).clip(0) + 3)

        same_species_opposing = np.einsum("sqs->qs", opposing_distances)
        strain_drift = np.einsum("ssc->s", np.abs(shifts))
        matches = same_species_opposing <= 0.1 * distances.T + 3
        matches &= 2 * strain_drift + 9 >= distances.T
        return np.stack([distance_scores, direction_scores, magnitude_scores], axis=2), matches

    def _compare_with_neighbours(
        self, queries: np.ndarray, references: np.ndarray, shifts: np.ndarray
    ) -> list[np.ndarray]:
        """Return the results of `_compare_with_shifts` for each query's nearest reference."""
        centre = references[:, _SEARCH_COLUMNS].mean(axis=0, dtype=np.float32)
        points = references[:, _SEARCH_COLUMNS] - centre
        half_squared_norms = (points**2).sum(axis=1) / 2
        results = []
        for batch in np.array_split(queries, 1 + len(queries) // 128):
            # The highest similarity is the smallest Euclidean distance in the search columns.
            similarities = (batch[:, _SEARCH_COLUMNS] - centre) @ points.T
            similarities -= half_squared_norms
            rows, candidates = np.arange(len(batch)), []
            for _ in range(self.n_candidates):
                candidates.append(similarities.argmax(axis=1))
                similarities[rows, candidates[-1]] = -np.inf
            differences = batch - references[candidates]
            distances = np.abs(differences).sum(axis=2, dtype=np.int32)
            nearest_differences = differences[distances.argmin(axis=0), rows].astype(np.float32)
            results.append(_compare_with_shifts(nearest_differences, distances.min(axis=0), shifts))
        return [np.concatenate(batches) for batches in zip(*results, strict=True)]


def _compare_with_shifts(
    differences: np.ndarray, distances: np.ndarray, shifts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the L1 distances, their components opposing each shift, and the squared residuals."""
    signs = np.where(shifts < 0, np.float32(-1), 1)
    opposing_distances = (distances[:, None] - differences @ signs.T) / 2
    products, squared_norms = differences @ shifts.T, (shifts**2).sum(axis=1) + 1e-9
    # Error reads do not shift, so each shift is scaled by its least-squares coefficient.
    scales = (products / squared_norms).clip(0.05, 1)
    squared_differences = (differences**2).sum(axis=1)[:, None]
    residuals = squared_differences + scales * (scales * squared_norms - 2 * products)
    return distances, opposing_distances, residuals


def _accumulate_unique_rows(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cumulative counts of the unique rows, and each row's index among them."""
    # The hashes are integers that float64 sums exactly, so equal rows have equal hashes.
    hashes = counts @ np.random.default_rng(0).integers(2**42, size=counts.shape[1]).astype(float)
    _, first_indices, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    unique_counts = np.ascontiguousarray(counts[first_indices], np.int16)
    return unique_counts.cumsum(axis=1, dtype=np.int16), inverse
