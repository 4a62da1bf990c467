"""Simulated inputs of any size. Each is generated once and cached in the current directory."""

import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from joblib import Memory
from pyarrow import csv
from scipy import sparse
from timing import run_command

import kit
from kit.io.pairs import write_pairs

sys.path += [str(path) for path in Path(__file__).resolve().parents[1].glob("notebooks/*")]
# The documented figures use the default seed. Profile with another, which also changes the shapes.
SEED = int(os.environ.get("KIT_SEED", 1))
_sample_integers = np.random.default_rng(SEED).integers
DECIMALS, READ_LENGTH, WORD_LENGTH, LINE_LENGTH = map(
    int, _sample_integers((3, 100, 4, 60), (9, 251, 9, 81))
)
CARDINALITIES = _sample_integers((2, 10, 100), (10, 50, 301)).tolist()
warnings.simplefilter("ignore", pd.errors.PerformanceWarning)


def cache_on_disk(function):
    return lambda *args: Memory(".inputs", verbose=0).cache(function)(*args)


def sample_table(n_rows, n_columns, seed=SEED):
    """Sample a table with a binary `y`. A tenth of its columns are strings, a tenth integers."""
    rng, n_per_type = np.random.default_rng(seed), n_columns // 10
    columns = {
        f"f{i}": rng.normal(size=n_rows).round(DECIMALS)
        for i in range(n_columns - 2 * n_per_type - 1)
    }
    columns |= {f"n{i}": rng.poisson(3 ** (i % 6), n_rows) for i in range(n_per_type)}
    for i in range(n_per_type):
        levels = [
            f"{prefix}{'abcdefghij'[k % 10] * (k // 10 + 1)}" for prefix in "PQ" for k in range(150)
        ]
        codes = rng.integers(CARDINALITIES[i % 3], size=n_rows)
        columns[f"c{i}"] = pd.Series(levels, dtype=str).array.take(codes)
    columns["day"] = np.datetime64("2020-01-01") + rng.integers(1500, size=n_rows)
    table = pd.DataFrame(columns, copy=False)
    signal = table["f0"] + table["f1"] * (table["f2"] > 0) + (table["c0"] == "Pa")
    table["y"] = (signal + rng.logistic(size=n_rows) > 0).astype(int)
    table["f3"] = table["f3"].mask(rng.random(n_rows) < 0.1)
    return table


make_table = cache_on_disk(sample_table)


def write_competition_files(n_rows, n_columns, n_test_rows):
    """Write a competition's files, in chunks, and return their directory."""
    directory = Path(f"files-{n_rows}-{n_columns}-{n_test_rows}")
    if not directory.exists():
        directory.mkdir()
        id_ranges = {"train": (0, n_rows), "test": (n_rows, n_rows + n_test_rows)}
        for split, (first_id, end_id) in id_ranges.items():
            for start in range(first_id, end_id, 250_000):
                chunk = sample_table(min(250_000, end_id - start), n_columns, SEED + start)
                chunk.insert(0, "id", np.arange(start, start + len(chunk)))
                chunk["day"] = chunk["day"].dt.date
                if split == "test":
                    _append_csv(chunk[["id", "y"]], directory / "truth.csv")
                    _append_csv(chunk[["id"]].assign(y=0.5), directory / "sample_submission.csv")
                    chunk = chunk.drop(columns="y")
                _append_csv(chunk, directory / f"{split}.csv")
    return directory


def _append_csv(chunk, path):
    header = b"" if path.exists() else ",".join(chunk).encode() + b"\n"
    with path.open("ab") as file:
        file.write(header)
        options = csv.WriteOptions(include_header=False, quoting_style="none")
        csv.write_csv(pa.Table.from_pandas(chunk, preserve_index=False), file, options)


def make_competition(n_rows, n_columns, n_test_rows):
    """Create a competition from the template, on the files of `write_competition_files`."""
    name = f"c{n_rows}-{n_columns}-{n_test_rows}"
    if not Path("notebooks", name).exists():
        data_directory = write_competition_files(n_rows, n_columns, n_test_rows)
        run_command("new", name, "--data", data_directory, "--metric", "auc")
    return kit.Competition.load(name)


