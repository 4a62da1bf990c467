"""The modules and notebooks of the microbiome competition."""

import json
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import communities
import dna2vec
import numpy as np
import pandas as pd
import pytest
import samples
from federated import FedAvg
from federated_client import Client
from heads import CalibratedClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import cosine_similarity

from kit.features import count_kmers


def create_empty_files(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def make_study(sample_count=240, seed=0):
    """Return X, y and subjects, with three overlapping classes and one class for each subject."""
    rng = np.random.default_rng(seed)
    subjects = np.arange(sample_count) // 10
    y = subjects % 3
    return 7 + np.eye(3, 40)[y] * 2 + rng.normal(size=(sample_count, 40)), y, subjects


def get_kmer_index(kmer):
    return int(kmer.translate(str.maketrans("ACGT", "0123")), 4)


def test_samples_are_matched_to_read_files():
    create_empty_files("a/x.1.D7.fastq.gz", "a/s_1.fq", "a/s_2.fq")
    create_empty_files("b/t_S3_L001_R1_001.FASTQ.GZ", "b/t_S3_L001_R2_001.FASTQ.GZ")
    create_empty_files("b/u.fq", "b/u.fq.gz", "b/u_1.fq", "b/._u.fq", "b/v.mgb")
    actual = samples.find_read_files(Path(), ["x.1.D7.mgb", "s", "t", "u.mgb", "u_1"])
    assert [len(paths) for paths in actual.values()] == [1, 2, 2, 1, 1]
    assert actual["u.mgb"] == [Path("b/u.fq")]
    with pytest.raises(FileNotFoundError, match="Decompress"):
        samples.find_read_files(Path(), ["v.mgb"])
    with pytest.raises(FileNotFoundError, match="sample w"):
        samples.find_read_files(Path(), ["w"])
    create_empty_files("a/u.fastq", "reads.zip")
    with pytest.raises(ValueError, match="the same sample name"):
        samples.find_read_files(Path(), ["u"])
    with pytest.raises(FileNotFoundError, match="Extract the zip files"):
        samples.find_read_files(Path(), ["w"])


def test_test_ids_are_formatted_as_in_the_sample_submission():
    Path("Train.csv").write_text("FileName;SampleType;SubjectID\n007.mgb;a;01\n008.mgb;b;1\n")
    Path("Test.csv").write_text("filename\nx.fastq.gz\n010.mgb\n")
    Path("SampleSubmission.csv").write_text("filename,a,b\n010,0,0\nx.mgb,0,0\n")
    train, test, _ = samples.read_tables(Path())
    assert train["filename"].tolist() == ["007", "008"] and train["SubjectID"].nunique() == 2
    assert test["filename"].tolist() == ["x.mgb", "010"]


def test_mean_embedding_equals_the_mean_over_kmer_occurrences():
    rng = np.random.default_rng(0)
    vectors = {"".join(kmer): rng.normal(size=2).round(3) for kmer in product("TGCA", repeat=3)}
    lines = [f"{token} {x} {y}" for token, (x, y) in (vectors | {"ACGT": (9, 9)}).items()]
    Path("v.w2v").write_text("\n".join(["65 2", *lines, ""]))
    read = "".join(rng.choice(list("ACGT"), 99))
    Path("r.fa").write_text(f">r\n{read}\n")
    counts = count_kmers("r.fa", 3)
    actual = dna2vec.compute_mean_embedding(counts[None], dna2vec.read_vectors(Path("v.w2v"), 3))
    expected = np.mean([vectors[read[i : i + 3]] for i in range(97)], axis=0)
    np.testing.assert_allclose(actual[0], expected, atol=1e-6)
    trained_vectors = dna2vec.train_vectors([Path("r.fa")], 3)
    assert np.array_equal(trained_vectors.any(axis=1), counts > 0)


def test_trained_vectors_are_similar_for_kmers_of_one_genome():
    rng = np.random.default_rng(0)
    genomes = ["".join(rng.choice(list("ACGT"), 40)) for _ in range(6)]
    Path("r.fa").write_text("".join(f">r\n{genome}\n" for genome in genomes) * 300)
    vectors = dna2vec.train_vectors([Path("r.fa")], 8, vector_size=12)
    left, right = (
        vectors[[get_kmer_index(genome[start : start + 8]) for genome in genomes]]
        for start in (15, 17)
    )
    assert cosine_similarity(left, right).argmax(axis=1).tolist() == list(range(6))


@pytest.mark.parametrize("text", ["", "2 2\nAAA 1 2\n", "2 2\nAAA 1 2\nAAC 1", "AAA 1 2\n"])
def test_truncated_or_malformed_vector_files_are_rejected(text):
    Path("v.w2v").write_text(text)
    with pytest.raises(ValueError, match="word2vec's text format"):
        dna2vec.read_vectors(Path("v.w2v"), 3)


def test_calibration_corrects_overconfidence_and_predicts_the_prior_without_reads():
    X, y, subjects = make_study(90)
    X_test, y_test, _ = make_study(900, seed=1)
    estimator = LogisticRegression(C=1e4, max_iter=999)
    read_counts = np.full((900, 1), 5000)
    model = CalibratedClassifier(estimator)
    model.fit({"features": X, "reads": read_counts[:90]}, y, groups=subjects)
    calibrated = model.predict_proba({"features": X_test, "reads": read_counts})
    uncalibrated = estimator.fit(X, y).predict_proba(X_test)
    assert log_loss(y_test, calibrated) < 0.6 * log_loss(y_test, uncalibrated)
    without_reads = model.predict_proba({"features": X_test, "reads": 0 * read_counts})
    np.testing.assert_allclose(without_reads, 1 / 3)


def test_federated_training_groups_by_subject_and_nears_the_centralised_optimum(monkeypatch):
    X, y, subjects = make_study()
    X_test, y_test, _ = make_study(900, seed=1)
    client_sizes, compute_update = set(), Client.compute_update

    def record_client_size(client, *args):
        client_sizes.add(len(client.y))
        return compute_update(client, *args)

    monkeypatch.setattr(Client, "compute_update", record_client_size)
    model = FedAvg(clients=4).fit(X, y, subjects)
    assert client_sizes == {60}
    assert sum(len(set(subjects[indices])) for indices in model.client_indices_) == 24
    mean, scale = X.mean(axis=0), X.var(axis=0).sum() ** -0.5
    baseline = LogisticRegression(C=1 / (model.penalty * len(y))).fit((X - mean) * scale, y)
    expected = log_loss(y_test, baseline.predict_proba((X_test - mean) * scale))
    assert log_loss(y_test, model.predict_proba(X_test)) == pytest.approx(expected, rel=0.05)


@pytest.mark.skipif(not find_spec("flwr"), reason="needs the federated extra")
def test_flower_backend_matches_the_in_process_backend():
    expected = FedAvg(clients=4, rounds=25).fit(*make_study()).coef_
    actual = FedAvg(clients=4, rounds=25, flower=True).fit(*make_study()).coef_
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert abs(expected).max() > 1


@pytest.mark.notebooks
def test_notebooks_run_on_a_real_study_or_else_a_simulated_one(cli, request):
    try:
        data_directory = request.getfixturevalue("real_data") / "microbiome/body-sites"
        max_log_loss = 1.0
    except pytest.skip.Exception:
        data_directory, max_log_loss = Path("files"), 1.3
        data_directory.mkdir()
        communities.write_dataset(data_directory, size=48, median_depth=300, subject_count=3)
    exit_code, output = cli("run", "microbiome", "--data", data_directory)
    assert exit_code == 0 and "too few groups" in output, output
    runs = pd.DataFrame(json.loads(cli("runs", "microbiome", "--json")[1])).set_index("name")
    assert runs.loc["ensemble", "cv"] < max_log_loss and cli("check", "microbiome")[0] == 0
