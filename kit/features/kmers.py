"""Count the k-mers of sequencing reads.

The kernels count two adjacent windows with one increment of a one-byte counter, which keeps the
table in the CPU cache. For `size = 4 ** k`, the counters are laid out as follows:

- `4 * size` counters, one per (k + 1)-mer, for pairs in which both windows are valid;
- `size` counters, one per k-mer, for pairs in which only one window is valid;
- `_DISCARD_COUNTERS` counters, which are never read, for pairs in which neither is valid.
"""

import os
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit

from kit.io.reads import compile_kernel, quality_offset, read_batches

MAX_K = 12
_BLOCK_WINDOWS = 8192  # few enough for their counter indices to fit in the L1 cache
_DISCARD_COUNTERS = 256
_MAX_PENDING_BATCHES = 3
_INVALID = 4  # the code of a base that is not A, C, G or T, or has a low quality
u8, u16, u32 = np.uint8, np.uint16, np.uint32


@dataclass(frozen=True)
class KmerOptions:
    """Validated counting options.

    Parameters
    ----------
    k, min_quality, min_length, canonical
        See `count_kmers`.
    """

    k: int = 8
    min_quality: int = 20
    min_length: int = 50
    canonical: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.k, int | np.integer) and 1 <= self.k <= MAX_K):
            raise ValueError(f"k must be an integer from 1 to {MAX_K}, got {self.k}.")
        if not 0 <= self.min_quality <= 93:
            raise ValueError(f"min_quality must be between 0 and 93, got {self.min_quality}.")
        if not self.min_length >= 0:
            raise ValueError(f"min_length must be >= 0, got {self.min_length}.")


@dataclass
class KmerCounts:
    """The result of counting one file.

    Parameters
    ----------
    counts : ndarray of shape (4 ** k,)
        The k-mer counts.
    totals : ndarray of shape (4,)
        The numbers of reads, retained reads, bases and retained bases.
    """

    counts: np.ndarray
    totals: np.ndarray


def count_kmers(
    path: str | Path | Sequence[str | Path],
    k: int = 8,
    min_quality: int = 20,
    min_length: int = 50,
    *,
    canonical: bool = False,
) -> np.ndarray:
    """Count the k-mers in a FASTQ or FASTA file, uncompressed or gzip.

    A window is counted only if all its bases are valid: A, C, G or T (in any case, with U as T)
    of at least `min_quality`. Invalid bases are not removed, which would create false k-mers.

    Parameters
    ----------
    path : str, Path or a sequence of them
        The counts of several files, such as paired-end reads, are summed.
    k : int
        The k-mer length, from 1 to 12.
    min_quality : int
        The minimum Phred score; 0 disables the filter. The offset, 33 or 64, is detected.
    min_length : int
        A read with fewer valid bases is dropped.
    canonical : bool
        Whether to count each k-mer and its reverse complement under whichever sorts first.

    Returns
    -------
    ndarray of int64, of shape (4 ** k,)
        The counts in lexicographic order: AA...A, AA...C, and so on.
    """
    options = KmerOptions(k, min_quality, min_length, canonical)
    paths = [path] if isinstance(path, str | Path) else path
    if not paths:
        raise ValueError(f"path must name at least one file, got {path!r}.")
    results = (count_file_kmers(Path(file), options, count_cores()) for file in paths)
    return reduce(np.add, (result.counts for result in results))


