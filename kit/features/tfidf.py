"""TF-IDF of words, word bigrams or character n-grams, tokenized with Arrow.

scikit-learn's `TfidfVectorizer` gives the same weights, but takes seconds longer on a text
competition, and its unstable sort selects other terms among those tied at `max_features`.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer


@dataclass
class TermVectorizer:
    """Sublinear TF-IDF of the most frequent terms that occur in at least two documents.

    Parameters
    ----------
    max_features : int
        Maximum number of terms. Ties in frequency are broken alphabetically.
    analyzer : {"word", "bigram", "char"}
        The terms: words; words and word bigrams; or character 2- to 4-grams within words, which
        scikit-learn calls "char_wb".

    Attributes
    ----------
    terms_ : pyarrow.Array of shape (n_terms,)
        The vocabulary, sorted.
    """

    max_features: int
    analyzer: str = "word"

    def fit_transform(self, documents: pd.Series) -> sparse.csr_matrix:
        """Fit the vocabulary, and return the weights, of shape (n_documents, n_terms)."""
        terms, counts = self._count_terms(documents)
        totals = np.bincount(counts.indices, counts.data, len(terms))
        selected = np.flatnonzero(np.bincount(counts.indices, minlength=len(terms)) > 1)
        selected = selected[pc.sort_indices(terms.take(selected)).to_numpy()]
        most_frequent = np.argsort(-totals[selected], kind="stable")[: self.max_features]
        selected = selected[np.sort(most_frequent)]
        self.terms_, counts = terms.take(selected), counts[:, selected]
        self._tfidf = TfidfTransformer(sublinear_tf=True).fit(counts) if len(selected) else None
        return self._apply_weights(counts)

    def transform(self, documents: pd.Series) -> sparse.csr_matrix:
        """Return the weights of the fitted vocabulary, of shape (n_documents, n_terms)."""
        terms, counts = self._count_terms(documents)
        counts.resize(len(documents), len(terms) + 1)  # an empty column for the absent terms
        indices = pc.index_in(self.terms_, terms).fill_null(len(terms)).to_numpy()
        return self._apply_weights(counts[:, indices])

    def _apply_weights(self, counts: sparse.csr_matrix) -> sparse.csr_matrix:
        counts.sort_indices()
        return self._tfidf.transform(counts, copy=False) if self._tfidf else counts

    def _count_terms(self, documents: pd.Series) -> tuple[pa.Array, sparse.csr_matrix]:
        """Return every term that occurs, and the document-term count matrix."""
        words, rows, tokens = _tokenize_documents(documents, self.analyzer == "char")
        counts = _build_count_matrix(rows, tokens, (len(documents), len(words)))
        if self.analyzer == "char" and len(tokens):  # Each distinct word is analyzed only once.
            ngrams = CountVectorizer(analyzer="char_wb", ngram_range=(2, 4), dtype=np.float32)
            counts = counts @ ngrams.fit_transform(words.to_pylist())
            return pa.array(ngrams.get_feature_names_out(), words.type), counts
        if self.analyzer != "bigram":
            return words, counts
        is_adjacent = rows[1:] == rows[:-1]
        codes, keys = pd.factorize((tokens[:-1] * np.int64(len(words)) + tokens[1:])[is_adjacent])
        first, second = (words.take(indices) for indices in np.divmod(keys, len(words)))
        bigrams = pc.binary_join_element_wise(first, second, pa.scalar(" ", words.type))
        shape = len(documents), len(keys)
        blocks = [counts, _build_count_matrix(rows[1:][is_adjacent], codes, shape)]
        return pa.concat_arrays([words, bigrams]), sparse.hstack(blocks, format="csr")


def _tokenize_documents(
    documents: pd.Series, include_punctuation: bool
) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Return the distinct words, and each token's document index and word index."""
    lists = pc.utf8_split_whitespace(pc.utf8_lower(pa.array(documents.tolist(), pa.large_string())))
    encoded, rows = lists.flatten().dictionary_encode(), pc.list_parent_indices(lists)
    if not include_punctuation:  # The pattern is slow, so it runs only on the distinct strings.
        words = pc.split_pattern_regex(encoded.dictionary, r"[^\pL\pN\pM_]+")
        distinct = words.flatten().dictionary_encode()
        lists = pa.ListArray.from_arrays(words.offsets, distinct.indices).take(encoded.indices)
        rows = rows.take(pc.list_parent_indices(lists))
        encoded = pa.DictionaryArray.from_arrays(lists.flatten(), distinct.dictionary)
    tokens = encoded.indices.to_numpy()
    is_nonempty = tokens != pc.index(encoded.dictionary, "").as_py()
    return encoded.dictionary, rows.to_numpy()[is_nonempty], tokens[is_nonempty]


def _build_count_matrix(rows: np.ndarray, columns: np.ndarray, shape: tuple) -> sparse.csr_matrix:
    return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), shape)
