"""Read bio_train.dat and bio_test.dat: block, example, label and features, with no header."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kit.io.tables import place, read_table
from kit.io.values import MISSING
from kit.sources import find_table

ID_COLUMNS = ["block", "example"]
LEADING_COLUMNS = [*ID_COLUMNS, "label"]


def read_tables(data_directory: Path) -> tuple[Any, ...]:
    """Read the competition's files. This is the `reader` hook in competition.toml.

    Parameters
    ----------
    data_directory : Path
        The directory of bio_train.dat and, optionally, bio_test.dat.

    Returns
    -------
    tuple
        `(train, test, sample_submission)`, or `(train, None)` if there is no test file.
    """
    train_path, test_path = (find_table(data_directory, split) for split in ("train", "test"))
    assert train_path
    train = _read_dat_file(train_path, labelled=True)
    if test_path is None:
        return train, None
    test = _read_dat_file(test_path, labelled=False)
    if test.shape[1] != train.shape[1]:
        raise ValueError(
            f"{test_path} has {test.shape[1]} fields per line, but {train_path.name} has "
            f"{train.shape[1]}. The third field of each test line must be the placeholder '?'."
        )
    return train, test.drop(columns="label"), test[ID_COLUMNS].assign(prediction=0.5)


def relabel_train_file(data_directory: Path, train: pd.DataFrame) -> tuple[Any, bytes]:
    """Format the audit's shuffled table. This is the `relabel` hook in competition.toml.

    Parameters
    ----------
    data_directory : Path
        The directory of bio_train.dat.
    train : DataFrame of shape (n_rows, 3 + n_features)
        The training table with shuffled labels.

    Returns
    -------
    path : Path
        The training file to replace.
    content : bytes
        Its content in the shuffled workspace.
    """
    content = train.to_csv(sep="\t", header=False, index=False).encode()
    return find_table(data_directory, "train"), content


def _read_dat_file(path: Path, labelled: bool) -> pd.DataFrame:
    with warnings.catch_warnings(action="ignore"):  # A non-numeric cell raises an error below.
        table = read_table(path, names=LEADING_COLUMNS)

    def raise_for_invalid_rows(invalid_mask: Any, name: str, reason: str) -> None:
        if invalid_mask.any():
            row = np.flatnonzero(invalid_mask)[0]
            location, value = place(path, row, LEADING_COLUMNS), str(table[name].iloc[row])
            raise ValueError(f"{location}: {name} is {value!r}, which {reason}.")

    feature_names = list(table.columns.drop(LEADING_COLUMNS))
    if not feature_names:
        raise ValueError(f"{path} has no features after the block, the example and the label.")
    for name in ID_COLUMNS:
        raise_for_invalid_rows(table[name].isna(), name, "is not a valid id")
        if table[name].dtype.kind == "f":  # numpy.savetxt writes integers as floats.
            raise_for_invalid_rows(table[name] % 1 != 0, name, "is not an integer")
            table[name] = table[name].astype(np.int64)
    raise_for_invalid_rows(table["example"].duplicated(), "example", "is repeated")
    for name in ["label", *feature_names] if labelled else feature_names:
        column = table[name]
        if column.dtype.kind not in "biuf":
            values = pd.to_numeric(column, errors="coerce")
            is_missing = column.isna() | column.isin(MISSING)
            raise_for_invalid_rows(values.isna() & ~is_missing, name, "is not a number")
            table[name] = values
    if labelled:
        raise_for_invalid_rows(~table["label"].isin([0, 1]), "label", "is not 1 or 0")
    return table