def count_cores() -> int:
    """Count the CPU cores that this process may use.

    Returns
    -------
    int
    """
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def count_file_kmers(
    path: Path, options: KmerOptions, thread_count: int = 1, offset: int | None = None
) -> KmerCounts:
    """Count the k-mers of one file.

    Parameters
    ----------
    path : Path
        A FASTQ or FASTA file.
    options : KmerOptions
        The k-mer length and the filters.
    thread_count : int
        With 2 or more, one thread parses while another counts.
    offset : int, optional
        The quality offset to try first. By default, it is detected from the first batch.

    Returns
    -------
    KmerCounts
    """
    k, size, lowest, highest = options.k, 4**options.k, 126, 0
    counters = np.zeros(5 * size + _DISCARD_COUNTERS, u8)
    counts, totals = np.zeros(size, np.int64), np.zeros(4, np.int64)
    pending: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(1) as pool:
        for batch in read_batches(path, 1 if thread_count < 2 else _MAX_PENDING_BATCHES + 1):
            lowest, highest = min(lowest, batch.lowest), max(highest, batch.highest)
            offset = offset or quality_offset(lowest, highest)
            threshold = min(offset + options.min_quality, 126) if options.min_quality else 0
            inputs = batch.bases, batch.qualities, batch.bounds, threshold, options.min_length, k
            if thread_count < 2:
                _count_batch(*inputs, counters, counts, totals)
                continue
            pending.append(pool.submit(_count_batch, *inputs, counters, counts, totals))
            if len(pending) > _MAX_PENDING_BATCHES:
                pending.popleft().result()
        for future in pending:
            future.result()
    file_offset = quality_offset(lowest, highest)
    if options.min_quality and offset not in (None, file_offset):
        return count_file_kmers(path, options, thread_count, file_offset)
    _flush_byte_counters(counters, counts)
    return KmerCounts(
        _merge_reverse_complements(counts, k) if options.canonical else counts, totals
    )


def _merge_reverse_complements(counts: np.ndarray, k: int) -> np.ndarray:
    """Move each count to the lower index of its k-mer and the reverse complement."""
    forward = np.arange(4**k, dtype=np.int32)
    reverse = forward[::-1].reshape((4,) * k).T.ravel()  # complement the bases, then reverse them
    return np.where(forward < reverse, counts + counts[reverse], counts * (forward == reverse))