@cache_on_disk
def make_sentences(n_rows):
    rng = np.random.default_rng(SEED)
    vocabulary = np.array(
        ["".join(rng.choice(list("etaoinshrdlu"), WORD_LENGTH)) for _ in range(30_000)]
    )
    sampled = vocabulary[rng.zipf(1.2, (n_rows, 25)) % len(vocabulary)]
    return pd.DataFrame({"text": [" ".join(row) for row in sampled]})


@cache_on_disk
def make_decamer_table(n_rows):
    import strains

    return strains.to_kaggle_features(strains.simulate_counts(n_rows, seed=SEED)["train"][0])


@cache_on_disk
def make_kmer_counts(n_samples):
    rng = np.random.default_rng(SEED)
    taxa = rng.gamma(0.05, 1, (100, 4**8)).astype("f4")
    return rng.poisson(rng.gamma(0.3, 3, (n_samples, 100)).astype("f4") @ taxa).astype("u4")


@cache_on_disk
def make_blocks(n_rows):
    """Return `X`, `y` and the block ids of candidates, of which 1% are positive."""
    rng = np.random.default_rng(SEED)
    block, y = np.arange(n_rows) // 500, (np.arange(n_rows) % 100 == 0).astype(int)
    X = rng.normal(size=(n_rows, 74)) + rng.normal(0, 0.5, (block[-1] + 1, 74))[block]
    return np.float32(X + np.outer(y, rng.normal(0, 0.5, 74))), y, block


@cache_on_disk
def make_embeddings(n_rows):
    rng = np.random.default_rng(SEED)
    X = rng.standard_normal((n_rows, 320), np.float32)
    return X, sparse.csr_matrix(X @ rng.standard_normal((320, 500), np.float32) > 35, dtype="f4")


def write_annotations(n_proteins):
    """Write an ontology with weights, true terms and scores, and return their directory."""
    if not (directory := Path(f"terms-{n_proteins}").resolve()).exists():
        (directory / "files").mkdir(parents=True)
        rng, ids = np.random.default_rng(SEED), [f"P{i}" for i in range(n_proteins)]
        terms = kit.io.read_obo(write_obo(10_000).rename(directory / "go-basic.obo")).terms
        sampled = np.array([rng.choice(len(terms), 200, replace=False) for _ in ids])
        values, row_offsets = rng.uniform(0.01, 1, sampled.size), np.arange(n_proteins + 1) * 200
        scores = sparse.csr_matrix((values, sampled.ravel(), row_offsets))
        write_pairs(directory / "files/scores.tsv", ids, terms, scores)
        for name, columns in {
            "IA.txt": (terms, rng.exponential(size=len(terms))),
            "truth.tsv": (np.repeat(ids, 8), terms[sampled[:, :8].ravel()]),
        }.items():
            pd.Series(columns[1], columns[0]).to_csv(directory / name, sep="\t", header=False)
    return directory


def write_fastq(n_bases):
    import communities

    if not (path := Path(f"{n_bases}.fq")).exists():
        rng, n_reads = np.random.default_rng(SEED), min(n_bases, 150 * 10**6) // READ_LENGTH
        chunk = communities.simulate_fastq(
            rng.integers(4, size=(n_reads, READ_LENGTH), dtype="u1"), rng
        )
        with path.open("wb") as file:
            file.writelines([chunk] * max(1, round(n_bases / 150e6)))
    return path


def write_fasta(n_records):
    if not (path := Path(f"{n_records}.fasta")).exists():
        rng = np.random.default_rng(SEED)
        letters = np.frombuffer(b"ACDEFGHIKLMNPQRSTVWY", np.uint8)
        lines = [rng.choice(letters, LINE_LENGTH).tobytes() + b"\n" for _ in range(1000)]
        with path.open("wb") as file:
            for i, start in enumerate(rng.integers(980, size=n_records)):
                file.writelines([b">sp|P%d|X OX=9606\n" % i, *lines[start : start + 2 + i % 13]])
    return path


def write_obo(n_terms):
    import proteomes

    if not (path := Path(f"{n_terms}.obo")).exists():
        proteomes.write_obo(path, n_terms, np.random.default_rng(SEED))
    return path
