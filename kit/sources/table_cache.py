"""A binary cache of large tables, whose numeric columns are memory-mapped when they are read."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import feather

from kit.fingerprint.hashing import digest, hash_kit_source
from kit.io.archives import list_table_files
from kit.io.files import atomic, read_json, remove_path, write_json
from kit.io.tables import read_parts

_MIN_CACHED_BYTES = 2**20  # Smaller tables are not cached.
# pandas is slow on a frame with many blocks, so only a few wide column ranges are mapped.
_MIN_RANGE_WIDTH, _MAX_RANGE_COUNT = 4, 20


def read_cached_table(
    path: Path | Sequence[Path], cache_directory: Path, **options: Any
) -> pd.DataFrame:
    """Read a table from its cache entry, or parse and cache it if any of its files has changed.

    Parameters
    ----------
    path : Path or sequence of Path
        The table's file, or its parts in order.
    cache_directory : Path
    **options
        Passed to `read_parts`.

    Returns
    -------
    DataFrame of shape (n_rows, n_columns)
        Modifying it does not change the cache entry.
    """
    paths = [path] if isinstance(path, Path) else path
    stats = [file.stat() for part in paths for file in list_table_files(part)]
    if sum(stat.st_size for stat in stats) < _MIN_CACHED_BYTES:
        return read_parts(paths, **options)
    # Unlike the modification time, the change time cannot be set by a program.
    versions = [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino) for stat in stats]
    key = digest(
        versions, list(map(str, paths)), sorted(options.items()), hash_kit_source(), pd.__version__
    )
    prefix = digest(str(paths[0]))
    entry_directory = cache_directory / f"{prefix}-{key}"
    with suppress(OSError, ValueError, EOFError, pa.ArrowException):
        return _read_entry(entry_directory)
    frame = read_parts(paths, **options)
    with suppress(OSError, pa.ArrowException):  # The cache is optional, as on a full disk.
        for outdated_entry in cache_directory.glob(f"{prefix}-*"):
            remove_path(outdated_entry)
        _write_entry(frame, entry_directory)
    return frame


def _find_numeric_column_ranges(frame: pd.DataFrame) -> list[range]:
    """Find the widest ranges of adjacent numeric columns that share a dtype."""
    ranges, dtypes = [], frame.dtypes.tolist()
    for dtype, group in groupby(range(len(dtypes)), dtypes.__getitem__):
        indices = list(group)
        if isinstance(dtype, np.dtype) and dtype.kind in "iuf" and len(indices) >= _MIN_RANGE_WIDTH:
            ranges.append(range(indices[0], indices[-1] + 1))
    return sorted(ranges, key=len)[-_MAX_RANGE_COUNT:]


def _write_entry(frame: pd.DataFrame, entry_directory: Path) -> None:
    """Write each numeric column range as a NumPy matrix, and the other columns as Feather."""
    ranges = _find_numeric_column_ranges(frame)
    others = frame.drop(columns=[name for columns in ranges for name in frame.columns[columns]])
    starts = [columns.start for columns in ranges]
    with atomic(entry_directory) as directory:
        metadata = {"attrs": frame.attrs, "names": list(frame), "starts": starts}
        write_json(directory / "layout.json", metadata)
        for columns in ranges:
            matrix = frame.iloc[:, columns.start : columns.stop].to_numpy()
            np.save(directory / f"{columns.start}.npy", matrix.T)
        feather.write_feather(others, directory / "others", "uncompressed", chunksize=2**31 - 1)


def _read_entry(entry_directory: Path) -> pd.DataFrame:
    others = feather.read_table(entry_directory / "others", memory_map=True).to_pandas()
    metadata = read_json(entry_directory / "layout.json")
    names = metadata["names"]
    blocks = [others] if others.shape[1] else []
    for start in metadata["starts"]:
        matrix = np.asarray(np.load(entry_directory / f"{start}.npy", mmap_mode="c"))
        blocks.append(pd.DataFrame(matrix.T, columns=names[start:][: len(matrix)], copy=False))
    frame = pd.concat(blocks, axis=1)[names]
    frame.attrs = metadata["attrs"]
    return frame
