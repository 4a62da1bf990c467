"""An ontology, and operations on sparse scores of shape (n_proteins, n_terms)."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from numba import njit
from scipy import sparse

_CHUNK_ROWS = 2000


@dataclass(frozen=True, eq=False, repr=False)
class Ontology:
    """Terms, ordered so that each aspect is contiguous and a parent precedes its children.

    Parameters
    ----------
    terms, names : ndarray of shape (n_terms,)
        The ids and names of the terms that are not obsolete.
    aspects : dict of str to range
        The term indices of each aspect: BPO, CCO and MFO in the Gene Ontology.
    parents : sparse matrix of shape (n_terms, n_terms)
        Each term's row is true for its direct parents within its aspect.
    weights : ndarray of shape (n_terms,)
        Each term's information accretion (IA), or 1.
    aliases : dict of str to str
        The primary id of each alternative id.
    obsolete : dict of str to str
        The replacement of each obsolete id, or "".
    """

    terms: np.ndarray
    names: np.ndarray
    aspects: dict[str, range]
    parents: sparse.csr_matrix
    weights: np.ndarray
    aliases: dict[str, str]
    obsolete: dict[str, str]

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name} {len(indices):,}" for name, indices in self.aspects.items())
        return f"Ontology({sizes})"

    def __sklearn_clone__(self) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_index"}

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.terms.astype(object), dtype=object)

    def numbers(self, ids: Any, replacing: bool = False) -> np.ndarray:
        """Get the term indices of primary or alternative ids.

        Parameters
        ----------
        ids : array-like of shape (n_ids,)
            Term ids, in any case and with ":" or "_" as the separator.
        replacing : bool
            Whether to map an obsolete id to its replacement.

        Returns
        -------
        ndarray of shape (n_ids,)
            The indices; -1 for an unknown or obsolete id.
        """
        redirects = self.aliases | self.obsolete if replacing else self.aliases
        indices = self._index.get_indexer(pd.Index(ids, dtype=object))
        unmatched = np.asarray(ids, object)[indices < 0]
        normalized = [str(term).upper().replace("_", ":") for term in unmatched]
        primary_ids = [redirects.get(term, term) for term in normalized]
        indices[indices < 0] = self._index.get_indexer(primary_ids)
        return indices

    def weighted(self, weights: np.ndarray) -> Self:
        """Return a copy with other weights.

        Parameters
        ----------
        weights : array-like of shape (n_terms,)
            The weight of each term.

        Returns
        -------
        Ontology
        """
        return replace(self, weights=np.asarray(weights, float))

    def propagate(self, scores: Any, fill: bool = False) -> sparse.csr_matrix:
        """Give each term the maximum of its score and its children's scores.

        Parameters
        ----------
        scores : array or sparse matrix of shape (n_proteins, n_terms)
            Scores or binary labels.
        fill : bool
            Whether to change only the terms that have no score, as CAFA 5 does.

        Returns
        -------
        sparse matrix of shape (n_proteins, n_terms)
        """
        scores = sparse.csr_matrix(scores)
        if scores.shape[1] != len(self.terms):
            raise ValueError(
                f"scores must have {len(self.terms)} columns, one per term, got {scores.shape[1]}."
            )
        dtype = np.float64 if scores.dtype == np.float64 else np.float32
        indptr, data = scores.indptr.astype(np.int64), scores.data.astype(dtype, copy=False)
        edges = self.parents.indptr, self.parents.indices
        propagated = _propagate_scores(indptr, scores.indices, data, *edges, fill)
        return sparse.csr_matrix(propagated, scores.shape).astype(scores.dtype, copy=False)

    def select_top_scores(
        self, scores: Any, max_terms: int, min_score: float = 0.0
    ) -> sparse.csr_matrix:
        """Select the top scores of each row in each aspect.

        Ties are resolved in favor of parents, so propagated scores stay consistent.

        Parameters
        ----------
        scores : array or sparse matrix of shape (n_proteins, n_terms)
            The scores to select from.
        max_terms : int
            The maximum number of scores per row and aspect.
        min_score : float
            Lower scores are dropped.

        Returns
        -------
        sparse matrix of shape (n_proteins, n_terms)
        """
        scores = sparse.csr_matrix(scores, copy=True)
        scores.sort_indices()
        scores.data[scores.data < min_score] = 0
        aspect_starts = np.array([indices.start for indices in self.aspects.values()])
        for row in np.flatnonzero(np.diff(scores.indptr) > max_terms):
            row_start, row_end = scores.indptr[row : row + 2]
            bounds = row_start + np.searchsorted(scores.indices[row_start:row_end], aspect_starts)
            for start, end in pairwise([*bounds, row_end]):
                if end - start > max_terms:
                    aspect_scores = scores.data[start:end]
                    aspect_scores[np.argsort(-aspect_scores, kind="stable")[max_terms:]] = 0
        scores.eliminate_zeros()
        return scores.copy()  # Copying releases the memory of the dropped scores.

    def only(self, scores: Any, aspect: str) -> sparse.csr_matrix:
        """Select one aspect, and set the scores of the other aspects to zero.

        Parameters
        ----------
        scores : array or sparse matrix of shape (n_proteins, n_terms)
            The scores to select from.
        aspect : str
            A key of `aspects`.

        Returns
        -------
        sparse matrix of shape (n_proteins, n_terms)
        """
        start, stop = self.aspects[aspect].start, self.aspects[aspect].stop
        subset = sparse.csr_matrix(scores)[:, start:stop]
        return sparse.csr_matrix((subset.data, subset.indices + start, subset.indptr), scores.shape)

    def ancestors(self, terms: np.ndarray) -> sparse.csr_matrix:
        """Get the ancestors of terms.

        Parameters
        ----------
        terms : ndarray of shape (n_queries,)
            Term indices.

        Returns
        -------
        sparse matrix of shape (n_queries, n_terms)
            Each row is 1 for the term itself and for its ancestors.
        """
        return self.propagate(sparse.identity(len(self.terms), np.float32, "csr")[terms])

    def accretion(self, labels: Any) -> np.ndarray:
        """Compute the information accretion: the bits that a term adds, given all its parents.

        As in CAFA, a pseudocount of one protein with every term makes the result finite.

        Parameters
        ----------
        labels : array or sparse matrix of shape (n_proteins, n_terms)
            Propagated binary labels.

        Returns
        -------
        ndarray of shape (n_terms,)
        """
        labels = sparse.csr_matrix(labels > 0, dtype=np.int16)
        parent_counts = self.parents.getnnz(axis=1)
        children = self.parents.T.astype(np.int16).tocsr()
        support = np.zeros(len(self.terms))  # the number of proteins with all of a term's parents
        for start in range(0, labels.shape[0], _CHUNK_ROWS):
            labeled_parents = labels[start : start + _CHUNK_ROWS] @ children
            has_all_parents = labeled_parents.data == parent_counts[labeled_parents.indices]
            support += np.bincount(labeled_parents.indices[has_all_parents], minlength=len(support))
        return np.where(parent_counts > 0, np.log2((support + 1) / (labels.getnnz(axis=0) + 1)), 0)


@njit(cache=True, nogil=True)
def _propagate_scores(
    indptr: Any, indices: Any, data: Any, parent_indptr: Any, parents: Any, fill: bool
) -> Any:
    """Return the CSR arrays (data, indices, indptr) of the propagated scores."""
    n_terms = len(parent_indptr) - 1
    direct, inherited = np.zeros(n_terms, data.dtype), np.zeros(n_terms, data.dtype)
    is_pending = np.zeros((n_terms + 7) // 8 * 8, np.uint8)
    pending_groups = is_pending.view(np.uint64)  # to test eight terms in one comparison
    row_terms, row_scores = np.empty(n_terms, np.int32), np.empty(n_terms, data.dtype)
    out_indptr = np.zeros(len(indptr), np.int64)
    out_indices, out_data = np.empty(len(data), np.int32), np.empty(len(data), data.dtype)
    for row in range(len(indptr) - 1):
        max_term = -1
        for i in range(indptr[row], indptr[row + 1]):
            if data[i] > 0:
                term = indices[i]
                direct[term], is_pending[term] = max(direct[term], data[i]), 1
                max_term = max(max_term, term)
        first = n_terms  # The row is filled from its end, since children are visited first.
        for group in range(max_term // 8, -1, -1):
            if pending_groups[group]:
                for term in range(group * 8 + 7, group * 8 - 1, -1):
                    if is_pending[term]:
                        is_fixed = fill and direct[term] > 0
                        score = direct[term] if is_fixed else max(direct[term], inherited[term])
                        direct[term], inherited[term], is_pending[term] = 0, 0, 0
                        first -= 1
                        row_terms[first], row_scores[first] = term, score
                        for i in range(parent_indptr[term], parent_indptr[term + 1]):
                            parent = parents[i]
                            inherited[parent], is_pending[parent] = max(inherited[parent], score), 1
        start, end = out_indptr[row], out_indptr[row] + n_terms - first
        if end > len(out_data):
            out_indices = np.concatenate((out_indices, np.empty(end, np.int32)))
            out_data = np.concatenate((out_data, np.empty(end, data.dtype)))
        for i in range(n_terms - first):
            out_indices[start + i] = row_terms[first + i]
            out_data[start + i] = row_scores[first + i]
        out_indptr[row + 1] = end
    return out_data[: out_indptr[-1]], out_indices[: out_indptr[-1]], out_indptr
