"""Write frames, arrays and sparse matrices without pickling them."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pyarrow import ArrowException, feather
from scipy import sparse


def write_array(values: Any, stem: Path) -> None:
    """Write a frame as `.arrow`, a sparse matrix as `.npz`, or an array as `.npy`.

    Parameters
    ----------
    values : DataFrame, sparse matrix or ndarray
    stem : Path
        The path without a suffix.
    """
    if isinstance(values, pd.DataFrame):
        try:
            feather.write_feather(values, stem.with_suffix(".arrow"), compression="uncompressed")
        except ArrowException as error:
            raise ValueError(f"Give each column of the features one type: {error}") from None
    elif sparse.issparse(values):
        sparse.save_npz(stem.with_suffix(".npz"), values, compressed=False)
    else:
        np.save(stem.with_suffix(".npy"), values, allow_pickle=False)


def read_array(path: Path, memory_map: bool = False) -> Any:
    """Read a file that `write_array` wrote.

    Parameters
    ----------
    path : Path
    memory_map : bool
        Map a dense array copy-on-write, so that edits never reach the file.
    """
    if path.suffix == ".arrow":
        return feather.read_table(path, memory_map=True).to_pandas()
    if path.suffix == ".npz":
        return sparse.load_npz(path)
    return np.load(path, mmap_mode="c" if memory_map else None)
