"""Recognize and read a directory of Parquet files that is one table."""

from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

_SUFFIXES = ".parquet", ".pq"


def is_parquet_directory(path: Path) -> bool:
    """Return whether a directory is named as a Parquet file, or has `KEY=VALUE` partitions.

    Parameters
    ----------
    path : Path

    Returns
    -------
    bool
    """
    if not path.is_dir():
        return False
    return path.suffix.lower() in _SUFFIXES or any(path.glob("*=*/**/*.parquet"))


def read_parquet_directory(directory: Path, paths: list[Path]) -> bytes:
    """Read a directory as one Parquet file, in which the partition keys are columns.

    Parameters
    ----------
    directory : Path
    paths : list of Path
        Its files, in order.

    Returns
    -------
    bytes
    """
    from pyarrow import dataset

    if not (files := [str(path) for path in paths if path.suffix.lower() in ("", *_SUFFIXES)]):
        raise ValueError(f"The directory {directory} has no Parquet files. Name a table's file.")
    options = {"partitioning": "hive", "partition_base_dir": str(directory)}
    try:
        parts = dataset.dataset(files, **options)
        # By default, the first part's schema would hide the other parts' additional columns.
        schemas = [parts.schema, *(part.physical_schema for part in parts.get_fragments())]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        table = dataset.dataset(files, schema, **options).to_table()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{directory} is not one Parquet table ({error}).") from None
    parquet.write_table(table, output := pa.BufferOutputStream(), compression="none")
    return output.getvalue().to_pybytes()
