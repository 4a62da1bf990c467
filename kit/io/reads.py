"""Stream batches of reads from a FASTQ or FASTA file, uncompressed or gzip."""

import gzip
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module, util
from itertools import cycle, repeat
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit, types

MAX_RECORD_BYTES = 256 * 2**20
_PADDING = 64  # bytes after a batch, so that a k-mer window may extend past its end
_CHUNK_BYTES = 2**19
_LF, _CR, _SPACE, _TAB, _FASTQ_MARKER, _PLUS, _FASTA_MARKER = b"\n\r \t@+>"
_NO_TITLE, _TITLE_MISMATCH, _EXTRA_QUALITIES, _TRUNCATED, _BAD_BASE, _BAD_QUALITY = range(1, 7)
_ERROR_MESSAGES = {
    _NO_TITLE: "does not start with '@'",
    _TITLE_MISMATCH: "has a different title after its '+'",
    _EXTRA_QUALITIES: "has more quality scores than bases",
    _TRUNCATED: "is truncated",
    _BAD_BASE: "has an invalid base character",
    _BAD_QUALITY: "has an invalid quality character",
}

_memchr: Any = types.ExternalFunction("memchr", types.uintp(types.uintp, types.intc, types.uintp))
_memcpy: Any = types.ExternalFunction("memcpy", types.uintp(types.uintp, types.uintp, types.uintp))
compile_kernel = njit(cache=True, nogil=True, error_model="numpy")


@dataclass
class Batch:
    """Complete reads, each followed by one N as a separator.

    Parameters
    ----------
    bases, qualities : ndarray of uint8
        The file's bytes, valid up to `bounds[-1]`. FASTA reads have quality 126.
    bounds : ndarray of shape (n_reads + 1,)
        Read `i` is the slice `bounds[i] : bounds[i + 1] - 1`.
    lowest, highest : int
        The minimum and maximum quality byte; 126 and 0 for FASTA.
    """

    bases: np.ndarray
    qualities: np.ndarray
    bounds: np.ndarray
    lowest: int
    highest: int


def quality_offset(lowest: int, highest: int) -> int:
    """Detect the quality offset, Phred+33 or Phred+64, from the range of the quality bytes.

    Phred+64 has no byte below ';', and its maximum is near 'h'. In Phred+33, the maximum is
    below 'Y' for short reads and up to '~' for long reads.

    Parameters
    ----------
    lowest, highest : int
        The minimum and maximum quality byte.

    Returns
    -------
    {33, 64}

    Examples
    --------
    >>> [quality_offset(*pair) for pair in (b"#I", b"II", b"Bh", b"F~")]
    [33, 33, 64, 33]
    """
    return 64 if lowest >= ord(";") and ord("Y") <= highest <= ord("n") else 33


