from collections import Counter
from itertools import product
from pathlib import Path

import decamers
import numpy as np
import pandas as pd
import pytest
import strains
from likelihood import LikelihoodClassifier
from near_duplicates import NearDuplicateClassifier
from scipy.special import logsumexp

from kit.simulation import label


def simulate_tables(*args, **options):
    """Return `X`, `y`, `X_test` and `y_test`."""
    (counts, y), (test_counts, y_test) = strains.simulate_counts(*args, **options).values()
    X = decamers.recover_counts(strains.to_kaggle_features(counts))
    X_test = decamers.recover_counts(strains.to_kaggle_features(test_counts))
    return X, y, X_test, y_test


@pytest.fixture(scope="module")
def counts():
    return strains.simulate_counts(400, 3, "independent")["train"][0]


def test_bias_equals_the_distribution_of_random_dna():
    pentamers = Counter(tuple(map(bases.count, "ATGC")) for bases in product("ATGC", repeat=5))
    expected = Counter()
    for (left, left_count), (right, right_count) in product(pentamers.items(), repeat=2):
        expected["A{}T{}G{}C{}".format(*np.add(left, right))] += left_count * right_count / 4**10
    assert dict(zip(decamers.COLUMNS, decamers.BIAS, strict=True)) == pytest.approx(expected)


@pytest.mark.parametrize(
    "convert",
    [lambda table: table, lambda table: table.astype("float32"), lambda table: table.round(6)],
)
def test_counts_are_recovered_exactly_in_any_column_order(counts, convert):
    table = convert(strains.to_kaggle_features(counts)).sample(frac=1, axis=1, random_state=0)
    X = decamers.recover_counts(table.rename(columns=str.lower))
    assert np.array_equal(decamers.get_read_counts(X), counts)
    assert np.array_equal(1_000_000 // X["gcd"], counts.sum(axis=1))


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda table: table.astype("float16"), "insufficient precision"),
        (lambda table: table.round(5), "insufficient precision"),
        (lambda table: table.assign(A2T2G3C3=np.nan), "Row 1 .* is missing"),
        (lambda table: table.assign(A2T2G3C3="x"), "A2T2G3C3 must be numeric"),
        (lambda table: table.iloc[:, 1:], "no column A0T0G0C10"),
    ],
)
def test_values_that_do_not_convert_to_counts_are_rejected(counts, corrupt, message):
    with pytest.raises(ValueError, match=message):
        decamers.recover_counts(corrupt(strains.to_kaggle_features(counts)))


def test_a_further_common_factor_does_not_change_the_depth():
    counts = np.zeros((3, 286), int)
    counts[:, 100:102] = [[50, 50], [505, 495], [50_010, 49_990]]
    X = decamers.recover_counts(strains.to_kaggle_features(counts))
    assert X["gcd"].tolist() == [10_000, 1000, 10]


def test_bias_converts_real_kaggle_rows_to_integers(real_data):
    rows = pd.read_csv(real_data / "bacteria/real_train_head_partial.csv").filter(like="T")
    bias = pd.Series(decamers.BIAS, decamers.COLUMNS)[rows.columns]
    counts = ((rows + bias) * 1e6).round().astype(int)
    assert np.gcd.reduce(counts.to_numpy(), axis=1).tolist() == [0, 1000, 1, 1, 0]


def test_shared_random_numbers_produce_duplicates_and_near_duplicates():
    X, y, X_test, y_test = simulate_tables(8000, 5, "kaggle", n_streams=8)
    probabilities = NearDuplicateClassifier().fit(X, y).predict_proba(X_test)
    assert 0.3 < X.duplicated().mean() < 0.45
    assert np.mean(probabilities.max(axis=1) == 1) > 0.4
    assert np.mean(probabilities.argmax(axis=1) == y_test) > 0.98


def test_independent_reads_produce_no_duplicates_or_near_duplicates():
    X, y, X_test, y_test = simulate_tables(8000, 5, "independent", n_streams=8)
    probabilities = NearDuplicateClassifier().fit(X, y).predict_proba(X_test)
    assert not X.duplicated().any()
    assert np.mean(probabilities.max(axis=1) == 1) < 0.002
    assert np.mean(probabilities.argmax(axis=1) == y_test) > 0.75


def test_likelihood_adapts_to_test_strains_and_approaches_bayes_accuracy():
    X, y, X_test, y_test = simulate_tables(8000, 7, "independent")
    model, spectra = LikelihoodClassifier().fit(X, y), strains.load_spectra("test").to_numpy()
    fitted_error = np.abs(model.spectra_ - spectra).sum()
    assert np.abs(model.adapt_spectra(X_test) - spectra).sum() < fitted_error / 3

    counts = decamers.get_read_counts(X_test)
    log_likelihoods = [
        counts @ np.log((1 - rate) * spectra + rate * decamers.BIAS + 1e-300).T
        for rate in strains.ERROR_RATES
    ]
    bayes_accuracy = np.mean(logsumexp(log_likelihoods, axis=0).argmax(axis=1) == y_test)
    assert model.score(X_test, y_test) > bayes_accuracy - 0.005


def test_simulate_is_seeded_and_overwrites_nothing(cli):
    options = ["--size", 60, "--mode", "independent"]
    for directory in "ab":
        assert cli("simulate", "bacteria", "-o", directory, *options)[0] == 0
    assert Path("a/train.csv").read_bytes() == Path("b/train.csv").read_bytes()
    assert pd.read_csv("a-truth.csv")["row_id"].equals(pd.read_csv("a/test.csv")["row_id"])
    assert "already exists" in cli("simulate", "bacteria", "-o", "a", "--size", 60)[1]
    assert "kaggle or independent" in cli("simulate", "bacteria", "-o", "c", "--mode", "x")[1]
    assert not Path("c").exists()


@pytest.mark.notebooks
def test_notebooks_score_well_on_small_simulated_files(cli):
    Path("files").mkdir()
    truth = strains.write_files(Path("files"), size=3000, seed=9, n_streams=3)
    truth.to_csv("truth.csv", index=False)
    label(Path("files"))
    exit_code, output = cli("run", "bacteria", "--data", "files")
    assert exit_code == 0, output
    assert "Simulated data" in Path("data/bacteria/reports/08_ensemble.html").read_text()
    score = cli("score", "bacteria", "submissions/bacteria/submission.csv", "--truth", "truth.csv")
    assert float(score[1].split()[1]) > 0.97
