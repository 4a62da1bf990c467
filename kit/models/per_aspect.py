"""Fit a multilabel estimator on the terms of an ontology."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import has_fit_parameter

from kit.io.inputs import Inputs, chunks, n_rows, take
from kit.models.validation import validate_features, validate_target

if TYPE_CHECKING:
    from kit.io.ontology import Ontology

_BATCH_SIZE = 2048


class PerAspect(BaseEstimator):
    """Fit a clone of an estimator for each aspect, on the rows annotated in that aspect.

    The predictions are propagated, so no term has a higher score than its parents.

    Parameters
    ----------
    estimator : estimator
        Its `fit` receives a sparse `y`. If it has a `terms` parameter, it also receives
        `ontology` and `terms`, the term index of each column of `y`.
    ontology : Ontology
    counts : mapping of str to int, optional
        The aspects to learn, and the number of terms in each. Terms are selected by weight times
        frequency in the training rows. By default, every term of every aspect is learned.
    most : int, default=150
        The maximum number of predicted terms for a row in each aspect.
    least : float, default=0.02
        The minimum score of a predicted term.
    """

    def __init__(
        self,
        estimator: Any,
        ontology: "Ontology",
        counts: Mapping[str, int] | None = None,
        most: int = 150,
        least: float = 0.02,
    ) -> None:
        self.estimator = estimator
        self.ontology = ontology
        self.counts = counts
        self.most = most
        self.least = least

    def fit(self, X: Inputs, y: Any) -> Self:
        """Select each aspect's terms, and fit an estimator on them.

        Parameters
        ----------
        X : DataFrame, array-like, sparse matrix or mapping of those, with n_rows rows
        y : sparse matrix of shape (n_rows, n_terms)
            One indicator column for each term of the ontology.

        Returns
        -------
        self
        """
        X = validate_features(self, X, reset=True, delegate=True)
        y = validate_target(y, X, accept_sparse=True)
        ontology, self.models_ = self.ontology, []
        for aspect, term_range in ontology.aspects.items():
            if self.counts and aspect not in self.counts:
                continue
            labels = ontology.only(y, aspect)
            rows, terms = np.flatnonzero(labels.getnnz(axis=1)), np.array(term_range)
            if self.counts:
                importance = labels.getnnz(axis=0) * ontology.weights
                terms = np.sort(np.argsort(-importance, kind="stable")[: self.counts[aspect]])
                terms = terms[importance[terms] > 0]
            if len(rows) > 1 and len(terms):
                model = clone(self.estimator)
                takes_terms = has_fit_parameter(model, "terms")
                params = {"ontology": ontology, "terms": terms} if takes_terms else {}
                model = model.fit(take(X, rows), labels[rows][:, terms], **params)
                self.models_.append((model, terms))
        return self

    def predict_proba(self, X: Inputs) -> sparse.csr_matrix:
        """Predict a score between 0 and 1 for each term.

        Parameters
        ----------
        X : DataFrame, array-like, sparse matrix or mapping of those, with n_rows rows

        Returns
        -------
        csr_matrix of shape (n_rows, n_terms)
        """
        X = validate_features(self, X, reset=False, delegate=True)
        batches = [self._predict_batch(take(X, row_slice)) for row_slice in chunks(X, _BATCH_SIZE)]
        return sparse.vstack(batches, "csr")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        if isinstance(self.estimator, BaseEstimator):
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags

    def _predict_batch(self, X: Inputs) -> sparse.csr_matrix:
        shape = n_rows(X), len(self.ontology.terms)
        scores = sparse.csr_matrix(shape, dtype=np.float32)
        for model, terms in self.models_:
            outputs = (
                model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)
            )
            if not sparse.issparse(outputs):
                outputs = np.where(outputs < self.least, 0, outputs)
            outputs = sparse.csr_matrix(outputs, dtype=np.float32)
            entries = outputs.data.clip(0, 1), terms[outputs.indices], outputs.indptr
            scores += sparse.csr_matrix(entries, shape)
        if np.isnan(scores.data).any():
            raise ValueError(f"{type(self.estimator).__name__} predicted NaN.")
        return self.ontology.select_top_scores(
            self.ontology.propagate(scores), self.most, self.least
        )
