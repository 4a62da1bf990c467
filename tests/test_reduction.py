import tracemalloc

import numpy as np
import pytest
from helpers import make_competition, make_table
from scipy import sparse
from sklearn import cross_decomposition, decomposition
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from kit.features import PCA, PLS, SVD, Normalizer, clr


def make_counts(row_count, column_count):
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=row_count)
    return rng.poisson(5 * np.exp(rng.normal(size=(4, column_count)))[y]), y


def test_normalizers_follow_their_formulas():
    X = make_counts(9, 5000)[0]
    X[0] = 0
    logs, fractions = np.log1p(X), X / X.sum(axis=1, keepdims=True).clip(1)
    for method, expected in {
        "clr": logs - logs.mean(axis=1, keepdims=True),
        "log_by_column": logs - logs.mean(axis=0),
        "relative": fractions,
        "root": fractions**0.5,
        "tfidf": TfidfTransformer().fit_transform(X).toarray(),
    }.items():
        for matrix in (X, sparse.csr_matrix(X)):
            np.testing.assert_allclose(
                Normalizer(method).fit_transform(matrix), expected, atol=1e-6
            )
    np.testing.assert_allclose(clr(X[1]), logs[1] - logs[1].mean())
    with pytest.raises(ValueError, match="negative"):
        clr([[-1, 2]])


@pytest.mark.parametrize("shape", [(80, 500), (220, 30)])
@pytest.mark.parametrize(
    ("reducer", "reference"),
    [
        (PCA(0.95), decomposition.PCA(0.95)),
        (SVD(10), decomposition.TruncatedSVD(10, algorithm="arpack")),
        (PLS(8), cross_decomposition.PLSRegression(8, scale=False, tol=1e-14, max_iter=9999)),
        (PLS(8, scale=True), cross_decomposition.PLSRegression(8, tol=1e-14, max_iter=9999)),
    ],
)
def test_scores_equal_scikit_learn(shape, reducer, reference):
    X, y = make_counts(*shape)
    expected = reference.fit(clr(X[20:]), np.eye(4)[y[20:]]).transform(clr(X))
    train_scores = reducer.set_params(normalize="clr").fit_transform(X[20:], y[20:])
    np.testing.assert_allclose(abs(reducer.transform(X)), abs(expected), atol=2e-3)
    np.testing.assert_allclose(train_scores, reducer.transform(X[20:]), atol=2e-3)


def test_components_are_capped_at_the_rank():
    X, y = make_counts(6, 900)
    X = np.vstack([X, X])
    widths = [r.fit_transform(X, np.tile(y, 2)).shape[1] for r in (PCA(200), SVD(200), PLS(25))]
    assert widths[:2] == [5, 6] and widths[2] <= 5


def test_a_full_rotation_changes_no_cross_validated_prediction():
    comp = make_competition(frame=make_table(n=90))
    X = np.random.default_rng(0).poisson(9, (90, 3000)) + 3 * (
        make_table(n=90)[["a"]].to_numpy() > 0
    )
    X[:, 40:] -= X[:, 40:].min(axis=1, keepdims=True)
    rotation = SVD(None, normalize="clr").fit(X[:60])
    for reduction in (PCA(0.9), PLS(3), SVD(9), "passthrough"):
        model = make_pipeline(reduction, LogisticRegression(tol=1e-9, max_iter=999))
        full = comp.cross_validate("a", model, clr(X[:60]), clr(X[60:]))
        rotated = comp.cross_validate("b", model, *map(rotation.transform, (X[:60], X[60:])))
        np.testing.assert_allclose(
            [*rotated.oof, *rotated.test], [*full.oof, *full.test], atol=2e-3
        )


def test_a_memory_map_is_never_copied_in_full():
    X = np.memmap("counts", np.uint32, "w+", shape=(200, 4**9))
    X[:, ::999] = make_counts(200, 263)[0]
    tracemalloc.start()
    SVD(None, normalize="tfidf").fit(X).transform(X[:9])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
