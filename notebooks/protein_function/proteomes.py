"""Simulate an ontology, and protein families with similar sequences, embeddings and terms."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from kit.io.obo import read_obo
from kit.io.ontology import Ontology
from kit.simulation import label

_NAMESPACE_FRACTIONS = {
    "biological_process": 0.6,
    "cellular_component": 0.15,
    "molecular_function": 0.25,
}
_RESIDUES = np.frombuffer(b"ACDEFGHIKLMNPQRSTVWY", np.uint8)
_EMBEDDING_WIDTHS = {"prot_t5": 1024, "esm2": 1280, "ankh": 1536}
_LATENT_WIDTH = 32


def write_obo(path: Path, term_count: int, rng: np.random.Generator) -> None:
    """Write an ontology of three trees, in which every fifth term has a second parent.

    Parameters
    ----------
    path : Path
        Output file.
    term_count : int
        Number of terms, before each aspect's fraction is rounded down.
    rng : Generator
        Source of the parents.
    """
    stanzas: list[str] = []
    for namespace, fraction in _NAMESPACE_FRACTIONS.items():
        root = len(stanzas)
        for i in range(int(term_count * fraction)):
            lines = [
                "[Term]",
                f"id: GO:{root + i:07}",
                f"name: simulated {root + i}",
                f"namespace: {namespace}",
            ]
            if i > 0:
                parent, second_parent = root + rng.integers(i // 5, i // 3 + 1, 2)
                lines.append(f"is_a: GO:{parent:07}")
                if i % 5 == 0:
                    lines.append(f"relationship: part_of GO:{second_parent:07}")
            stanzas.append("\n".join(lines))
    path.write_text("format-version: 1.2\n\n" + "\n\n".join(stanzas) + "\n")


def write_dataset(
    output_directory: Path,
    size: int = 142_246,
    seed: int = 0,
    embedding_widths: dict[str, int] = _EMBEDDING_WIDTHS,
) -> pd.DataFrame:
    """Write simulated proteins in CAFA 5's layout.

    Parameters
    ----------
    output_directory : Path
        Existing, empty directory.
    size : int
        Number of training proteins, from 100 to 500,000. The test set has nearly as many.
    seed : int
        Seed of the random number generator.
    embedding_widths : dict of str to int
        Name and number of columns of each embedding.

    Returns
    -------
    DataFrame of shape (n_annotations, 3)
        The `EntryID`, `term` and `aspect` of each true annotation of the test proteins.
    """
    if not 100 <= size <= 500_000:
        raise ValueError(f"size must be between 100 and 500,000 training proteins, got {size}.")
    rng = np.random.default_rng(seed)
    train_directory = output_directory / "Train"
    test_directory = output_directory / "Test (Targets)"
    train_directory.mkdir()
    test_directory.mkdir()
    write_obo(train_directory / "go-basic.obo", int(np.clip(size // 3, 150, 43_000)), rng)
    ontology = read_obo(train_directory / "go-basic.obo")

    protein_count, family_count = size + round(size * 141_865 / 142_246), size // 12
    ids = np.array([f"S{i:06}" for i in range(protein_count)])
    families = rng.integers(family_count, size=protein_count)
    taxa = rng.geometric(0.05, protein_count) + 100
    taxonomy = pd.DataFrame({"EntryID": ids, "taxonomyID": taxa})
    taxonomy[:size].to_csv(train_directory / "train_taxonomy.tsv", sep="\t", index=False)

    family_terms = _sample_family_terms(ontology, family_count, rng)
    labels = _sample_labels(ontology, family_terms[families], rng)
    train_terms = _tabulate_labels(ontology, labels[:size], ids[:size])
    train_terms.to_csv(train_directory / "train_terms.tsv", sep="\t", index=False)
    weights = pd.Series(ontology.accretion(labels[:size]), ontology.terms)
    weights.to_csv(output_directory / "IA.txt", sep="\t", header=False)

    texts = [f"family{family} topic{family % 40} word{rng.integers(500)}" for family in families]
    has_text = rng.random(protein_count) < 0.5
    text_table = pd.DataFrame({"EntryID": ids, "text": np.where(has_text, texts, "")})
    text_table.to_csv(output_directory / "protein_text.tsv", sep="\t", index=False)

    sequences = _simulate_sequences(families, family_count, rng)
    records = [
        f">{name}\t{taxon}\n{sequence}\n"
        for name, taxon, sequence in zip(ids, taxa, sequences, strict=True)
    ]
    (train_directory / "train_sequences.fasta").write_text("".join(records[:size]))
    # As in Kaggle's file, one test record is duplicated.
    (test_directory / "testsuperset.fasta").write_text("".join(records[size:] + records[-1:]))

    # Families with terms in common get similar embeddings, as they do from a language model.
    latent = rng.normal(size=(len(ontology.terms), _LATENT_WIDTH))[family_terms].mean(axis=1)
    for name, width in embedding_widths.items():
        directory = output_directory / "embeddings" / name
        _write_embedding(directory, ids, latent[families], size, width, rng)
    return _tabulate_labels(ontology, labels[size:], ids[size:])


def write_demo(output_directory: Path) -> None:
    """Write the 400-protein dataset that `--demo` uses.

    Parameters
    ----------
    output_directory : Path
        Existing, empty directory.
    """
    write_dataset(output_directory, size=400, embedding_widths={"simulated": 32})
    label(output_directory)


def _sample_family_terms(
    ontology: Ontology, family_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw three terms in each aspect for each family, as indices of shape (family_count, 9)."""
    return np.hstack(
        [
            span.start + (len(span) * rng.random((family_count, 3)) ** 3).astype(int)
            for span in ontology.aspects.values()
        ]
    )


