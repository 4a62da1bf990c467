import gzip
import json
from pathlib import Path

import candidates
import families
import numpy as np
import pandas as pd
import pytest
from neighbours import BlockNearestNeighbor, TreeSelector
from scipy.optimize import minimize
from sklearn.svm import SVC

import kit
from kit.features import BlockScaler
from kit.metrics import block_scores
from kit.models import BlockAverage, KernelSVM, LightGBM, ListwiseNetwork, RankingSVM, SecondLook


def make_blocks(n_blocks=24, block_size=120, seed=0):
    """Return standardised features, labels and block ids, with the rows shuffled."""
    table = families.simulate_blocks(n_blocks, block_size, np.random.default_rng(seed), 10)
    table = table.sample(frac=1, random_state=0)
    X = table.iloc[:, 3:].to_numpy()
    return (X - X.mean(0)) / X.std(0), table["label"].to_numpy(), table["block"].to_numpy()


def compute_reference_scores(block, y, score):
    """Compute TOP1, RKL, RMS and APR directly from their definitions."""
    results = []
    for block_id in set(block):
        labels, values = y[block == block_id], np.float32(score[block == block_id])
        precision_sum = 0
        for value in set(values[labels == 1]):
            n_tied, tied_positives = np.sum(values == value), labels[values == value].sum()
            n_above, positives_above = np.sum(values > value), labels[values > value].sum()
            for offset in range(n_tied):
                n_hits = positives_above + 1 + offset * (tied_positives - 1) / max(n_tied - 1, 1)
                precision_sum += tied_positives / n_tied * n_hits / (n_above + offset + 1)
        top1 = labels[values == values.max()].all()
        rkl = np.sum(values >= values[labels == 1].min()) if labels.any() else len(labels)
        rms = np.sqrt(np.mean((labels - values) ** 2))
        results.append([top1, rkl, rms, precision_sum / max(labels.sum(), 1)])
    return np.mean(results, axis=0)


@pytest.mark.parametrize("seed", range(20))
def test_block_scores_match_the_reference_with_ties_and_negative_values(seed):
    rng = np.random.default_rng(seed)
    block, y = rng.integers(5, size=60), (rng.random(60) < 0.2).astype(int)
    score = rng.choice([-3e38, -1, -0.0, 0, 1e-30, 0.5, 0.5 + 1e-12, 2, 1e9], 60)
    actual = list(block_scores(block, y, score).values())
    np.testing.assert_allclose(actual, compute_reference_scores(block, y, score), rtol=1e-6)


def test_block_scaler_matches_pandas_with_missing_values_ties_and_constants():
    rng = np.random.default_rng(0)
    X, block = pd.DataFrame(rng.integers(5, size=(50, 3)), dtype=float), np.arange(50) % 4
    X.iloc[::7, 0], X[2] = np.nan, 0.1
    grouped = X.groupby(block)
    z = (X - grouped.transform("mean")) / grouped.transform("std", ddof=0)
    z[2] = 0
    np.testing.assert_allclose(BlockScaler().transform(X, block), z, atol=1e-6)
    ranks = (grouped.rank() - 0.5) / grouped.transform("count")
    np.testing.assert_allclose(BlockScaler("rank").transform(X, block), ranks, atol=1e-6)
    with pytest.raises(ValueError, match="group"):
        BlockScaler().transform(X)


def test_ranking_svm_matches_a_generic_optimizer():
    X, y, block = make_blocks(8)

    def compute_loss(parameters):
        coef, offsets = parameters[:10], parameters[10:]
        slack = np.maximum(1 - (2 * y - 1) * (X @ coef + offsets[block - 1]), 0)
        return coef @ coef / 2 + 0.1 * np.where(y, 5, 1) @ slack**2

    expected = minimize(compute_loss, np.zeros(18)).x[:10]
    np.testing.assert_allclose(RankingSVM(0.1, 5).fit(X, y, block).coef_, expected, atol=0.02)


def test_kernel_svm_on_all_rows_matches_scikit_learn():
    X, y, _ = make_blocks(6)
    model = KernelSVM(C=1, gamma=1, hard=100).fit(X, y)
    expected = SVC(gamma=model.gamma_).fit(X, y).decision_function(X)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=0.01)


RANKERS = [
    BlockNearestNeighbor(k=[4, 8]),
    BlockAverage([RankingSVM(), KernelSVM()]),
    SecondLook(LightGBM(objective="lambdarank", n_estimators=60, patience=None), weigh=False),
    SecondLook(ListwiseNetwork(hidden=[16], epochs=3), weigh=False),
]


@pytest.mark.parametrize("ranker", RANKERS, ids=range(4))
def test_rankers_learn_and_ignore_the_order_of_rows_and_other_blocks(ranker):
    X, y, block = make_blocks()
    is_test = block > 16
    model = ranker.fit(X[~is_test], y[~is_test], block[~is_test])
    X_test, y_test, test_block = X[is_test], y[is_test], block[is_test]
    probabilities = model.predict_proba(X_test, test_block)[:, 1]
    assert block_scores(test_block, y_test, probabilities)["apr"] > 0.6
    reversed_rows = np.flatnonzero(test_block == 20)[::-1]
    actual = model.predict_proba(X_test[reversed_rows], test_block[reversed_rows])[:, 1]
    np.testing.assert_allclose(actual, probabilities[reversed_rows], atol=1e-4)


