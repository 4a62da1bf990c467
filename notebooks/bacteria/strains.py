"""Simulate the competition's files from the spectra of real genomes.

genome_spectra.csv counts the ten-base windows of twenty public genomes; docs/bacteria.md credits
them. The method is that of Wood et al. 2020, Frontiers in Microbiology 11:257.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from decamers import BIAS, COLUMNS
from pyarrow import csv

from kit.simulation import label

ERROR_RATES = np.array([0, 0.01, 0.05, 0.1, 0.25, 0.33, 0.5, 0.75, 0.9])
DEPTHS = np.array([100, 1000, 100_000, 1_000_000])
MODES = ("kaggle", "independent")
MAX_ROWS = 2_000_000
# A stream is a sequence of uniform random numbers, each of which selects one read.
_N_STREAMS, _STREAM_LENGTH = 200, 10_000

LabelledCounts = tuple[np.ndarray, np.ndarray]  # read counts and species indices


def load_spectra(split: str) -> pd.DataFrame:
    """Load the frequency of each composition in the strains of one split.

    Parameters
    ----------
    split : {"train", "test"}

    Returns
    -------
    DataFrame of shape (10, 286), indexed by species
    """
    table = pd.read_csv(Path(__file__).with_name("genome_spectra.csv"), index_col="species")
    counts = table.loc[table["split"] == split, COLUMNS]
    return counts.div(counts.sum(axis=1), axis=0)


def simulate_counts(
    size: int = 200_000, seed: int = 0, mode: str = "kaggle", n_streams: int = _N_STREAMS
) -> dict[str, LabelledCounts]:
    """Simulate training rows, and half as many test rows from other strains.

    Parameters
    ----------
    size : int
        Number of training rows, from 40 to `MAX_ROWS`.
    seed : int
        Seed of the random generator.
    mode : {"kaggle", "independent"}
        Whether all genomes use the same random numbers, or every read is drawn independently.
    n_streams : int
        Number of shared streams from which the shallow rows are drawn. Fewer streams give a small
        dataset as high a fraction of duplicates and near-duplicates as a large one.

    Returns
    -------
    dict
        For "train" and "test", the read counts of shape (n_rows, 286) and the species indices of
        shape (n_rows,).
    """
    if mode not in MODES:
        raise ValueError(f"mode must be {' or '.join(MODES)}, got {mode!r}.")
    if not 40 <= size <= MAX_ROWS:
        raise ValueError(f"size must be between 40 and {MAX_ROWS:,} training rows, got {size}.")
    rng = np.random.default_rng(seed)
    # The sampler consumes random numbers, so each mode's output for a seed depends on creating it.
    sampler = _SharedStreamSampler(rng, max(1000, -(-size // 200)), n_streams)
    sample_rows = sampler.sample_rows if mode == "kaggle" else partial(_sample_independently, rng)
    sizes = {"train": size, "test": size // 2}
    return {split: sample_rows(load_spectra(split).to_numpy(), sizes[split]) for split in sizes}


def _sample_independently(
    rng: np.random.Generator, spectra: np.ndarray, n_rows: int
) -> LabelledCounts:
    species, rates = rng.integers(len(spectra), size=n_rows), rng.choice(ERROR_RATES, (n_rows, 1))
    probabilities = (1 - rates) * spectra[species] + rates * BIAS
    return rng.multinomial(rng.choice(DEPTHS, n_rows), probabilities).astype(np.int32), species


class _SharedStreamSampler:
    """Sampler whose streams, error reads and error masks are drawn once for all genomes."""

    def __init__(self, rng: np.random.Generator, n_replicates: int, n_streams: int) -> None:
        self.rng = rng
        self.n_replicates = n_replicates
        self.n_streams = n_streams
        self.streams = rng.random((_N_STREAMS, _STREAM_LENGTH))
        self.error_reads = _select_reads(rng.random((100, _STREAM_LENGTH)), BIAS)
        # Kaggle's number of duplicates arises only if exactly the two lowest rates share a mask.
        while True:
            masks = rng.random(100) >= 1 - ERROR_RATES[:, None]
            if not masks[1].any() and np.all(np.diff(masks[1:].sum(axis=1)) > 0):
                break
        self.error_masks = np.tile(masks, _STREAM_LENGTH // 100)

    def sample_rows(self, spectra: np.ndarray, n_rows: int) -> LabelledCounts:
        """Sample `n_rows` distinct combinations of species, error rate, depth and replicate."""
        shape = len(spectra), len(ERROR_RATES), len(DEPTHS), self.n_replicates
        combinations = self.rng.choice(np.prod(shape), n_rows, replace=False)
        species, rates, depths, replicates = np.unravel_index(combinations, shape)
        counts = np.empty((n_rows, len(COLUMNS)), np.int32)
        for species_index, spectrum in enumerate(spectra):
            reads, stream_orders = _select_reads(self.streams, spectrum), self._permute_streams()
            for rate, depth in np.ndindex(len(ERROR_RATES), len(DEPTHS)):
                rows = (species == species_index) & (rates == rate) & (depths == depth)
                counts[rows] = self._count_reads(
                    reads, stream_orders[replicates[rows]], self.error_masks[rate], DEPTHS[depth]
                )
        return counts, species

    def _permute_streams(self) -> np.ndarray:
        """Order the streams for each replicate, starting with one of the first `n_streams`."""
        keys = self.rng.random((self.n_replicates, _N_STREAMS))
        first_streams = self.rng.integers(self.n_streams, size=self.n_replicates)
        keys[np.arange(self.n_replicates), first_streams] = -1
        return keys.argsort(axis=1)

    def _count_reads(
        self, reads: np.ndarray, stream_orders: np.ndarray, error_mask: np.ndarray, n_reads: int
    ) -> np.ndarray:
        """Count a prefix of one stream for a shallow row, or 10 or 100 streams for a deep row."""
        streams_per_row, error_mask = max(1, n_reads // _STREAM_LENGTH), error_mask[:n_reads]
        stream_indicators = _count_per_row(stream_orders[:, :streams_per_row], _N_STREAMS)
        genome_counts = _count_per_row(reads[:, np.flatnonzero(~error_mask)])
        error_reads = self.error_reads[:streams_per_row, np.flatnonzero(error_mask)]
        return stream_indicators @ genome_counts + _count_per_row(error_reads).sum(axis=0)


def _select_reads(uniforms: np.ndarray, spectrum: np.ndarray) -> np.ndarray:
    """Map uniform numbers to composition indices by inverse transform sampling."""
    return np.searchsorted(np.cumsum(spectrum)[:-1], uniforms, side="right")


def _count_per_row(values: np.ndarray, n_bins: int = len(COLUMNS)) -> np.ndarray:
    flat_indices = values + n_bins * np.arange(len(values))[:, None]
    counts = np.bincount(flat_indices.ravel(), minlength=len(values) * n_bins)
    return counts.reshape(-1, n_bins).astype(float)


def to_kaggle_features(counts: np.ndarray) -> pd.DataFrame:
    """Convert read counts to Kaggle's features: each composition's frequency minus its bias.

    Parameters
    ----------
    counts : ndarray of shape (n_rows, 286)

    Returns
    -------
    DataFrame of shape (n_rows, 286)
    """
    return pd.DataFrame(counts / counts.sum(axis=1, keepdims=True) - BIAS, columns=COLUMNS)


def write_files(
    directory: Path,
    size: int = 200_000,
    seed: int = 0,
    mode: str = "kaggle",
    n_streams: int = _N_STREAMS,
) -> pd.DataFrame:
    """Write train.csv, test.csv and sample_submission.csv.

    Parameters
    ----------
    directory : Path
        An existing output directory.
    size, seed, mode, n_streams
        As in `simulate_counts`.

    Returns
    -------
    DataFrame of shape (size // 2, 2)
        The `row_id` and the true `target` of each test row.
    """
    species_names, first_id = load_spectra("train").index.to_numpy(), 0
    for split, (counts, species) in simulate_counts(size, seed, mode, n_streams).items():
        row_ids = first_id + np.arange(len(counts))
        truth = pd.DataFrame({"row_id": row_ids, "target": species_names[species]})
        table = pd.concat([truth["row_id"], to_kaggle_features(counts), truth["target"]], axis=1)
        if split == "test":
            table = table.drop(columns="target")
        with (directory / f"{split}.csv").open("wb") as file:
            file.write(",".join(table).encode() + b"\n")
            options = csv.WriteOptions(include_header=False, quoting_style="none")
            csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), file, options)
        first_id += len(counts)
    sample = truth.assign(target="Streptococcus_pneumoniae")
    sample.to_csv(directory / "sample_submission.csv", index=False)
    return truth


def write_demo(directory: Path) -> None:
    """Write the demo's files, which simulate Kaggle's at 1/25 of their size.

    Parameters
    ----------
    directory : Path
        An existing output directory.
    """
    write_files(directory, size=8000, n_streams=8)
    label(directory)
