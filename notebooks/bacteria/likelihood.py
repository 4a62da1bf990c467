"""Classify a histogram of reads by its multinomial likelihood."""

from typing import Any, Self

import numpy as np
import pandas as pd
from decamers import BIAS, GCDS, MAX_DEEP_GCD, get_read_counts
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin

_CANDIDATE_RATES = np.linspace(0, 0.99, 100)
_MIN_PROBABILITY = 1e-8
# Prior: a test strain differs from its training strain about as much as a sample of this size.
_STRAIN_PRIOR_READS = 2e6


class LikelihoodClassifier(ClassifierMixin, BaseEstimator):
    """Bayes classifier for a multinomial mixture of a species' spectrum and random DNA.

    Each read comes from the spectrum or, at an unknown error rate, from random DNA. The spectra
    and the error rates are estimated by expectation-maximisation (EM).

    Parameters
    ----------
    adapt : bool
        Before predicting, re-estimate the spectra on the unlabelled rows of `X`.
    background : bool
        Also estimate an offset common to all rows of one depth and error rate, which arises when
        a generator reuses its error reads. It is shrunk to zero if the data have none.
    max_rows : int
        Maximum number of rows for EM. Deep rows have priority, since they hold nearly all reads.

    Attributes
    ----------
    spectra_ : ndarray of shape (n_classes, 286)
        The probability of each composition in each species.
    rates_, rate_weights_ : ndarray of shape (n_rates,)
        The error rates that occur, and their mixture weights.
    background_ : ndarray of shape (n_depths, n_rates, 286)
        The common offsets.
    """

    def __init__(self, adapt: bool = True, background: bool = True, max_rows: int = 12_000) -> None:
        self.adapt = adapt
        self.background = background
        self.max_rows = max_rows

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        """Estimate the spectra, the error rates and the background.

        Parameters
        ----------
        X : DataFrame of shape (n_rows, 287)
            The result of `decamers.recover_counts`, as in all other methods.
        y : array-like of shape (n_rows,)
            The species.

        Returns
        -------
        self
        """
        self.classes_, y, class_sizes = np.unique(y, return_inverse=True, return_counts=True)
        self.log_prior_ = np.log(class_sizes / len(y))
        rows = _sample_deep_rows(X, self.max_rows, y)
        counts = get_read_counts(X.iloc[rows]).astype(float)
        depths, y = _get_depth_indices(X)[rows], y[rows]

        self.spectra_ = np.array(
            [_initialize_spectrum(counts[y == species]) for species in range(len(self.classes_))]
        )
        self.rates_ = _CANDIDATE_RATES
        self.rate_weights_ = np.full(len(self.rates_), 1 / len(self.rates_))
        self.background_ = np.zeros((len(GCDS), len(self.rates_), len(BIAS)))
        for iteration in range(8):
            read_totals, rate_totals = self._compute_expectations(counts, depths, y)
            self.spectra_ = self._update_spectra(self.spectra_, read_totals, prior_reads=1e3)
            if self.background and iteration >= 3:
                self.background_ = self._estimate_background(read_totals)
            # Pruning the rare rates makes the later iterations faster.
            retained = rate_totals / len(y) > 1e-3 * (1 + iteration)
            self.rates_, self.background_ = self.rates_[retained], self.background_[:, retained]
            self.rate_weights_ = rate_totals[retained] / rate_totals[retained].sum()
        return self

    def adapt_spectra(self, X: pd.DataFrame) -> np.ndarray:
        """Estimate the spectra of the strains in unlabelled rows.

        Parameters
        ----------
        X : DataFrame of shape (n_rows, 287)

        Returns
        -------
        ndarray of shape (n_classes, 286)
            The adapted spectra, or `spectra_` if `adapt` is False.
        """
        spectra = self.spectra_
        if not self.adapt:
            return spectra
        rows = _sample_deep_rows(X, self.max_rows // 2)
        counts, depths = get_read_counts(X.iloc[rows]).astype(float), _get_depth_indices(X)[rows]
        for _ in range(5):
            read_totals = np.zeros((len(GCDS), len(spectra), len(self.rates_), len(BIAS)))
            for depth in np.unique(depths):
                depth_counts = counts[depths == depth]
                posteriors = self._compute_posteriors(depth_counts, spectra, depth)
                read_totals[depth] = np.tensordot(posteriors, depth_counts, (0, 0))
            spectra = self._update_spectra(spectra, read_totals, _STRAIN_PRIOR_READS)
        return spectra

    def predict_proba(self, X: pd.DataFrame, spectra: np.ndarray | None = None) -> np.ndarray:
        """Predict the probability of each species, marginalised over the error rates.

        Parameters
        ----------
        X : DataFrame of shape (n_rows, 287)
        spectra : ndarray of shape (n_classes, 286), optional
            By default, the result of `adapt_spectra(X)`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        if spectra is None:
            spectra = self.adapt_spectra(X)
        counts, depths = get_read_counts(X), _get_depth_indices(X)
        probabilities = np.empty((len(counts), len(spectra)))
        for depth in np.unique(depths):
            rows = np.flatnonzero(depths == depth)
            for batch in np.array_split(rows, 1 + len(rows) // 4000):
                posteriors = self._compute_posteriors(counts[batch], spectra, depth)
                probabilities[batch] = posteriors.sum(axis=2)
        return probabilities

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        """Predict the most probable species of each row."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def _mix_with_errors(self, spectra: np.ndarray) -> np.ndarray:
        """Mix each spectrum with random DNA at each rate: shape (n_classes, n_rates, 286)."""
        return BIAS + (1 - self.rates_[:, None]) * (spectra - BIAS)[:, None]

    def _compute_probabilities(self, spectra: np.ndarray, depth: int) -> np.ndarray:
        """Return the compositions' probabilities, of shape (n_classes, n_rates, 286)."""
        mixtures = self._mix_with_errors(spectra)
        lower_bounds = _MIN_PROBABILITY + 0.05 * mixtures
        probabilities = np.maximum(mixtures + self.background_[depth], lower_bounds)
        return probabilities / probabilities.sum(axis=2, keepdims=True)

    def _compute_expectations(
        self, counts: np.ndarray, depths: np.ndarray, y: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """E-step: return the expected reads by depth, species and rate, and the rows by rate."""
        read_totals = np.zeros((len(GCDS), len(self.classes_), len(self.rates_), len(BIAS)))
        rate_totals = np.zeros(len(self.rates_))
        for depth in np.unique(depths):
            log_probabilities = np.log(self._compute_probabilities(self.spectra_, depth))
            for species in range(len(self.classes_)):
                species_counts = counts[(depths == depth) & (y == species)]
                log_likelihoods = species_counts @ log_probabilities[species].T
                posteriors = softmax(log_likelihoods + np.log(self.rate_weights_), axis=1)
                read_totals[depth, species] = posteriors.T @ species_counts
                rate_totals += posteriors.sum(axis=0)
        return read_totals, rate_totals

    def _compute_posteriors(
        self, counts: np.ndarray, spectra: np.ndarray, depth: int
    ) -> np.ndarray:
        """Return the joint posteriors of unlabelled rows, of shape (n_rows, n_classes, n_rates)."""
        log_prior = self.log_prior_[:, None] + np.log(self.rate_weights_)
        log_probabilities = np.log(self._compute_probabilities(spectra, depth))
        scores = counts.astype(float, copy=False) @ log_probabilities.reshape(log_prior.size, -1).T
        scores += log_prior.ravel()
        scores -= scores.max(axis=1, keepdims=True)
        odds = np.exp(np.maximum(scores, -60).astype(np.float32))
        return (odds / odds.sum(axis=1, keepdims=True)).reshape(len(counts), *log_prior.shape)

    def _update_spectra(
        self, spectra: np.ndarray, read_totals: np.ndarray, prior_reads: float
    ) -> np.ndarray:
        """M-step: take one Fisher scoring step, with a prior centred on `spectra_`."""
        probabilities = np.array(
            [self._compute_probabilities(spectra, depth) for depth in range(len(GCDS))]
        )
        n_reads = read_totals.sum(axis=3, keepdims=True)
        signal_fractions = 1 - self.rates_[:, None]
        prior_precision = prior_reads / np.maximum(self.spectra_, _MIN_PROBABILITY)
        gradient = (signal_fractions * (read_totals / probabilities - n_reads)).sum(axis=(0, 2))
        gradient += prior_precision * (self.spectra_ - spectra)
        information = (signal_fractions**2 * n_reads / probabilities).sum(axis=(0, 2))
        information += prior_precision
        spectra = np.maximum(spectra + gradient / information, _MIN_PROBABILITY)
        return spectra / spectra.sum(axis=1, keepdims=True)

    def _estimate_background(self, read_totals: np.ndarray) -> np.ndarray:
        """Average the residuals over the species, and shrink them by their chi-squared value."""
        n_reads = read_totals.sum(axis=3, keepdims=True)
        expected = n_reads * self._mix_with_errors(self.spectra_)
        residuals = (read_totals - expected).sum(axis=1)
        variances = expected.sum(axis=1) + 1e-9
        chi2 = (residuals**2 / (variances + 1)).mean(axis=2, keepdims=True)
        return residuals / (n_reads.sum(axis=1) + 1) * np.maximum(1 - 1.3 / (chi2 + 1e-9), 0)


def _get_depth_indices(X: pd.DataFrame) -> np.ndarray:
    return np.searchsorted(GCDS, X["gcd"].to_numpy())


def _sample_deep_rows(X: pd.DataFrame, max_rows: int, y: np.ndarray | None = None) -> np.ndarray:
    """Sample deep rows, equally many per class; shallow rows only fill a class up to 50."""
    is_deep = X["gcd"].to_numpy() <= MAX_DEEP_GCD
    order = np.random.default_rng(0).permutation(len(X))
    order = order[np.argsort(~is_deep[order], kind="stable")]
    classes = np.zeros(len(X), int) if y is None else y[order]
    rank_in_class = pd.Series(classes).groupby(classes).cumcount().to_numpy()
    is_eligible = is_deep[order] | (rank_in_class < 50)
    max_rows_per_class = max(max_rows // (classes.max() + 1), 1)
    return np.sort(order[is_eligible & (rank_in_class < max_rows_per_class)])


def _initialize_spectrum(counts: np.ndarray) -> np.ndarray:
    """Extrapolate the mean deviation from random DNA to the rows with the lowest error rate."""
    n_reads = counts.sum(axis=1)
    deviation = counts.sum(axis=0) / n_reads.sum() - BIAS
    direction = deviation / BIAS
    projections = (counts / n_reads[:, None] - BIAS) @ direction / (deviation @ direction + 1e-12)
    scale = np.quantile(projections[n_reads == n_reads.max()], 0.92)
    spectrum = np.maximum(BIAS + scale * deviation, _MIN_PROBABILITY)
    return spectrum / spectrum.sum()