def _sample_labels(
    ontology: Ontology, candidate_terms: np.ndarray, rng: np.random.Generator
) -> sparse.csr_matrix:
    """Annotate each protein with at least one of its nine candidate terms, and propagate."""
    protein_count = len(candidate_terms)
    has_aspect = np.repeat(rng.random((protein_count, 3)) < 0.7, 3, axis=1)
    has_term = has_aspect & (rng.random((protein_count, 9)) < 0.6)
    has_term[~has_term.any(axis=1), 0] = True
    rows, terms = has_term.nonzero()[0], candidate_terms[has_term]
    shape = protein_count, len(ontology.terms)
    labels = sparse.csr_matrix((np.ones(len(rows), np.int8), (rows, terms)), shape)
    return ontology.propagate(labels)


def _tabulate_labels(
    ontology: Ontology, labels: sparse.csr_matrix, ids: np.ndarray
) -> pd.DataFrame:
    """Return one row of EntryID, term and aspect for each label."""
    rows, terms = labels.nonzero()
    aspects = np.repeat(list(ontology.aspects), list(map(len, ontology.aspects.values())))
    return pd.DataFrame(
        {
            "EntryID": pd.Categorical.from_codes(rows, ids),
            "term": pd.Categorical.from_codes(terms, ontology.terms),
            "aspect": pd.Categorical(aspects)[terms],
        }
    )


def _simulate_sequences(
    families: np.ndarray, family_count: int, rng: np.random.Generator
) -> list[str]:
    """Derive each protein's sequence from its family's ancestor by random substitutions."""
    ancestors = [rng.choice(_RESIDUES, rng.integers(60, 240)) for _ in range(family_count)]
    sequences = []
    for family in families:
        ancestor = ancestors[family]
        is_conserved = rng.random(len(ancestor)) < rng.uniform(0.3, 0.95)
        residues = np.where(is_conserved, ancestor, rng.choice(_RESIDUES, len(ancestor)))
        sequences.append(residues.tobytes().decode())
    return sequences


def _write_embedding(
    directory: Path,
    ids: np.ndarray,
    latent: np.ndarray,
    train_count: int,
    width: int,
    rng: np.random.Generator,
) -> None:
    """Write a noisy random projection of the proteins' latent vectors, in shuffled order."""
    directory.mkdir(parents=True)
    projection = rng.standard_normal((_LATENT_WIDTH, width), np.float32)
    splits = {"train": np.arange(train_count), "test": np.arange(train_count, len(ids))}
    for split, rows in splits.items():
        rows = rng.permutation(rows)
        noise = rng.normal(0, 0.3, (len(rows), _LATENT_WIDTH))
        embedding = np.float32(latent[rows] + noise) @ projection
        embedding += rng.standard_normal(embedding.shape, np.float32)
        np.save(directory / f"{split}_ids.npy", ids[rows])
        np.save(directory / f"{split}_embeds.npy", embedding.astype(np.float16))
