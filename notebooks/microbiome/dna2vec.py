"""K-mer embeddings, read from a published DNA2Vec file or trained on the reads."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from kit.io.inputs import chunks
from kit.io.reads import quality_offset, read_batches

_WINDOW_SIZE = 5
_NEGATIVE_SAMPLE_COUNT = 5
_MAX_FILES = 200
_MIN_QUALITY = 20


def read_vectors(path: Path, k: int) -> np.ndarray:
    """Read the vectors of the k-mers from a file in word2vec's text format.

    Parameters
    ----------
    path : Path
        The file. Tokens of other lengths are ignored.
    k : int
        Length of the k-mers.

    Returns
    -------
    ndarray of shape (4 ** k, vector_size)
        One row for each k-mer, in ACGT order. The row of an absent k-mer is zero.
    """
    try:
        with path.open(encoding="utf-8-sig") as file:
            declared_shape = tuple(map(int, file.readline().split()))
            table = pd.read_csv(file, sep=r"\s+", header=None, index_col=0, na_filter=False)
        if table.shape != declared_shape:
            raise ValueError(f"line 1 declares shape {declared_shape}, got {table.shape}")
        values = table.to_numpy(np.float32)
    except ValueError as error:
        raise ValueError(
            f"{path} is truncated or is not in word2vec's text format: {error}"
        ) from None
    vectors = _reindex_vectors(table.index.astype(str), values, k)
    if not vectors.any():
        raise ValueError(f"{path} contains no {k}-mers.")
    return vectors


def train_vectors(
    paths: Sequence[Path], k: int, max_segments: int = 6000, vector_size: int = 100
) -> np.ndarray:
    """Train vectors by an SVD of the k-mers' pointwise mutual information (PMI).

    Skip-gram with negative sampling factorises a shifted PMI matrix implicitly. This function
    factorises a smoothed, sparse version of that matrix directly, and is deterministic.

    Parameters
    ----------
    paths : sequence of Path
        FASTQ or FASTA files, of which at most 200, evenly spaced, are read.
    k : int
        Length of the k-mers.
    max_segments : int
        Approximate number of high-quality segments to train on, from the start of the files.
    vector_size : int
        Number of dimensions.

    Returns
    -------
    ndarray of shape (4 ** k, vector_size)
        One row for each k-mer, in ACGT order. The row of an unseen k-mer is zero.
    """
    paths = paths[:: math.ceil(len(paths) / _MAX_FILES)]
    segments_per_file = math.ceil(max_segments / len(paths))
    sentences = [
        [segment[i : i + k] for i in range(len(segment) - k + 1)]
        for path in paths
        for segment in islice(_iter_segments(path), segments_per_file)
    ]
    if not any(sentences):
        return np.zeros((4**k, vector_size), np.float32)
    kmers, pmi = _compute_pmi(sentences)
    rank = min(vector_size, len(kmers))
    left_vectors, singular_values, _ = randomized_svd(pmi, rank, n_iter=2, random_state=0)
    padding = [(0, 0), (0, vector_size - len(singular_values))]
    return _reindex_vectors(kmers, np.pad(left_vectors * np.sqrt(singular_values), padding), k)


def compute_mean_embedding(counts: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Average the vectors of all k-mer occurrences in each sample.

    Parameters
    ----------
    counts : ndarray of shape (n_samples, 4 ** k)
        K-mer counts, which may be memory-mapped.
    vectors : ndarray of shape (4 ** k, vector_size)
        The vector of each k-mer.

    Returns
    -------
    ndarray of shape (n_samples, vector_size)
        The mean vectors. The row of a sample without k-mers is zero.
    """
    sums = np.vstack([counts[rows].astype(np.float32) @ vectors for rows in chunks(counts)])
    return sums / np.maximum(counts.sum(axis=1), 1)[:, None]


def _compute_pmi(sentences: list[list[str]]) -> tuple[pd.Index, sparse.csr_matrix]:
    """Return the distinct k-mers and their smoothed, shifted PMI within the context window."""
    codes, kmers = pd.factorize(pd.Series([kmer for sentence in sentences for kmer in sentence]))
    sentence_indices = np.repeat(np.arange(len(sentences)), list(map(len, sentences)))
    pairs = sparse.csr_matrix((len(kmers), len(kmers)), dtype=np.float32)
    for offset in range(1, _WINDOW_SIZE + 1):
        starts = np.flatnonzero(sentence_indices[:-offset] == sentence_indices[offset:])
        coordinates = codes[starts], codes[starts + offset]
        pairs += sparse.csr_matrix((np.ones(len(starts), np.float32), coordinates), pairs.shape)
    pairs = (pairs + pairs.T).tocoo()
    totals = np.bincount(pairs.row, pairs.data)
    ratios = pairs.data * totals.sum() / totals[pairs.row] / totals[pairs.col]
    # log1p maps an unseen pair to 0, so the matrix stays sparse.
    pairs.data = np.log1p(ratios / _NEGATIVE_SAMPLE_COUNT, dtype=np.float32)
    return kmers, pairs.tocsr()


def _iter_segments(path: Path) -> Iterator[str]:
    """Yield the runs of 30 to 300 consecutive bases that pass the quality filter."""
    for batch in read_batches(path):
        base_count = batch.bounds[-1]
        threshold = quality_offset(batch.lowest, batch.highest) + _MIN_QUALITY
        is_valid = batch.qualities[:base_count] >= threshold
        bases = np.where(is_valid, batch.bases[:base_count], np.uint8(ord("N")))
        text = bases.tobytes().decode().upper().replace("U", "T")
        yield from (match[0] for match in re.finditer("[ACGT]{30,300}", text))


def _reindex_vectors(tokens: Iterable[str], vectors: np.ndarray, k: int) -> np.ndarray:
    """Return one row for each k-mer in ACGT order, with zeros for those not in `tokens`."""
    token_indices = {token.upper(): index for index, token in enumerate(tokens)}
    padded = np.vstack([vectors, np.zeros(vectors.shape[1])], dtype=np.float32)
    return padded[[token_indices.get("".join(kmer), -1) for kmer in product("ACGT", repeat=k)]]
