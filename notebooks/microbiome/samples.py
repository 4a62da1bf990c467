"""Read the competition's tables, match each row to its read files, and count their k-mers."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from kit.features.kmer_table import TOTALS, count_samples
from kit.io.layout import match_name
from kit.io.tables import read_table
from kit.sources import find_table

_EXTENSIONS = re.compile(r"(\.(mgb|fastq|fq|fasta|fa|fna|gz|bgz))+$", re.IGNORECASE)
_READ_FILE_NAME = re.compile(r".*\.(fastq|fq|fasta|fa|fna)(\.b?gz)?", re.IGNORECASE)
# Suffixes that sequencers and archives append to a sample's name, such as _1, _R2 or _R1_001.
_MATE_SUFFIX = re.compile(r"[._-]R?[12](_\d{3})?$")
_LANE_AND_MATE_SUFFIX = re.compile(r"(_S\d+)?(_L\d{3})?" + _MATE_SUFFIX.pattern)


def read_tables(data_directory: Path) -> tuple[Any, ...]:
    """Read the tables. This is the `reader` hook in competition.toml.

    Parameters
    ----------
    data_directory : Path
        Directory of the competition's files.

    Returns
    -------
    tuple of DataFrame
        The training table, the test table or None, and the sample submission if there is one.
        `filename` has no extension, unless the sample submission has one for that sample.
    """
    paths = [find_table(data_directory, role) for role in ("train", "test", "sample")]
    train, test, submission = (None if path is None else _read_sample_table(path) for path in paths)
    for table in (train, test):
        if table is not None:
            table["filename"] = table["filename"].map(_get_stem, na_action="ignore")
    if test is None or submission is None:
        return train, test
    submission_ids = {_get_stem(name): name for name in submission["filename"].dropna()}
    test_ids = [submission_ids.get(name, name) for name in test["filename"]]
    return train, test.assign(filename=test_ids), submission


def find_read_files(data_directory: Path, names: Iterable[str]) -> dict[str, list[Path]]:
    """Find the FASTQ or FASTA files of each sample.

    Parameters
    ----------
    data_directory : Path
        Directory to search recursively.
    names : iterable of str
        Sample names, with or without extensions.

    Returns
    -------
    dict of str to list of Path
        For each name, the file with the same stem, or else the files of its mates and lanes.
    """
    paths = sorted(path for path in data_directory.rglob("*") if not path.name.startswith("."))
    for link in [path for path in paths if path.is_symlink() and path.is_dir()]:
        paths += sorted(link.rglob("*"))
    paths_by_stem: dict[str, list[Path]] = {}
    for path in paths:
        if _READ_FILE_NAME.fullmatch(path.name) and not path.name.startswith("."):
            paths_by_stem.setdefault(_get_stem(path.name), []).append(path)

    sample_stems = {name: _get_stem(name) for name in names}
    mate_stems: dict[str, list[str]] = {}
    for stem in paths_by_stem.keys() - set(sample_stems.values()):
        for prefix in {_LANE_AND_MATE_SUFFIX.sub("", stem), _MATE_SUFFIX.sub("", stem)} - {stem}:
            mate_stems.setdefault(prefix, []).append(stem)

    read_files = {}
    for name, stem in sample_stems.items():
        file_stems = [stem] if stem in paths_by_stem else sorted(mate_stems.get(stem, []))
        if not file_stems:
            raise FileNotFoundError(_describe_missing_sample(data_directory, stem, paths))
        read_files[name] = [_select_file(paths_by_stem[file_stem]) for file_stem in file_stems]
    return read_files


def load_kmer_counts(comp: Any, k: int) -> tuple[Any, Any, pd.DataFrame]:
    """Count the k-mers of every sample, or load the counts from the cache.

    Parameters
    ----------
    comp : Competition
        The competition whose samples are counted.
    k : int
        Length of the k-mers.

    Returns
    -------
    train_counts : memmap of shape (n_train_samples, 4 ** k)
        Counts of the training samples.
    test_counts : memmap of shape (n_test_samples, 4 ** k), or None
        Counts of the test samples, if there is a test table.
    totals : DataFrame of shape (n_train_samples + n_test_samples, 4)
        Reads and bases before and after filtering, indexed by "train" or "test" and by sample.
    """
    names = {
        split: list(table["filename"].astype(str))
        for split, table in {"train": comp.train, "test": comp.test}.items()
        if table is not None
    }
    read_files = find_read_files(comp.data_dir, names["train"] + names.get("test", []))
    counts, totals = {}, {}
    for split, split_names in names.items():
        split_files = {name: read_files[name] for name in split_names}
        kmer_table = count_samples(split_files, comp.store.cache / "kmers", k=k)
        totals[split] = pd.DataFrame(kmer_table.whole().totals, kmer_table.names, TOTALS)
        counts[split] = kmer_table.counts
    return counts["train"], counts.get("test"), pd.concat(totals)


def _get_stem(name: str) -> str:
    """Remove a file's directory and sequence-file extensions, but no other dotted suffix."""
    return _EXTENSIONS.sub("", re.split(r"[/\\]", name.strip())[-1])


def _read_sample_table(path: Path) -> pd.DataFrame:
    table = read_table(path, exact=["filename"], text=["SubjectID"])
    if (column := match_name("filename", table)) is None:
        raise ValueError(
            f"{path} has no column 'filename'. Its columns are {', '.join(table.columns[:9])}."
        )
    return table.rename(columns={column: "filename"})


def _select_file(paths: list[Path]) -> Path:
    """Select one of several files with the same stem, preferring FASTQ and no compression."""
    if len({path.parent.resolve() for path in paths}) > 1:
        raise ValueError(
            f"{paths[0]} and {paths[-1]} have the same sample name. Remove or rename one."
        )
    return min(
        paths,
        key=lambda path: (".fa" in path.suffixes or ".fasta" in path.suffixes, len(path.name)),
    )


def _describe_missing_sample(data_directory: Path, stem: str, paths: list[Path]) -> str:
    if any(path.suffix.lower() == ".mgb" and _get_stem(path.name) == stem for path in paths):
        return (
            f"{stem}.mgb is MPEG-G, which kit cannot read. Decompress each file to FASTQ with "
            "Genie: `genie run -i X.mgb -o X.mgrec`, `genie transcode-fastq -i X.mgrec -o X.fastq`."
        )
    message = f"There is no FASTQ or FASTA file for the sample {stem} under {data_directory}."
    if any(path.suffix.lower() == ".zip" for path in paths):
        message += " Extract the zip files first."
    return message
