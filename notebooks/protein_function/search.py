"""Find each protein's most similar training proteins: by sequence, by embedding or by text.

Every search returns a sparse matrix of similarities between 0 and 1, with a row for each query, a
column for each target, and at most `MAX_HITS` entries in a row. No search reads the labels.
"""

import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import cpu_count
from numba import njit
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from kit.fingerprint import digest
from kit.io.files import atomic

MAX_HITS = 50

_RESIDUES = "ARNDCQEGHILKMFPSTWYV"
_UNKNOWN_CODE = 20  # any non-standard residue
_SEPARATOR_CODE = 21  # the boundary between two sequences
# The lower triangle of BLOSUM62 (Henikoff and Henikoff 1992), plus 4, as hexadecimal digits.
_BLOSUM62 = """8 39 24a 225a 4111d 354419 3446069 4243122a 24531442c 3111311018 32103210168
364315523129 3321342125639 2111211134414a 32231332211320b 5354344432243238 43433332233332359
11002212212135012f 222123216332371226b 41113221175253224138"""
_BITS_PER_SCORE = 0.45

# A seed is a spaced k-mer over a reduced alphabet, in which each group is one symbol.
_RESIDUE_GROUPS = ("KR", "EDQN", "C", "G", "H", "ILV", "M", "F", "Y", "W", "P", "STA")
_SEED_OFFSETS = np.array([0, 1, 2, 4, 6, 7, 9, 10])
_BUCKET_SIZE = 128
_QUERY_BATCH_SIZE = 128

# In raw BLOSUM62 scores.
_X_DROP = 16
_MIN_SEGMENT_SCORE = 40
_EXTRA_SEGMENT_PENALTY = 15
_MIN_TOTAL_SCORE = 54


def search_cached(
    cache_directory: Path, search: Callable[..., Any], *inputs: Any
) -> sparse.csr_matrix:
    """Run a search, or load its result if the same code has run on the same inputs.

    Parameters
    ----------
    cache_directory : Path
        Results are stored in its subdirectory `searches`.
    search : callable
        One of the `search_by_*` functions.
    *inputs
        The queries and the targets.

    Returns
    -------
    csr_matrix of shape (n_queries, n_targets)
        The result of `search`.
    """
    path = cache_directory / "searches" / f"{digest(search, inputs)}.npz"
    if not path.exists():
        with atomic(path) as temporary_path:
            sparse.save_npz(temporary_path, search(*inputs), compressed=False)
    return sparse.load_npz(path)


def search_by_kmers(queries: pd.Series, targets: pd.Series) -> sparse.csr_matrix:
    """Match spaced seeds, and extend each match into an ungapped alignment.

    Parameters
    ----------
    queries, targets : Series of str
        Amino acid sequences.

    Returns
    -------
    csr_matrix of shape (n_queries, n_targets)
        Bit scores, normalised by sequence length.
    """
    query_codes, query_starts = _encode_sequences(queries)
    query_seeds = _compute_seeds(query_codes)
    index, blosum = _build_seed_index(targets), _build_blosum_matrix()

    def search_batch(start: int) -> sparse.csr_matrix:
        bounds = query_starts[start : start + _QUERY_BATCH_SIZE + 1]
        scores = _extend_seeds(query_codes, query_seeds, bounds, index, blosum)
        return _select_top_hits(sparse.csr_matrix(scores) * _BITS_PER_SCORE)

    with ThreadPoolExecutor(cpu_count()) as executor:
        batches = list(executor.map(search_batch, range(0, len(queries), _QUERY_BATCH_SIZE)))
    return _normalize_bit_scores(sparse.vstack(batches, "csr"), queries, targets)


def search_by_diamond(queries: pd.Series, targets: pd.Series) -> sparse.csr_matrix:
    """Align the sequences with DIAMOND, which must be on the PATH.

    Parameters
    ----------
    queries, targets : Series of str
        Amino acid sequences.

    Returns
    -------
    csr_matrix of shape (n_queries, n_targets)
        Bit scores, normalised by sequence length.
    """
    with tempfile.TemporaryDirectory() as directory:
        for name, sequences in {"queries": queries, "targets": targets}.items():
            records = (f">{i}\n{sequence}\n" for i, sequence in enumerate(sequences))
            Path(directory, name).write_text("".join(records))
        for arguments in (
            "makedb --in targets --db db",
            "blastp --query queries --db db --out hits --outfmt 6 qseqid sseqid bitscore "
            f"--sensitive --evalue 0.01 --max-target-seqs {MAX_HITS} -b 0.5 --ignore-warnings",
        ):
            command = ["diamond", *arguments.split()]
            result = subprocess.run(command, cwd=directory, capture_output=True, errors="replace")
            if result.returncode:
                raise OSError(f"DIAMOND failed: {result.stderr[-300:]}")
        rows, columns, values = np.fromfile(Path(directory, "hits"), sep=" ").reshape(-1, 3).T
    shape = len(queries), len(targets)
    bit_scores = sparse.csr_matrix((values, (rows.astype(int), columns.astype(int))), shape)
    return _normalize_bit_scores(bit_scores, queries, targets)


