"""Features from free text."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.decomposition import TruncatedSVD

from kit.features.columns import Columns, ColumnStep, NewColumns, require_columns
from kit.features.tfidf import TermVectorizer

_MAX_NGRAM_CHARACTERS = 10_000_000  # A larger corpus has enough examples of each word.
_CHARACTER_CLASSES = {"capitals": "[A-Z]", "digits": "[0-9]", "marks": "[!-/:-@]"}


class Tfidf(ColumnStep):
    """Convert the text columns to one sparse TF-IDF matrix, for linear models.

    The terms are words and word bigrams. A column with under ten million characters also gets
    character n-grams, which match misspellings and inflections.

    Parameters
    ----------
    columns : str or list of str, optional
        By default, the free-text columns. If there are none, the matrix has no columns.
    max_features : int
        Maximum number of word terms, and of character n-grams, for each column.
    """

    kinds = ("text",)

    def __init__(self, columns: Columns = None, max_features: int = 50_000) -> None:
        self.columns = columns
        self.max_features = max_features

    def fit(self, X: pd.DataFrame, y: object = None) -> Self:
        """Fit the vocabularies on `X`, of shape (n_rows, n_features); `y` is ignored."""
        self.fit_transform(X)
        return self

    def fit_transform(self, X: pd.DataFrame, y: object = None) -> sparse.csr_matrix:
        """Fit and transform in one pass, to shape (n_rows, n_terms); `y` is ignored."""
        X = self._select_columns(X)
        self.vectorizers_, blocks = [], []
        for name in self.columns_:
            documents = _as_documents(X[name])
            is_small = documents.str.len().sum() < _MAX_NGRAM_CHARACTERS
            for analyzer in ["bigram", "char"] if is_small else ["bigram"]:
                vectorizer = TermVectorizer(self.max_features, analyzer)
                self.vectorizers_.append((name, vectorizer))
                blocks.append(vectorizer.fit_transform(documents))
        return _hstack_sparse(blocks, len(X))

    def transform(self, X: pd.DataFrame) -> sparse.csr_matrix:
        """Return the TF-IDF matrix of `X`, of shape (n_rows, n_terms)."""
        X = require_columns(self._validate_input(X), self.columns_)
        blocks = [step.transform(_as_documents(X[name])) for name, step in self.vectorizers_]
        return _hstack_sparse(blocks, len(X))

    def _get_output_names(self, input_names: list[Any]) -> list[str]:
        return [
            f"{name}_{'char' if vectorizer.analyzer == 'char' else 'word'}_{term}"
            for name, vectorizer in self.vectorizers_
            for term in vectorizer.terms_.to_pylist()
        ]


@dataclass
class _TextModel:
    vectorizer: TermVectorizer
    word_indices: dict[str, int]
    svd: TruncatedSVD | None


class TextSummary(ColumnStep):
    """Replace free text by dense features for trees: lengths, frequent words and SVD components.

    Parameters
    ----------
    columns : str or list of str, optional
        By default, the free-text columns.
    n_words : int
        Maximum number of indicator columns, for the most frequent words in at least 2% of the rows.
    n_topics : int
        Maximum number of SVD components of the TF-IDF matrix. There is at most one per 200 rows.
    random_state : int
        Seed of the SVD.
    """

    kinds = ("text",)
    replaces = True

    def __init__(
        self, columns: Columns = None, n_words: int = 20, n_topics: int = 32, random_state: int = 0
    ) -> None:
        self.columns = columns
        self.n_words = n_words
        self.n_topics = n_topics
        self.random_state = random_state

    def _learn(self, column: pd.Series) -> _TextModel | None:
        vectorizer = TermVectorizer(30_000)
        matrix = vectorizer.fit_transform(_as_documents(column))
        if not matrix.shape[1]:  # No word occurs in two rows.
            return None
        frequencies, words = matrix.getnnz(axis=0) / len(column), vectorizer.terms_.to_pylist()
        most_frequent = np.argsort(-frequencies, kind="stable")[: self.n_words]
        word_indices = {words[i]: i for i in most_frequent if frequencies[i] >= 0.02}
        rank = min(self.n_topics, len(column) // 200, matrix.shape[1] - 1)
        svd = TruncatedSVD(rank, random_state=self.random_state).fit(matrix) if rank > 0 else None
        return _TextModel(vectorizer, word_indices, svd)

    def _derive(self, column: pd.Series, learned: _TextModel | None) -> NewColumns:
        documents = _as_documents(column)
        length = documents.str.len().where(column.notna()).astype(float)
        features = {"length": length, "words": documents.str.count(r"\S+")}
        for name, pattern in _CHARACTER_CLASSES.items():
            features[name] = documents.str.count(pattern) / length.clip(lower=1)
        if learned:
            matrix = learned.vectorizer.transform(documents)
            has_word = matrix[:, list(learned.word_indices.values())].toarray() > 0
            for i, word in enumerate(learned.word_indices):
                features[f"has_{word}"] = has_word[:, i]
            if learned.svd:
                for i, component in enumerate(learned.svd.transform(matrix).T):
                    features[f"topic{i}"] = component
        return {f"{column.name}_{name}": values for name, values in features.items()}


def _as_documents(column: pd.Series) -> pd.Series:
    return column.astype(str).where(column.notna(), "")


def _hstack_sparse(blocks: list[Any], row_count: int) -> sparse.csr_matrix:
    empty = sparse.csr_matrix((row_count, 0), dtype=np.float32)
    return sparse.hstack([empty, *blocks], format="csr")
