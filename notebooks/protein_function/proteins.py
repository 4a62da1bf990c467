"""Read CAFA's files: sequences, taxa, terms, the ontology and its weights."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kit.io.fasta import accession, read_fasta
from kit.io.obo import read_obo, read_weights
from kit.io.ontology import Ontology
from kit.io.pairs import read_pairs
from kit.io.tables import place, read_table

_FILE_PATTERNS = {
    "go-basic.obo": r".*\.obo",
    "IA.txt": r"ia\.(txt|tsv|csv)",
    "train_sequences.fasta": r"train_sequences\.fa(sta)?",
    "train_taxonomy.tsv": r".*train_taxonomy\.(tsv|csv|txt)",
    "train_terms.tsv": r".*train_terms\.(tsv|csv|txt)",
    "testsuperset.fasta": r"testsuperset\.fa(sta)?",
    "protein_text.tsv": r"protein_text\.(tsv|csv|txt|parquet)",
}


def find_file(data_directory: Path, name: str, required: bool = True) -> Any:
    """Find one of CAFA's files, uncompressed or gzipped.

    Parameters
    ----------
    data_directory : Path
        Directory to search, together with its Train and Test subdirectories.
    name : str
        Standard name of the file, such as "train_terms.tsv". Common variants also match.
    required : bool
        Raise `FileNotFoundError` if no file matches.

    Returns
    -------
    Path or None
        The file, or None if an optional file does not exist.
    """
    subdirectories = [
        path for path in data_directory.iterdir() if re.match("(?i)train|test", path.name)
    ]
    pattern = rf"(?i)(?!\.){_FILE_PATTERNS[name]}(\.gz)?"
    matches = [
        path
        for directory in [data_directory, *sorted(subdirectories)]
        for path in sorted(directory.glob("*"))
        if re.fullmatch(pattern, path.name)
    ]
    matches = [path for path in matches if path.name == name] or matches
    if len({path.name.removesuffix(".gz") for path in matches}) > 1:
        raise ValueError(f"Both {matches[0]} and {matches[-1]} match {name}. Remove or rename one.")
    if required and not matches:
        raise FileNotFoundError(
            f"There is no {name} in {data_directory}. Pass CAFA's directory with --data."
        )
    return matches[0] if matches else None


def read_ontology(data_directory: Path) -> Ontology:
    """Read the ontology and its weights. This is the `ontology` hook in competition.toml.

    Parameters
    ----------
    data_directory : Path
        Directory of the competition's files.

    Returns
    -------
    Ontology
        Weighted by information accretion, from IA.txt or else from the training terms.
    """
    ontology = read_obo(find_file(data_directory, "go-basic.obo"))
    if weights_path := find_file(data_directory, "IA.txt", required=False):
        return read_weights(weights_path, ontology)
    pairs = read_pairs(find_file(data_directory, "train_terms.tsv"))
    shape = len(pairs.ids), len(ontology.terms)
    labels = pairs.matrix(np.arange(shape[0]), ontology.numbers(pairs.terms, True), shape)
    return ontology.weighted(ontology.accretion(ontology.propagate(labels)))


def read_tables(data_directory: Path) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Read the proteins. This is the `reader` hook in competition.toml.

    Parameters
    ----------
    data_directory : Path
        Directory of the competition's files.

    Returns
    -------
    train : DataFrame of shape (n_train_proteins, 4)
        `EntryID`, `taxon`, `sequence` and space-separated `terms` of the annotated proteins.
    test : DataFrame of shape (n_test_proteins, 3), or None
        The same without `terms`, if there is a test file.
    """
    train = _read_sequences(find_file(data_directory, "train_sequences.fasta"))
    if taxonomy_path := find_file(data_directory, "train_taxonomy.tsv", required=False):
        train["taxon"] = train["EntryID"].map(_read_taxa(taxonomy_path)).fillna(train["taxon"])
    train["terms"] = _read_terms(find_file(data_directory, "train_terms.tsv"), train["EntryID"])
    test_path = find_file(data_directory, "testsuperset.fasta", required=False)
    return train[train["terms"] != ""], _read_sequences(test_path) if test_path else None


def format_shuffled_terms(data_directory: Path, train: pd.DataFrame) -> tuple[Path, bytes]:
    """Format the audit's shuffled labels. This is the `relabel` hook in competition.toml.

    Parameters
    ----------
    data_directory : Path
        Directory of the competition's files.
    train : DataFrame of shape (n_train_proteins, 4)
        The training table, with `terms` shuffled.

    Returns
    -------
    path : Path
        The file of training terms.
    content : bytes
        The content that replaces it in the audit's workspace.
    """
    pairs = train[["EntryID"]].assign(term=train["terms"].str.split()).explode("term")
    content = pairs.to_csv(sep="\t", index=False).encode()
    return find_file(data_directory, "train_terms.tsv"), content


def _read_sequences(path: Path) -> pd.DataFrame:
    records = read_fasta(path)
    taxa = records["header"].str.extract(r"(?:^|\bOX=)(\d+)(?:\s|$)", expand=False).fillna("0")
    return pd.DataFrame({"EntryID": records["id"], "taxon": taxa, "sequence": records["sequence"]})


def _read_terms(path: Path, ids: pd.Series) -> pd.Series:
    """Return the space-separated terms of each protein in `ids`."""
    pairs = read_pairs(path)
    rows = pd.Index(ids).get_indexer(pairs.ids)
    lacks_sequence = rows < 0
    if lacks_sequence.mean() > 0.5:
        reason = "names a protein that has no sequence; over half of the file's proteins have none"
        pairs.refuse(lacks_sequence[pairs.id], reason)
    if lacks_sequence.any():
        warnings.warn(
            f"{lacks_sequence.sum()} proteins in {pairs.path.name} have no sequence and are "
            f"dropped, such as {pairs.ids[lacks_sequence][0]}.",
            stacklevel=1,
        )
    labels = pairs.matrix(rows, np.arange(len(pairs.terms)), (len(ids), len(pairs.terms)))
    terms = pa.array(list(pairs.terms)).take(labels.indices)
    return pc.binary_join(pa.ListArray.from_arrays(labels.indptr, terms), " ").to_pandas()


def _read_taxa(path: Path) -> pd.Series:
    """Return each protein's taxon, indexed by accession."""
    columns = ["EntryID", "taxonomyID"]
    table = read_table(path, names=columns, exact=columns)[columns]
    ids = table["EntryID"].map(accession, na_action="ignore")
    taxa = table["taxonomyID"].str.removesuffix(".0")
    is_conflicting = ids.duplicated() & ~table.duplicated()
    invalid_rows = np.flatnonzero(is_conflicting | ~taxa.fillna("0").str.isdigit())
    if len(invalid_rows):
        row = invalid_rows[0]
        raise ValueError(
            f"{place(path, row, columns)}: {ids[row]} must have exactly one integer taxonomyID."
        )
    return taxa.set_axis(ids)[~ids.duplicated().to_numpy()]