def search_by_embedding(queries: np.ndarray, targets: np.ndarray) -> sparse.csr_matrix:
    """Compare embeddings after a half-whitened PCA, which limits the dominant components' weight.

    Parameters
    ----------
    queries : ndarray of shape (n_queries, n_features)
        Embeddings to search for.
    targets : ndarray of shape (n_targets, n_features)
        Embeddings to search among. The PCA is fitted on a sample of them.

    Returns
    -------
    csr_matrix of shape (n_queries, n_targets)
        Cosine similarities.
    """
    sample = targets[:: max(1, len(targets) // 10_000)]
    pca = PCA(min(128, *sample.shape), random_state=0).fit(sample)
    projection = np.float32(pca.components_.T / (pca.explained_variance_ + 1e-9) ** 0.25)
    queries, targets = (
        normalize(rows @ projection - pca.mean_ @ projection) for rows in (queries, targets)
    )
    return search_by_cosine(queries, targets)


def search_by_cosine(queries: Any, targets: Any) -> sparse.csr_matrix:
    """Compare vectors of unit norm.

    Parameters
    ----------
    queries : ndarray or sparse matrix of shape (n_queries, n_features)
        Vectors to search for.
    targets : ndarray or sparse matrix of shape (n_targets, n_features)
        Vectors to search among.

    Returns
    -------
    csr_matrix of shape (n_queries, n_targets)
        Cosine similarities.
    """
    transposed_targets = targets.T.tocsr() if sparse.issparse(targets) else targets.T
    batches = []
    for start in range(0, queries.shape[0], 256):
        cosines = queries[start : start + 256] @ transposed_targets
        if not sparse.issparse(cosines):
            cosines = _prune_cosines(cosines)
        batches.append(_select_top_hits(cosines))
    return sparse.vstack(batches, "csr")


def _prune_cosines(cosines: np.ndarray) -> sparse.csr_matrix:
    """Drop the entries that cannot be among a row's top hits, without sorting the row."""
    # The n-th largest block maximum is a lower bound on the row's n-th largest entry.
    block_starts = np.linspace(0, cosines.shape[1], 4 * MAX_HITS, endpoint=False).astype(int)
    block_maxima = np.sort(np.maximum.reduceat(cosines, np.unique(block_starts), axis=1), axis=1)
    lower_bounds = block_maxima[:, [-min(MAX_HITS, block_maxima.shape[1])]].clip(1e-6)
    coordinates = np.nonzero(cosines >= lower_bounds)
    return sparse.csr_matrix((cosines[coordinates], coordinates), cosines.shape)


def _select_top_hits(scores: sparse.csr_matrix) -> sparse.csr_matrix:
    """Retain the `MAX_HITS` largest entries of each row. Modifies `scores`."""
    scores.sort_indices()
    for row in np.flatnonzero(np.diff(scores.indptr) > MAX_HITS):
        row_scores = scores.data[scores.indptr[row] : scores.indptr[row + 1]]
        row_scores[np.argsort(-row_scores, kind="stable")[MAX_HITS:]] = 0
    scores.eliminate_zeros()
    return scores.astype(np.float32)


def _normalize_bit_scores(
    bit_scores: sparse.csr_matrix, queries: pd.Series, targets: pd.Series
) -> sparse.csr_matrix:
    """Divide by the longer sequence's approximate self-alignment score, 2.2 bits per residue."""
    hits = bit_scores.tocoo()
    query_lengths = queries.str.len().to_numpy()[hits.row]
    target_lengths = targets.str.len().to_numpy()[hits.col]
    similarities = hits.data / (2.2 * np.maximum(query_lengths, target_lengths))
    coordinates = hits.row, hits.col
    return sparse.csr_matrix((similarities.clip(0, 1), coordinates), hits.shape, np.float32)


class _SeedIndex(NamedTuple):
    """The target sequences, and their seeds in sorted order."""

    codes: np.ndarray  # the concatenated, encoded targets
    target_indices: np.ndarray  # the target of each position in `codes`
    target_count: int
    seeds: np.ndarray  # sorted
    positions: np.ndarray  # the position in `codes` of each of `seeds`
    bucket_offsets: np.ndarray  # where each range of `_BUCKET_SIZE` values starts in `seeds`
    max_seed_hits: int  # A more frequent seed is a low-complexity repeat, and is skipped.


def _build_seed_index(targets: pd.Series) -> _SeedIndex:
    codes, starts = _encode_sequences(targets)
    seeds = _compute_seeds(codes)
    positions = np.argsort(seeds).astype(np.int32)
    seeds = seeds[positions]
    seed_limit = len(_RESIDUE_GROUPS) ** len(_SEED_OFFSETS)
    bucket_bounds = np.arange(0, seed_limit + 2 * _BUCKET_SIZE, _BUCKET_SIZE, dtype=np.int32)
    return _SeedIndex(
        codes=codes,
        target_indices=np.repeat(np.arange(len(targets), dtype=np.int32), np.diff(starts)),
        target_count=len(targets),
        seeds=seeds,
        positions=positions,
        bucket_offsets=np.searchsorted(seeds, bucket_bounds),
        max_seed_hits=200 + len(codes) // 100_000,
    )


def _encode_sequences(sequences: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return the residue codes, with separators around each sequence, and the start offsets."""
    code_table = np.full(256, _UNKNOWN_CODE, np.uint8)
    code_table[list(_RESIDUES.encode())] = range(len(_RESIDUES))
    code_table[ord("|")] = _SEPARATOR_CODE
    characters = np.frombuffer(f"|{'|'.join(sequences)}|".encode(), np.uint8)
    starts = np.append(0, np.cumsum(sequences.str.len().to_numpy() + 1))
    starts[-1] += 1
    return code_table[characters], starts


def _build_blosum_matrix() -> np.ndarray:
    scores = np.full((_SEPARATOR_CODE + 1, _SEPARATOR_CODE + 1), -1)
    for i, row in enumerate(_BLOSUM62.split()):
        scores[i, : i + 1] = scores[: i + 1, i] = [int(digit, 16) - 4 for digit in row]
    scores[_SEPARATOR_CODE] = scores[:, _SEPARATOR_CODE] = -1000  # This ends every extension.
    return scores


def _compute_seeds(codes: np.ndarray) -> np.ndarray:
    """Return the seed at each position, or -1 where it spans a separator or an unknown residue."""
    symbols = np.empty(len(_RESIDUES), np.int64)
    for symbol, group in enumerate(_RESIDUE_GROUPS):
        symbols[[_RESIDUES.index(residue) for residue in group]] = symbol
    return _encode_seeds(codes, symbols, _SEED_OFFSETS, len(_RESIDUE_GROUPS))


@njit
def _encode_seeds(codes: Any, symbols: Any, offsets: Any, alphabet_size: int) -> Any:
    seeds = np.full(len(codes), -1, np.int32)
    for start in range(len(codes) - offsets[-1]):
        if codes[start : start + offsets[-1] + 1].max() < _UNKNOWN_CODE:
            seed = 0
            for offset in offsets:
                seed = seed * alphabet_size + symbols[codes[start + offset]]
            seeds[start] = seed
    return seeds


@njit(nogil=True)
def _extend_seeds(query_codes: Any, query_seeds: Any, bounds: Any, index: Any, blosum: Any) -> Any:
    """Sum each query-target pair's segment scores. Segments do not overlap in the query."""
    target_codes, target_indices, target_count, seeds, positions, bucket_offsets, max_hits = index
    totals = np.zeros((len(bounds) - 1, target_count), np.float32)
    for query in range(len(bounds) - 1):
        segment_ends = np.zeros(target_count, np.int64)  # in the query, for each target
        for i in range(bounds[query], bounds[query + 1]):
            seed = query_seeds[i]
            if seed < 0:
                continue
            bucket = seed // _BUCKET_SIZE
            low, high = bucket_offsets[bucket], bucket_offsets[bucket + 1]
            start = stop = low + np.searchsorted(seeds[low:high], seed)
            while stop < len(seeds) and seeds[stop] == seed and stop - start <= max_hits:
                stop += 1
            if stop - start > max_hits:
                continue
            for j in positions[start:stop]:
                target = target_indices[j]
                if i < segment_ends[target]:
                    continue
                # Extend rightwards and then leftwards, until the score drops by `_X_DROP`.
                score = best_score = step = length = 0
                while score > best_score - _X_DROP:
                    score += blosum[query_codes[i + step], target_codes[j + step]]
                    step += 1
                    if score > best_score:
                        best_score, length = score, step
                score, step = best_score, 1
                while score > best_score - _X_DROP and i - step >= segment_ends[target]:
                    score += blosum[query_codes[i - step], target_codes[j - step]]
                    best_score = max(best_score, score)
                    step += 1
                if best_score >= _MIN_SEGMENT_SCORE:
                    if segment_ends[target] > 0:
                        best_score -= _EXTRA_SEGMENT_PENALTY
                    totals[query, target] += best_score
                    segment_ends[target] = i + length
    return np.where(totals >= _MIN_TOTAL_SCORE, totals, np.float32(0))