def test_nearest_blocks_outperform_controls_when_blocks_have_opposite_effects():
    rng, block = np.random.default_rng(0), np.arange(4000) // 100
    X, sign = rng.normal(size=(4000, 4)), block % 2 * 2 - 1
    y = (X[:, 0] * sign > 1.3).astype(int)
    X[:, 0] += 5 * sign
    assert TreeSelector().fit(X, y, block).get_support().tolist() == [True, False, False, False]
    is_train, apr = block < 30, {}
    for selection in ("nearest", "random", "all"):
        model = BlockNearestNeighbor(k=[5], selection=selection)
        model.fit(X[is_train], y[is_train], block[is_train])
        scores = model.decision_function(X[~is_train], block[~is_train])
        apr[selection] = block_scores(block[~is_train], y[~is_train], scores)["apr"]
    assert apr["nearest"] > 0.95 and max(apr["random"], apr["all"]) < 0.8


def test_lambdarank_accepts_a_block_of_over_10000_rows():
    X = np.random.default_rng(0).normal(size=(25_000, 2))
    y, block = (X[:, 0] > 2.5).astype(int), np.minimum(np.arange(25_000) % 50, 1)
    model = LightGBM(objective="lambdarank", n_estimators=20, patience=None).fit(X, y, groups=block)
    assert block_scores(block, y, model.predict_proba(X)[:, 1])["apr"] > 0.8


DAT_TEXT = "".join(
    f"{7 + i // 4}\t{100 + i}\t{int(i % 4 == 0)}\t{i}.5\t-0.350\n" for i in range(12)
)


@pytest.mark.parametrize(
    "text",
    [
        DAT_TEXT.replace("\t", " "),
        "  " + DAT_TEXT.replace("\t", "   ").replace("\n", " \n  "),
        DAT_TEXT.replace("\t", ","),
        DAT_TEXT.replace("7\t1", "7.0\t1"),
        DAT_TEXT.replace("\t", ";").replace(".", ","),
        DAT_TEXT.replace("\n", "\t\r\n"),
        "\ufeff" + DAT_TEXT,
        "\n\n" + DAT_TEXT.replace("\n", "\n\n"),
        "Protein homology\n\nquery\tcase\tclass\ta\tb\n" + DAT_TEXT,
        "0\t1\t2\t3\t4\n" + DAT_TEXT,
    ],
)
def test_dat_files_parse_identically_in_every_layout(text):
    Path("bio_train.dat.gz").write_bytes(gzip.compress(text.encode()))
    table, test = candidates.read_tables(Path())
    expected = [[7 + i // 4, 100 + i, int(i % 4 == 0), i + 0.5, -0.35] for i in range(12)]
    assert test is None and table.to_numpy().tolist() == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\t2.5", "\tabc", "line 3: x1 is 'abc'"),
        ("11.5\t-0.350\n", "11.5\t0\nTotal\t\t\t9\t9\n", "line 13 is a row of totals"),
        ("104\t1", "104\t?", "line 5: label"),
        ("\t103", "\t102", "line 4: example .* repeated"),
        ("11.5\t-0.350\n", "11", "line 12 has 4 fields"),
        ("\t0.5\t-0.350", "", "line 1 has 3 fields"),
    ],
)
def test_invalid_dat_file_is_rejected_with_its_line_number(old, new, message):
    Path("bio_train.dat").write_text(DAT_TEXT.replace(old, new))
    with pytest.raises(ValueError, match=message):
        candidates.read_tables(Path())


def test_submission_lines_are_block_example_prediction(cli):
    cli("simulate", "homology", "-o", "files", "--size", 5)
    comp = kit.Competition.load("homology", data="files")
    comp.prepare(save_data_directory=True)
    run = comp.cross_validate("svm", RankingSVM(), *comp.inputs())
    path = comp.write_submission(run)
    lines, truth = path.read_text().splitlines(True), pd.read_csv("files-truth.csv")
    submission = np.loadtxt(path)
    assert path.name == "submission.txt" and np.array_equal(submission[:, :2], truth.iloc[:, :2])
    truth.to_csv("headerless.txt", sep=" ", header=False, index=False)
    for file in ("files-truth.csv", "headerless.txt"):
        expected = compute_reference_scores(
            submission[:, 0], truth["label"].to_numpy(), submission[:, 2]
        )[1]
        assert comp.score(path, file)["score"] == pytest.approx(expected)
    for text, message in {
        "".join(lines[::-1]): "is valid",
        "".join(lines[1:]): "missing 1 of",
        "block example prediction\n" + "".join(lines): "line 1 is a header",
        "".join(lines).replace(" ", ","): "needs spaces",
        "9" + "".join(lines): "line 1, column 'block'",
    }.items():
        Path("other.txt").write_text(text)
        assert message in cli("check", "homology", "other.txt")[1]


@pytest.mark.notebooks
def test_notebooks_write_a_submission_for_each_metric(cli):
    Path("files").mkdir()
    truth = families.write_files(Path("files"), size=9, block_size=80, n_features=6)
    truth.to_csv("truth.csv", index=False)
    settings = kit.Competition.load("homology").paths.settings
    settings.write_text(settings.read_text().replace("count = 5", "count = 2"))
    exit_code, output = cli("run", "homology", "--data", "files")
    assert exit_code == 0, output
    for suffix in ("", "-top1", "-rkl", "-rms", "-apr"):
        assert cli("check", "homology", f"submissions/homology/submission{suffix}.txt")[0] == 0
    path = "submissions/homology/submission.txt"
    output = cli("score", "homology", path, "--truth", "truth.csv", "--json")[1]
    assert json.loads(output)["score"] < 25  # A random ranking scores about 60.
    runs = json.loads(cli("runs", "homology", "--json")[1])
    assert next(run for run in runs if run["name"] == "ensemble")["comparable"]
