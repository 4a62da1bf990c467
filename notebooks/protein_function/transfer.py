"""Non-parametric models: term frequency, and annotation transfer from similar proteins."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator


class Frequency(BaseEstimator):
    """Baseline that scores each term by the fraction of training proteins that have it.

    Attributes
    ----------
    frequencies_ : ndarray of shape (n_terms,)
        The score of each term.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Compute the frequency of each column of the sparse `y`; `X` is ignored."""
        self.frequencies_ = np.float32(y.getnnz(axis=0) / y.shape[0])
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the frequencies for each row of `X`, with shape (n_proteins, n_terms)."""
        return np.tile(self.frequencies_, (X.shape[0], 1))


class Transfer(BaseEstimator):
    """Score a term by the similarity-weighted fraction of a protein's hits that have it.

    Only hits among the rows passed to `fit` count, so a validation protein never receives its own
    terms.

    Parameters
    ----------
    power : float
        Exponent of the similarities. A higher value gives the closest hits more weight.
    prior_similarity : float
        Similarity of a pseudo-hit without terms, which shrinks the scores from weak hits.
    """

    def __init__(self, power: float = 1.0, prior_similarity: float = 0.05) -> None:
        self.power = power
        self.prior_similarity = prior_similarity

    def fit(self, X: dict[str, Any], y: Any) -> Self:
        """Store the proteins and their terms.

        Parameters
        ----------
        X : dict
            "hits" has the similarities, of shape (n_proteins, n_train_proteins). "row" has each
            protein's own column index in "hits", with shape (n_proteins, 1).
        y : sparse matrix of shape (n_proteins, n_terms)
            Indicators of the true terms.

        Returns
        -------
        self
        """
        self.train_indices_ = np.ravel(X["row"])
        self.labels_ = sparse.csr_matrix(y, dtype=np.float32)
        return self

    def predict(self, X: dict[str, Any]) -> sparse.csr_matrix:
        """Return scores of shape (n_proteins, n_terms)."""
        weights = X["hits"][:, self.train_indices_].power(self.power)
        totals = np.ravel(weights.sum(axis=1)) + self.prior_similarity**self.power
        return sparse.diags(1 / totals) @ weights @ self.labels_


def load_hits(comp: Any, name: str) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """Load stored search results as the inputs of `Transfer`.

    Parameters
    ----------
    comp : Competition
        The competition that stores the features.
    name : str
        Name of the stored similarities.

    Returns
    -------
    X, X_test : dict
        "hits" and "row", as `Transfer.fit` describes. `X_test` is None without test features.
    """
    train_hits, test_hits = comp.features(name)
    X = {"hits": train_hits, "row": np.arange(train_hits.shape[0])[:, None]}
    if test_hits is None:
        return X, None
    return X, {"hits": test_hits, "row": np.full((test_hits.shape[0], 1), -1)}
