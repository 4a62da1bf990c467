"""Align each source of features with the training and test tables, by protein id.

A function that returns a list returns one item for the training table and, if there is a test
table, a second item for it.
"""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import proteins
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from kit.competition.availability import validate_test_features
from kit.io.fasta import accession
from kit.io.inputs import chunks
from kit.io.layout import match_name
from kit.io.tables import read_table


def list_tables(comp: Any) -> list[pd.DataFrame]:
    """List the competition's tables.

    Parameters
    ----------
    comp : Competition
        The competition.

    Returns
    -------
    list of DataFrame
        The training table and, if there is one, the test table.
    """
    return [table for table in (comp.train, comp.test) if table is not None]


def save_embedding_names(comp: Any, names: list[str]) -> None:
    """Record which stored features are the current embeddings, so that stale ones are ignored.

    Parameters
    ----------
    comp : Competition
        The competition that stores the features.
    names : list of str
        Names of stored features. They become the columns of the feature "embeddings".
    """
    comp.save_features("embeddings", pd.DataFrame(True, range(len(comp.train)), names))


def load_embedding_names(comp: Any) -> list[str]:
    """Load the names that `save_embedding_names` recorded.

    Parameters
    ----------
    comp : Competition
        The competition that stores the features.

    Returns
    -------
    list of str
        Names of stored features.
    """
    return list(comp.features("embeddings")[0])


def load_inputs(comp: Any, *names: str) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """Load stored features as the named inputs of a model.

    Parameters
    ----------
    comp : Competition
        The competition that stores the features.
    *names : str
        Names of stored features. "embeddings" expands to all the current embeddings.

    Returns
    -------
    X, X_test : dict of str to matrix of shape (n_proteins, n_features)
        The inputs by name. `X_test` is None if there is no test table.
    """
    X, X_test = {}, {}
    for name in names:
        for key in load_embedding_names(comp) if name == "embeddings" else [name]:
            X[key], X_test[key] = comp.features(key)
    return X, None if comp.test is None else X_test


