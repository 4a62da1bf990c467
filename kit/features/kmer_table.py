"""Count the k-mers of many samples in parallel, with a cache entry for each file."""

import sys
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Self

import numpy as np
import xxhash

from kit.cluster.executors import map_jobs
from kit.features import kmers
from kit.features.kmers import KmerOptions, count_cores, count_file_kmers
from kit.io import reads
from kit.io.files import atomic, mark_in_use

TOTALS = ("reads", "reads kept", "bases", "bases kept")
_READ_ERRORS = (ValueError, FileNotFoundError, IsADirectoryError, PermissionError)


@dataclass
class KmerTable:
    """The counts of the samples whose files were all readable, and the errors of the others.

    Parameters
    ----------
    names : list of str
        The sample name of each row.
    counts : memory-mapped ndarray of shape (n_samples, 4 ** k)
        uint32, or uint64 if that could overflow.
    totals : ndarray of shape (n_samples, 4)
        The columns are `TOTALS`.
    errors : list of str
        One message for each file that could not be read.
    """

    names: list[str]
    counts: np.ndarray
    totals: np.ndarray
    errors: list[str]

    def whole(self) -> Self:
        """Require a complete table: return it, or raise ValueError if any file failed."""
        if self.errors:
            others = f" {len(self.errors) - 1} more files failed." if len(self.errors) > 1 else ""
            raise ValueError(f"{self.errors[0]}{others} The other files' counts are cached.")
        return self


def count_samples(
    samples: Mapping[str, Sequence[Path]],
    folder: Path,
    jobs: int | None = None,
    **options: Any,
) -> KmerTable:
    """Count each sample's k-mers, summed over its files.

    Parameters
    ----------
    samples : mapping of str to sequence of Path
        The FASTQ or FASTA files of each sample.
    folder : Path
        The cache directory. A file is recounted if its size, timestamps or `options` change.
    jobs : int, optional
        The number of cores to use; by default, all.
    **options
        `k`, `min_quality`, `min_length` and `canonical`, as in `count_kmers`.

    Returns
    -------
    KmerTable
    """
    kmer_options, jobs = KmerOptions(**options), jobs if jobs and jobs > 0 else count_cores()
    paths = list(dict.fromkeys(path for files in samples.values() for path in files))
    with mark_in_use(folder):
        entries, errors = _update_cache(paths, folder, kmer_options, jobs)
        names = [name for name, files in samples.items() if set(files) <= entries.keys()]
        rows = [[entries[path] for path in samples[name]] for name in names]
        return KmerTable(names, *_stack_rows(rows, 4**kmer_options.k, folder), sorted(errors))


def _update_cache(
    paths: list[Path], cache_directory: Path, options: KmerOptions, jobs: int
) -> tuple[dict[Path, Path], list[str]]:
    """Count the uncached files; return each readable file's cache entry, and the errors."""
    entries, errors = {}, []
    for path in paths:
        try:
            entries[path] = cache_directory / _get_entry_name(path, options)
        except _READ_ERRORS as error:
            errors.append(str(error))
    pending = [path for path in entries if not (path.is_file() and _is_intact(entries[path]))]
    results = _count_files(pending, options, jobs)
    if len(pending) > 1:
        from tqdm import tqdm  # imported here, so that `kit kmers FILE` starts faster

        interval, title = 0.5 if sys.stderr.isatty() else 10, f"{options.k}-mers"
        results = tqdm(results, title, len(pending), unit="file", delay=2, mininterval=interval)
    for path, result in results:
        if isinstance(result, str):
            errors.append(result)
            del entries[path]
            continue
        for stale_entry in cache_directory.glob(entries[path].name.partition("-")[0] + "-*"):
            stale_entry.unlink(missing_ok=True)
        with atomic(entries[path], durable=False) as temporary_path:
            np.savez(temporary_path, **result)
    return entries, errors


@cache
def _read_kernel_source() -> bytes:
    return b"".join(Path(str(module.__file__)).read_bytes() for module in (kmers, reads))


def _get_entry_name(path: Path, options: KmerOptions) -> str:
    stat = path.stat()
    metadata = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino
    key = xxhash.xxh3_64_hexdigest(ascii((path.resolve(), options)).encode())
    return f"{key}-{xxhash.xxh3_64_hexdigest(ascii(metadata).encode() + _read_kernel_source())}.npz"


def _is_intact(entry: Path) -> bool:
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(entry):
        return True
    return False


def _count_files(paths: list[Path], options: KmerOptions, jobs: int) -> Iterator[tuple[Path, Any]]:
    """Yield each file's result in order of completion, locally or on the cluster."""
    files = [(path, path.resolve()) for path in paths]
    shared_inputs = options, 1 + (len(paths) < jobs)
    required_files = [resolved_path for _, resolved_path in files]
    return map_jobs(
        _count_file, shared_inputs, files, worker_count=jobs, required_files=required_files
    )


def _count_file(
    options: KmerOptions, thread_count: int, file: tuple[Path, Path]
) -> tuple[Path, Any]:
    """Count a (key, path) pair; return the key with the arrays to cache or the error message."""
    key, path = file
    path = key if key.resolve() == path else path  # so that errors name the user's path
    try:
        result = count_file_kmers(path, options, thread_count)
    except _READ_ERRORS as error:
        return key, str(error)
    is_nonzero, max_count = result.counts > 0, result.counts.max()  # Large k gives sparse counts.
    values = result.counts[is_nonzero].astype(np.min_scalar_type(max_count))
    mask = np.packbits(is_nonzero)
    return key, {"mask": mask, "values": values, "totals": result.totals, "max": max_count}


def _stack_rows(rows: list[list[Path]], width: int, directory: Path) -> tuple[Any, np.ndarray]:
    """Sum each row's cache entries into a temporary file that exists while it is mapped."""
    totals, max_counts = np.zeros((len(rows), len(TOTALS)), np.int64), np.zeros(len(rows), np.int64)
    for i, entries in enumerate(rows):
        for entry in entries:
            with np.load(entry) as arrays:
                totals[i] += arrays["totals"]
                max_counts[i] += arrays["max"]
    dtype = np.uint32 if max_counts.max(initial=0) < 2**32 else np.uint64
    if not rows:
        return np.zeros((0, width), dtype), totals
    with TemporaryFile(dir=directory) as file:
        for entries in rows:
            row: Any = np.zeros(width, dtype)
            for entry in entries:
                with np.load(entry) as arrays:
                    columns = np.flatnonzero(np.unpackbits(arrays["mask"]).view(bool))
                    row[columns] += arrays["values"]
            file.write(row.data)
        file.flush()
        return np.memmap(file, dtype, "r", shape=(len(rows), width)), totals
