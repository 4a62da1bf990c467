"""Simulate blocks of candidate proteins, each with its own feature scales and a few homologues."""

from pathlib import Path

import numpy as np
import pandas as pd

from kit.simulation import label

MAX_BLOCKS = 5000
_N_FACTORS, _N_FAMILIES = 6, 3


def simulate_blocks(
    n_blocks: int, block_size: int, rng: np.random.Generator, n_features: int = 74
) -> pd.DataFrame:
    """Simulate blocks whose features depend on six latent factors of a match's quality.

    Parameters
    ----------
    n_blocks : int
    block_size : int
        Approximate number of rows per block.
    rng : numpy.random.Generator
    n_features : int

    Returns
    -------
    DataFrame of shape (n_rows, 3 + n_features)
        The columns are `block`, `example`, `label` and the features.
    """
    loadings = rng.normal(size=(_N_FACTORS, n_features))
    # The protein family of a block sets its homologues' latent direction and its feature scales.
    family_directions = np.abs(rng.normal(size=(_N_FAMILIES, _N_FACTORS))) + 0.2
    family_scales = np.exp(rng.normal(size=(_N_FAMILIES, n_features)) * 0.5)
    tables = []
    for block in range(1, n_blocks + 1):
        n_rows = rng.integers(int(0.65 * block_size), int(1.3 * block_size))
        family = rng.integers(_N_FAMILIES)
        y = rng.permutation(n_rows) < min(np.ceil(rng.exponential(7)), n_rows // 8 + 1)
        factors = rng.normal(size=(n_rows, _N_FACTORS))
        factors += np.outer(y * rng.gamma(6, 0.4, n_rows), family_directions[family])
        noise = rng.normal(size=(n_rows, n_features)) * 2
        block_offsets = rng.normal(size=n_features) * 2
        X = factors @ loadings + noise + block_offsets
        X[:, ::5] = np.sinh(X[:, ::5] / 6) * 20  # Every fifth feature is heavy-tailed.
        X *= family_scales[family] * np.exp(rng.normal(size=n_features) * 0.2)
        leading_columns = pd.DataFrame({"block": block, "example": 0, "label": y.astype(int)})
        tables.append(leading_columns.join(pd.DataFrame(X.round(2))))
    table = pd.concat(tables, ignore_index=True)
    return table.assign(example=rng.permutation(len(table)) + 1)


def write_files(
    directory: Path, size: int = 153, seed: int = 0, block_size: int = 1000, n_features: int = 74
) -> pd.DataFrame:
    """Write bio_train.dat and bio_test.dat.

    Parameters
    ----------
    directory : Path
        An existing output directory.
    size : int
        Number of blocks in each file, from 5 to `MAX_BLOCKS`.
    seed : int
        Seed of the random generator.
    block_size, n_features : int
        As in `simulate_blocks`.

    Returns
    -------
    DataFrame of shape (n_test_rows, 3)
        The `block`, the `example` and the true `label` of each test row.
    """
    if not 5 <= size <= MAX_BLOCKS:
        raise ValueError(f"size must be between 5 and {MAX_BLOCKS:,} training blocks, got {size}.")
    table = simulate_blocks(2 * size, block_size, np.random.default_rng(seed), n_features)
    train, test = table[table["block"] <= size], table[table["block"] > size]
    for name, split in {"bio_train.dat": train, "bio_test.dat": test.assign(label="?")}.items():
        split.to_csv(directory / name, sep="\t", header=False, index=False)
    return test[["block", "example", "label"]]


def write_demo(directory: Path) -> None:
    """Write the demo's files, which have 30 small blocks each.

    Parameters
    ----------
    directory : Path
        An existing output directory.
    """
    write_files(directory, size=30, block_size=200, n_features=20)
    label(directory)