def iter_published_embeddings(comp: Any) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Read each embedding under `embeddings/` or in the attached Kaggle datasets.

    Parameters
    ----------
    comp : Competition
        The competition whose proteins are looked up.

    Yields
    ------
    name : str
        Name of the embedding's directory.
    matrices : list of ndarray of shape (n_proteins, n_features)
        The embedding of each table's proteins.
    """
    roots = [comp.data_dir / "embeddings", *map(comp.dataset, comp.settings.kaggle.datasets)]
    for directory in sorted({path.parent for root in roots for path in root.rglob("*_ids.npy")}):
        id_paths = sorted(directory.glob("*_ids.npy"))
        matrices = [read_embedding(id_paths, table["EntryID"]) for table in list_tables(comp)]
        if comp.test is not None:
            _validate_test_coverage(comp, id_paths, directory.name)
        yield directory.name, matrices


def read_embedding(id_paths: list[Path], ids: pd.Series) -> np.ndarray:
    """Read the rows of the requested proteins from pairs of id and embedding files.

    Parameters
    ----------
    id_paths : list of Path
        Files named `X_ids.npy`, each with an `X_embeds.npy` beside it. Row order is arbitrary.
    ids : Series of shape (n_proteins,)
        Accessions to look up. At least half of them must have a finite row.

    Returns
    -------
    ndarray of shape (n_proteins, n_features)
        The rows in the order of `ids`. A missing or non-finite row is imputed with the mean.
    """
    has_row, embedding = np.zeros(len(ids), bool), None
    for id_path in id_paths:
        prefix = id_path.name.removesuffix("ids.npy")
        default_path = id_path.with_name(f"{prefix}embeds.npy")
        matrix_path = next(id_path.parent.glob(f"{prefix}embed*.npy"), default_path)
        try:
            file_ids, matrix = _read_accessions(id_path), np.load(matrix_path, mmap_mode="r")
        except (ValueError, EOFError) as error:
            raise ValueError(
                f"{id_path} or {matrix_path.name} is not a NumPy array of strings or numbers "
                f"({error})."
            ) from None
        if embedding is None:
            embedding = np.zeros((len(ids), matrix.shape[-1]), np.float32)
        expected_shape = len(file_ids), embedding.shape[1]
        if matrix.shape != expected_shape:
            raise ValueError(
                f"{matrix_path} must have shape {expected_shape} to match {id_path.name}, "
                f"got {matrix.shape}."
            )
        row_by_id = pd.Series(range(len(file_ids)), file_ids)
        source_rows = ids.map(row_by_id[~row_by_id.index.duplicated()]).to_numpy(float)
        for chunk in chunks(embedding):
            rows = np.flatnonzero(~np.isnan(source_rows[chunk]) & ~has_row[chunk]) + chunk.start
            embedding[rows] = matrix[source_rows[rows].astype(int)]
            has_row[rows] = np.isfinite(embedding[rows]).all(axis=1)

    directory, missing_count = id_paths[0].parent, np.sum(~has_row)
    if embedding is None or has_row.mean() < 0.5:
        raise ValueError(
            f"{directory} has no rows for {missing_count:,} proteins, such as "
            f"{ids[~has_row].iloc[0]}. Check that it was computed for this competition."
        )
    if missing_count:
        print(f"{directory.name} lacks {missing_count:,} proteins, which get the mean row.")
        embedding[~has_row] = embedding.mean(axis=0, where=has_row[:, None], dtype=float)
    return embedding


def compute_composition(sequences: pd.Series) -> np.ndarray:
    """Describe each sequence by its amino acid and dipeptide composition.

    Parameters
    ----------
    sequences : Series of shape (n_proteins,)
        Amino acid sequences.

    Returns
    -------
    ndarray of shape (n_proteins, 421)
        Square roots of the frequencies of 20 amino acids and 400 dipeptides, and the log length.
    """
    code_table = np.full(256, 20)  # Code 20 is any non-standard residue.
    code_table[list(b"ACDEFGHIKLMNPQRSTVWY")] = range(20)
    features = np.empty((len(sequences), 421), np.float32)
    for row, sequence in zip(features, sequences, strict=True):
        codes = code_table[np.frombuffer(sequence.encode(), np.uint8)]
        residue_counts = np.bincount(codes, minlength=21)[:20]
        dipeptide_codes = codes[:-1] * 21 + codes[1:]
        dipeptide_counts = np.bincount(dipeptide_codes, minlength=441).reshape(21, 21)[:20, :20]
        row[:420] = np.sqrt(np.append(residue_counts, dipeptide_counts) / len(codes))
        row[420] = np.log(len(codes))
    return features


def read_texts(comp: Any, path: Path | None = None) -> list[pd.Series]:
    """Read the text of each protein.

    Parameters
    ----------
    comp : Competition
        The competition whose proteins are looked up.
    path : Path, optional
        Table with the columns `EntryID` and `text`. The default is `protein_text.tsv` in the data
        directory, if it exists.

    Returns
    -------
    list of Series of shape (n_proteins,)
        The concatenated text of each table's proteins, or "" for a protein that has none.
    """
    path = path or proteins.find_file(comp.data_dir, "protein_text.tsv", required=False)
    if path is None:
        print("There is no protein_text.tsv, so the text is empty.")
        return [pd.Series("", table.index) for table in list_tables(comp)]
    records = read_table(path, exact=True)
    id_column, text_column = (match_name(name, records) for name in ("EntryID", "text"))
    if id_column is None or text_column is None:
        raise ValueError(
            f"{path} must have the columns EntryID and text, got {', '.join(records)}."
        )
    records = records[[id_column, text_column]].dropna()
    texts = records[text_column].groupby(records[id_column].map(accession)).agg(" ".join)
    return [table["EntryID"].map(texts).fillna("").astype(str) for table in list_tables(comp)]


def compute_tfidf(texts: list[pd.Series], **options: Any) -> list[sparse.csr_matrix]:
    """Fit TF-IDF on the training texts, and transform the texts of each table.

    Parameters
    ----------
    texts : list of Series of shape (n_proteins,)
        The result of `read_texts`.
    **options
        Passed to `TfidfVectorizer`.

    Returns
    -------
    list of csr_matrix of shape (n_proteins, n_tokens)
        The weights. An empty vocabulary gives one column of zeros.
    """
    vectorizer = TfidfVectorizer(
        token_pattern=r"[^\W_]{2,}", sublinear_tf=True, dtype=np.float32, **options
    )
    try:
        return [vectorizer.fit_transform(texts[0]), *map(vectorizer.transform, texts[1:])]
    except ValueError:  # scikit-learn raises this for an empty vocabulary.
        return [sparse.csr_matrix((len(column), 1), dtype=np.float32) for column in texts]


def get_known_terms(comp: Any) -> list[sparse.csr_matrix]:
    """Look up each protein's training annotations, as features for predicting its *other* aspects.

    Many test proteins have no annotations. To match them, the annotations of half of the training
    proteins, selected by a hash of the id, are masked.

    Parameters
    ----------
    comp : Competition
        The competition whose proteins are looked up.

    Returns
    -------
    list of csr_matrix of shape (n_proteins, n_terms)
        Indicators of the terms of each table's proteins.
    """
    train_ids, y = pd.Index(comp.train["EntryID"].astype(str)), comp.problem.y
    is_unmasked = np.array([zlib.crc32(name.encode()) % 2 for name in train_ids], bool)
    row_indices = [np.where(is_unmasked, np.arange(len(train_ids)), -1)]
    if comp.test is not None:
        row_indices.append(train_ids.get_indexer(comp.test["EntryID"].astype(str)))
    # Index -1 selects the appended empty row.
    padded = sparse.vstack([y, sparse.csr_matrix((1, y.shape[1]), dtype=y.dtype)], "csr")
    return [padded[rows] for rows in row_indices]


def _read_accessions(id_path: Path) -> list[str]:
    return [accession(name.strip()) for name in np.load(id_path).astype(str).ravel()]


def _validate_test_coverage(comp: Any, id_paths: list[Path], name: str) -> None:
    """Reject an embedding that the test proteins lack, which mean imputation would conceal."""
    covered_ids = {protein_id for path in id_paths for protein_id in _read_accessions(path)}
    train, test = (
        table["EntryID"].where(table["EntryID"].isin(covered_ids)).to_frame(name)
        for table in list_tables(comp)
    )
    validate_test_features(train, test, comp.settings.training.allow_missing)