def read_batches(path: Path, buffer_count: int = 1) -> Iterator[Batch]:
    """Yield all reads in batches. A malformed record raises ValueError with its record number.

    Parameters
    ----------
    path : Path
        A FASTQ or FASTA file, uncompressed or gzip.
    buffer_count : int
        The number of most recent batches that stay valid. Buffers are reused, because
        allocating them takes longer than parsing.

    Yields
    ------
    Batch
    """
    # isal decompresses much faster, but Kaggle's image does not include it.
    codec: Any = import_module("isal.igzip") if util.find_spec("isal") else gzip
    record_count = 0
    with path.open("rb") as file:
        try:
            stream = codec.open(file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            for batch in _iter_batches(stream, buffer_count):
                record_count += len(batch.bounds) - 1
                yield batch
        except _MalformedRecordError as error:
            index, reason = error.args
            raise ValueError(f"{path}, record {record_count + index + 1} {reason}.") from None
        except (EOFError, gzip.BadGzipFile, getattr(codec, "isal_zlib", zlib).error) as error:
            raise ValueError(
                f"{path} is truncated or corrupt after record {record_count} ({error}). "
                "Download it again."
            ) from None


class _MalformedRecordError(Exception):
    """Its arguments are the record's index within its batch, and the reason."""


def _iter_batches(stream: Any, buffer_count: int) -> Iterator[Batch]:
    # The codec drops a byte-order mark, and "surrogateescape" preserves every other byte.
    head = stream.read(4096).decode("utf-8-sig", "surrogateescape")
    head = head.encode("utf-8", "surrogateescape").lstrip()
    if head[:1] not in b"@>" or (b"\r" in head[:-1] and b"\n" not in head):
        raise _MalformedRecordError(0, "is not FASTQ or FASTA text with LF or CRLF line endings")
    is_fasta, at_eof = head.startswith(b">"), False
    text, size = np.empty(_CHUNK_BYTES, np.uint8), len(head)
    text[:size] = np.frombuffer(head, np.uint8)
    buffers: Iterator[Any] = cycle([_allocate_buffers(len(text)) for _ in range(buffer_count)])
    while not at_eof:
        while size < len(text) and not at_eof:
            byte_count = stream.readinto1(text[size:].data)
            size, at_eof = size + byte_count, byte_count == 0
        bases, qualities, bounds = next(buffers)
        record_count, consumed, syntax_error = _parse_records(
            text[:size], is_fasta, at_eof, bases, qualities, bounds
        )
        bounds = bounds[: record_count + 1]
        lowest, highest, character_error, record_index = _scan_batch(bases, qualities, bounds)
        if character_error:
            raise _MalformedRecordError(record_index, _ERROR_MESSAGES[character_error])
        if syntax_error:
            raise _MalformedRecordError(record_count, _ERROR_MESSAGES[syntax_error])
        if record_count:
            yield Batch(bases, qualities, bounds, *((126, 0) if is_fasta else (lowest, highest)))
        remainder, size = text[consumed:size], size - consumed
        if size == len(text):  # One record fills the buffer, so double it.
            if size >= MAX_RECORD_BYTES:
                raise _MalformedRecordError(0, f"is over {MAX_RECORD_BYTES >> 20} MiB long")
            del bases, qualities, bounds  # This lowers the peak memory.
            text = np.empty(2 * size, np.uint8)
            buffers = map(_allocate_buffers, repeat(len(text)))
        text[:size] = remainder


def _allocate_buffers(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Allocate the outputs for `size` bytes of text, in which a record takes at least 2 bytes."""
    bases, qualities = np.empty((2, size + _PADDING), np.uint8)
    return bases, qualities, np.empty(size // 2 + 2, np.int32)


@njit(inline="always")
def _find_line_end(address: Any, start: int, size: int) -> Any:
    """Return the index of the next line feed in the `size` bytes at `address`, or `size`."""
    match_address = np.int64(_memchr(address + start, _LF, size - start))
    return match_address - address if match_address else size


@njit(inline="always")
def _get_stripped_length(text: np.ndarray, start: int, end: int) -> int:
    """Return the length of `text[start:end]` without trailing whitespace."""
    while end > start and text[end - 1] <= _SPACE and text[end - 1] in (_CR, _SPACE, _TAB):
        end -= 1
    return end - start


@njit(inline="always")
def _copy_bytes(source: np.ndarray, start: int, size: int, target: np.ndarray, offset: int) -> None:
    """Copy `source[start : start + size]` to `target[offset:]`, faster than a compiled loop."""
    if min(start, size, offset) < 0 or start + size > len(source) or offset + size > len(target):
        raise IndexError("The byte range to copy is out of bounds.")
    _memcpy(np.int64(target.ctypes.data) + offset, np.int64(source.ctypes.data) + start, size)


@compile_kernel
def _parse_records(
    text: np.ndarray,
    is_fasta: bool,
    at_eof: bool,
    bases: np.ndarray,
    qualities: np.ndarray,
    bounds: np.ndarray,
) -> tuple[int, int, int]:
    """Copy out the complete records; return their count, the bytes consumed and an error code."""
    # No output outgrows `text`: each byte is copied once, and each separator replaces a title.
    size, address = len(text), np.int64(text.ctypes.data)
    count = position = read_start = bounds[0] = 0
    while True:
        while position < size and text[position] in (_LF, _CR, _SPACE, _TAB):
            position += 1
        if position >= size:
            return count, size, 0
        if text[position] != (_FASTA_MARKER if is_fasta else _FASTQ_MARKER):
            return count, position, _NO_TITLE
        title_start, title_end = position, _find_line_end(address, position, size)
        position, read_end = title_end + 1, read_start
        while position < size and text[position] != (_FASTA_MARKER if is_fasta else _PLUS):
            line_end = _find_line_end(address, position, size)
            length = _get_stripped_length(text, position, line_end)
            _copy_bytes(text, position, length, bases, read_end)
            position, read_end = line_end + 1, read_end + length
        if position >= size and not (is_fasta and at_eof):
            return count, title_start, _TRUNCATED if at_eof else 0
        if is_fasta:
            qualities[read_start:read_end].fill(126)
        else:
            plus_start, line_end = position, position + 1
            if line_end >= size or text[line_end] != _LF:  # The line is usually a bare '+'.
                line_end = _find_line_end(address, position, size)
            plus_length = _get_stripped_length(text, plus_start, line_end)
            position, quality_end = line_end + 1, read_start
            while quality_end < read_end and position < size:
                line_end = _find_line_end(address, position, size)
                length = _get_stripped_length(text, position, line_end)
                if quality_end + length > read_end:
                    return count, title_start, _EXTRA_QUALITIES
                _copy_bytes(text, position, length, qualities, quality_end)
                position, quality_end = line_end + 1, quality_end + length
            if quality_end < read_end or (position > size and not at_eof):
                return count, title_start, _TRUNCATED if at_eof else 0
            if plus_length > 1:
                is_equal = plus_length == _get_stripped_length(text, title_start, title_end)
                for i in range(1, plus_length if is_equal else 0):
                    is_equal &= text[plus_start + i] == text[title_start + i]
                if not is_equal:
                    return count, title_start, _TITLE_MISMATCH
        # The separator repeats a quality, so that it does not widen the batch's quality range.
        bases[read_end] = ord("N")
        qualities[read_end] = qualities[read_end - 1] if read_end else ord("F")
        count, read_start = count + 1, read_end + 1
        bounds[count] = read_start


@njit(inline="always")
def _is_base(byte: int) -> Any:
    is_letter = np.uint8((byte | 32) - ord("a")) < 26
    return is_letter | (byte == ord(".")) | (byte == ord("-")) | (byte == ord("*"))


@compile_kernel
def _scan_batch(bases: np.ndarray, qualities: np.ndarray, bounds: np.ndarray) -> tuple[Any, ...]:
    """Pad a batch; return its quality range, an error code and the invalid record's index."""
    size, lowest, highest, are_bases_valid = bounds[-1], np.uint8(126), np.uint8(0), True
    for i in range(size):
        lowest, highest = min(lowest, qualities[i]), max(highest, qualities[i])
        are_bases_valid &= _is_base(bases[i])
    for i in range(size, size + _PADDING):
        bases[i], qualities[i] = ord("N"), 0
    if not are_bases_valid or lowest < 33 or highest > 126:
        for record in range(len(bounds) - 1):
            for i in range(bounds[record], bounds[record + 1] - 1):
                if not (_is_base(bases[i]) and 33 <= qualities[i] <= 126):
                    error = _BAD_QUALITY if _is_base(bases[i]) else _BAD_BASE
                    return np.int64(lowest), np.int64(highest), error, record
    return np.int64(lowest), np.int64(highest), 0, 0
