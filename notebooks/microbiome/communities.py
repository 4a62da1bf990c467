"""Simulate amplicon reads from body sites. No sequence comes from a real organism."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd

from kit.simulation import label

SITES = ("Mouth", "Nasal", "Skin", "Stool")
_TAXON_COUNT = 120
_READ_LENGTH = 125


def write_dataset(
    output_directory: Path,
    size: int = 2901,
    seed: int = 0,
    median_depth: int = 2000,
    subject_count: int = 66,
) -> pd.DataFrame:
    """Write a simulated study in the competition's layout.

    Parameters
    ----------
    output_directory : Path
        Existing, empty directory.
    size : int
        Number of training samples, from 8 to 20,000. The test set has a third as many.
    seed : int
        Seed of the random number generator.
    median_depth : int
        Median number of reads in a sample. About 2% of the samples have at most 3 reads.
    subject_count : int
        Maximum number of subjects in each of the two sets, which share no subject.

    Returns
    -------
    DataFrame of shape (size // 3, 2)
        The `filename` and the true `SampleType` of each test sample.
    """
    if not 8 <= size <= 20_000:
        raise ValueError(f"size must be between 8 and 20,000 training samples, got {size}.")
    rng = np.random.default_rng(seed)
    subject_count = min(subject_count, size // 4)
    genes = _simulate_genes(rng)
    baseline = rng.normal(0, 1.2, _TAXON_COUNT)
    site_effects = rng.normal(0, 0.7, (len(SITES), _TAXON_COUNT))
    site_effects[2] = 0.8 * site_effects[1] + 0.6 * site_effects[2]  # Skin correlates with Nasal.

    tables = []
    splits = [("Train", size, 0), ("Test", size // 3, subject_count)]
    for split, sample_count, first_subject in splits:
        reads_directory = output_directory / f"{split}Files"
        reads_directory.mkdir()
        subject_effects = rng.normal(0, 0.8, (subject_count, _TAXON_COUNT))
        subjects = np.arange(sample_count) // len(SITES) % subject_count
        sites = np.arange(sample_count) % len(SITES)
        names = [f"ID_{split[:2].upper()}{i:05}" for i in rng.permutation(sample_count)]
        for name, subject, site in zip(names, subjects, sites, strict=True):
            log_abundances = baseline + site_effects[site] + subject_effects[subject]
            taxa = _sample_taxa(log_abundances, median_depth, rng)
            content = gzip.compress(simulate_fastq(genes[taxa], rng), compresslevel=1, mtime=0)
            (reads_directory / f"{name}.fastq.gz").write_bytes(content)
        columns = {
            "filename": names,
            "SampleType": np.array(SITES)[sites],
            "SubjectID": [f"Subject_{first_subject + subject}" for subject in subjects],
            "SampleID": [f"Sample_{name[3:]}" for name in names],
        }
        tables.append(pd.DataFrame(columns).sort_values("filename"))

    train, test = tables
    for split, table in {"Train": train, "Test": test[["filename"]]}.items():
        table = table.assign(filename=table["filename"] + ".mgb")
        table.to_csv(output_directory / f"{split}.csv", index=False)
    sample_submission = test[["filename"]].assign(**dict.fromkeys(SITES, 0))
    sample_submission.to_csv(output_directory / "SampleSubmission.csv", index=False)
    return test[["filename", "SampleType"]]


def write_demo(output_directory: Path) -> None:
    """Write the 160-sample study that `--demo` uses.

    Parameters
    ----------
    output_directory : Path
        Existing, empty directory.
    """
    write_dataset(output_directory, size=160, median_depth=600, subject_count=20)
    label(output_directory)


def simulate_fastq(base_codes: np.ndarray, rng: np.random.Generator) -> bytes:
    """Format reads as FASTQ, with substitution errors that are likelier at low quality.

    Parameters
    ----------
    base_codes : ndarray of shape (n_reads, read_length)
        The true bases, encoded as 0 to 3 in ACGT order.
    rng : Generator
        Source of the errors and the qualities.

    Returns
    -------
    bytes
        One four-line record for each read.
    """
    draws = rng.random(base_codes.shape, np.float32)
    substitutions = (base_codes + rng.integers(1, 4, base_codes.shape, np.uint8)) % 4
    bases = np.frombuffer(b"ACGT", np.uint8)[np.where(draws < 0.004, substitutions, base_codes)]
    quality_levels = np.searchsorted([0.001, 0.003, 0.03, 0.1], draws)
    qualities = np.frombuffer(b"F#,:F", np.uint8)[quality_levels]
    header, separator, newline = (
        np.tile(np.frombuffer(text, np.uint8), (len(base_codes), 1))
        for text in (b"@simulated\n", b"\n+\n", b"\n")
    )
    return np.hstack([header, bases, separator, qualities, newline]).tobytes()


def _simulate_genes(rng: np.random.Generator) -> np.ndarray:
    """Mutate one ancestral gene for each taxon, so that the taxa have k-mers in common."""
    genes = np.tile(rng.integers(4, size=_READ_LENGTH, dtype=np.uint8), (_TAXON_COUNT, 1))
    is_mutated = rng.random(genes.shape) < 0.15
    genes[is_mutated] = rng.integers(4, size=is_mutated.sum())
    return genes


def _sample_taxa(
    log_abundances: np.ndarray, median_depth: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw the taxon of each read in one sample."""
    abundances = np.exp(log_abundances + rng.normal(0, 1.2, _TAXON_COUNT))
    is_failed_sample = rng.random() < 0.02
    depth = rng.integers(4) if is_failed_sample else median_depth * rng.lognormal(0, 0.5)
    return rng.choice(_TAXON_COUNT, int(depth), p=abundances / abundances.sum())
