"""Submissions with a line for each id and term, in the format of CAFA."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from kit.io.ontology import Ontology
from kit.io.pairs import (
    COLUMN_NAMES,
    MIN_SCORE,
    Pairs,
    read_pairs,
    round_to_significant_digits,
    write_pairs,
)
from kit.metrics.cafa import MAX_TERMS, curves, summary
from kit.submission.base import SubmissionFormat
from kit.submission.validation import validate_layout

_MAX_ROWS_PER_ID = 1500


class TermFormat(SubmissionFormat):
    """A line for each test id and ontology term, with a score."""

    def describe(self) -> str:
        """Describe the fields of a line."""
        return "an id, a term and a score on each line"

    def write(self, prediction: Any, parameters: Any, path: Path) -> None:
        """Propagate the scores to ancestor terms, and write those that the metric evaluates."""
        if not np.all((prediction.data >= 0) & (prediction.data <= 1 + 1e-5)):
            raise ValueError("The run has scores that are NaN, or outside the range 0 to 1.")
        ontology = self.data.ontology
        max_terms = min(MAX_TERMS, _MAX_ROWS_PER_ID // len(ontology.aspects))
        scores = ontology.select_top_scores(ontology.propagate(prediction), max_terms, MIN_SCORE)
        if not scores.nnz:
            raise ValueError(f"The run has no score >= {MIN_SCORE}, so nothing is written.")
        write_pairs(path, self.data.require_test_ids(), ontology.terms, scores)

    def validate(self, path: Path) -> int:
        """Return the number of rows of a valid file, or raise ValueError."""
        pairs, ontology = read_pairs(path, scored=True, exact=True), self.data.ontology
        validate_layout(pairs.layout, path, "\t", COLUMN_NAMES)
        if len(pairs.layout.header) > len(COLUMN_NAMES):
            raise ValueError(f"{path} has {len(pairs.layout.header)} fields per line, expected 3.")
        is_valid_id = pairs.ids.isin(self.data.require_test_ids())
        pairs.refuse(~is_valid_id[pairs.id], "has an id that is not in the test set")
        is_valid_term = pairs.terms.isin([*ontology.terms, *ontology.aliases, *ontology.obsolete])
        pairs.refuse(~is_valid_term[pairs.term], "has a term that is not in the ontology")
        pairs.refuse(pairs.score == 0, "has the score 0. Omit such lines")
        scores = pd.unique(pairs.score)
        digits, powers = round_to_significant_digits(scores)
        unrounded = scores[~np.isclose(digits / 10.0**powers, scores, rtol=1e-12, atol=0)]
        pairs.refuse(np.isin(pairs.score, unrounded[:1]), "has over three significant figures")
        is_over_limit = np.bincount(pairs.id) > _MAX_ROWS_PER_ID
        pairs.refuse(is_over_limit[pairs.id], f"has an id with over {_MAX_ROWS_PER_ID:,} terms")
        keys = pairs.id.astype(np.int64) * len(pairs.terms) + pairs.term
        sorted_keys = np.sort(keys)
        if len(repeated_keys := sorted_keys[1:][sorted_keys[1:] == sorted_keys[:-1]]):
            mask = keys == repeated_keys[0]
            pairs.refuse(mask & (np.cumsum(mask) > 1), "repeats an id and a term")
        return len(keys)

    def read(self, path: Path) -> sparse.csr_matrix:
        """Read the scores of the test ids, and propagate them to ancestor terms."""
        pairs = read_pairs(path, scored=True)
        scores = _build_matrix(pairs, self.data.require_test_ids(), self.data.ontology)
        return self.data.ontology.propagate(scores.astype(np.float32))

    def score(self, path: Path, truth_path: Path) -> dict[str, Any]:
        """Return the mean weighted Fmax, and each aspect's metrics. No table is read."""
        truth, scores = read_for_scoring(self.data.ontology, path, truth_path)
        table = summary(curves(self.data.ontology, truth, scores))
        result = {"score": float(table["fmax"].mean()), "metric": "fmax", "rows": truth.shape[0]}
        return result | {"aspects": table.to_dict("index")}


def read_for_scoring(ontology: Ontology, path: Path, truth_path: Path) -> tuple[Any, Any]:
    """Read a submission and its ground truth as the leaderboard does.

    Unknown ids and terms are ignored. Only the first `MAX_TERMS` terms of an id and aspect count.

    Parameters
    ----------
    ontology : Ontology
    path, truth_path : Path

    Returns
    -------
    truth, scores : sparse matrix of shape (n_ids, n_terms)
        One row for each id in `truth_path`.
    """
    truth = read_pairs(truth_path)
    scores = _build_matrix(read_pairs(path, scored=True), truth.ids, ontology, MAX_TERMS)
    return _build_matrix(truth, truth.ids, ontology), scores


def _build_matrix(
    pairs: Pairs, ids: pd.Index, ontology: Ontology, max_terms: int | None = None
) -> sparse.csr_matrix:
    """Convert pairs to a matrix, in which a repeated pair has its maximum score."""
    shape = len(ids), len(ontology.terms)
    matrix = pairs.matrix(ids.get_indexer(pairs.ids), ontology.numbers(pairs.terms), shape)
    if not matrix.nnz:
        raise ValueError(
            f"{pairs.path} has no line with a term of the ontology and an id such as {ids[0]}."
        )
    for row in np.flatnonzero(np.diff(matrix.indptr) > max_terms) if max_terms else ():
        span = slice(*matrix.indptr[row : row + 2])
        terms, scores = matrix.indices[span], matrix.data[span]
        ordered_terms = pd.unique(terms[scores > 0])
        for aspect in ontology.aspects.values():
            in_aspect = (ordered_terms >= aspect.start) & (ordered_terms < aspect.stop)
            scores[np.isin(terms, ordered_terms[in_aspect][max_terms:])] = 0
    matrix.sort_indices()
    is_first = np.append(True, matrix.indices[1:] != matrix.indices[:-1])
    is_first[matrix.indptr[:-1][np.diff(matrix.indptr) > 0]] = True
    maxima = np.maximum.reduceat(matrix.data, np.flatnonzero(is_first))
    matrix.data[:] = 0
    matrix.data[is_first] = maxima
    matrix.eliminate_zeros()
    return matrix