@compile_kernel
def _count_batch(
    bases: np.ndarray,
    qualities: np.ndarray,
    bounds: np.ndarray,
    threshold: int,
    min_length: int,
    k: int,
    counters: np.ndarray,
    counts: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Add a batch to `counters`, which carry into `counts` when they overflow."""
    codes, size = bases[: bounds[-1] + 32], len(counts)
    _encode_bases(codes, qualities, u8(threshold))
    _mask_short_reads(codes, bounds, min_length, totals)
    scratch, indices = np.empty((3, _BLOCK_WINDOWS + 32), u8), np.empty(_BLOCK_WINDOWS // 2, u32)
    for start in range(0, bounds[-1], _BLOCK_WINDOWS):
        n_pairs = (min(_BLOCK_WINDOWS, bounds[-1] - start) + 1) // 2
        _index_window_pairs(codes[start : start + 2 * n_pairs + 16], k, scratch, indices[:n_pairs])
        for i in range(n_pairs):  # the only loop over bases that is not vectorized
            index = indices[i]
            value = u8(counters[index] + u8(1))
            counters[index] = value
            if value == 0 and index < 5 * size:
                counts[index & (size - 1)] += 256
                if index < 4 * size:
                    counts[index >> 2] += 256


@compile_kernel
def _flush_byte_counters(counters: np.ndarray, counts: np.ndarray) -> None:
    """Add the counters to `counts`: each k-mer is the suffix of five and the prefix of four."""
    suffixes = counters[: 5 * len(counts)].reshape(5, -1)
    prefixes = counters[: 4 * len(counts)].view(u32)
    for i in range(len(counts)):
        half_sums = (prefixes[i] & 0xFF00FF) + (prefixes[i] >> 8 & 0xFF00FF)
        total = suffixes[0, i] + suffixes[1, i] + suffixes[2, i] + suffixes[3, i] + suffixes[4, i]
        counts[i] += np.int64(total) + np.int64((half_sums >> 16) + (half_sums & 0xFFFF))


@compile_kernel
def _encode_bases(bases: np.ndarray, qualities: np.ndarray, threshold: Any) -> None:
    """Encode A, C, G and T in place as 0 to 3, and every invalid base as `_INVALID`."""
    for i in range(len(bases)):
        base = u8(bases[i] | 32)
        is_acgtu = (base == 97) | (base == 99) | (base == 103) | (u8(base | 1) == 117)
        code = u8((base >> 1) ^ (base >> 2)) & u8(3)  # maps ASCII a, c, g, t, u to 0, 1, 2, 3, 3
        bases[i] = code if is_acgtu & (qualities[i] >= threshold) else _INVALID


@compile_kernel
def _mask_short_reads(
    codes: np.ndarray, bounds: np.ndarray, min_length: int, totals: np.ndarray
) -> None:
    """Invalidate the reads with fewer than `min_length` valid bases, and update `totals`."""
    packed, n_reads = codes[: len(codes) // 8 * 8].view(np.uint64), len(bounds) - 1
    cursor = invalid_to_cursor = invalid_to_start = retained_reads = retained_bases = 0
    for read in range(n_reads):
        start, end = bounds[read], bounds[read + 1]
        while cursor < end >> 3:
            invalid_to_cursor += _count_invalid_bytes(packed[cursor])
            cursor += 1
        tail = packed[cursor] & np.uint64((1 << 8 * (end & 7)) - 1)
        invalid_to_end = invalid_to_cursor + _count_invalid_bytes(tail)
        valid_count = end - start - (invalid_to_end - invalid_to_start)
        invalid_to_start = invalid_to_end
        if valid_count >= min_length:
            retained_reads, retained_bases = retained_reads + 1, retained_bases + valid_count
        else:
            for i in range(np.uint64(start), np.uint64(end)):
                codes[i] |= 8  # Setting the `_INVALID` bit would change the next read's count.
    for i, total in enumerate((n_reads, retained_reads, bounds[-1] - n_reads, retained_bases)):
        totals[i] += total


@njit(inline="always")
def _count_invalid_bytes(packed: Any) -> Any:
    """Count the bytes of a uint64 that have the `_INVALID` bit."""
    ones = np.uint64(0x0101010101010101)
    return np.int64(((packed >> np.uint64(2)) & ones) * ones >> np.uint64(56))


@compile_kernel
def _index_window_pairs(codes: np.ndarray, k: int, scratch: np.ndarray, out: np.ndarray) -> None:
    """Write the counter index of each pair of adjacent windows to `out`."""
    n_pairs, code_pairs = len(out), codes.view(u16)
    quads, span_flags, is_invalid = scratch[0], scratch[1], scratch[2]
    for i in range(n_pairs + 6):  # Pack four bases into each byte.
        a, b = code_pairs[i], code_pairs[i + 1]
        quads[i] = u8(a << 6) | u8((a >> 4) & 48) | u8((b & 3) << 2) | u8((b >> 8) & 3)
    for i in range(2 * n_pairs + 12):
        span_flags[i] = u8(codes[i] | codes[i + 1] | codes[i + 2] | codes[i + 3])
    # Three overlapping spans of four bases cover a window; for k < 4, three single bases do.
    if k >= 4:
        head, middle, tail = span_flags[:], span_flags[min(4, k - 4) :], span_flags[k - 4 :]
    else:
        head, middle, tail = codes[:], codes[k // 2 :], codes[k - 1 :]
    for i in range(2 * n_pairs):
        is_invalid[i] = u8(head[i] | middle[i] | tail[i]) >= _INVALID
    shift, size, pair_flags = u32(30 - 2 * k), u32(4**k), is_invalid.view(u16)
    for i in range(n_pairs):
        packed = u32(quads[i] << 24 | quads[i + 2] << 16 | quads[i + 4] << 8 | quads[i + 6])
        pair = np.right_shift(packed, shift)  # `>>` would widen to 64 bits, at half the speed.
        first, second = np.right_shift(pair, u32(2)), u32(pair & u32(size - 1))
        single = second if pair_flags[i] == 1 else first
        single = u32(size + u8(pair)) if pair_flags[i] == 0x101 else single
        out[i] = u32(4 * size + single) if pair_flags[i] else pair
