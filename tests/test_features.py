import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

from kit import features, plots
from kit.features.tfidf import TermVectorizer
from kit.io import row_hashes
from kit.io.column_types import infer_column_types


def make_mixed_table(row_count=200, seed=0):
    rng = np.random.default_rng(seed)
    words = ["red", "boat", "sinks", "fast", "near", "shore", "storm", "calm"]
    frame = pd.DataFrame(
        {
            "amount": rng.choice([*rng.normal(size=40), np.nan, np.inf], row_count),
            "port": rng.choice(["S", "C", "NA"], row_count),
            "cabin": [f"{'ABC'[i % 3]}/{rng.integers(50)}/{'PS'[i % 2]}" for i in range(row_count)],
            "when": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(rng.integers(9000, size=row_count), "h"),
            "note": [" ".join(rng.choice(words, 5)) for _ in range(row_count)],
            "empty": np.nan,
        }
    )
    frame.loc[::17, ["cabin", "when", "note", "port"]] = None
    return frame


def test_column_types_are_inferred():
    actual = infer_column_types(make_mixed_table()).tolist()
    assert actual == ["number", "category", "code", "date", "text", "number"]


def test_transformers_chain_and_transform_each_row_independently():
    names = "GapCount GroupAggregates DateParts CodeParts TextSummary FrequencyEncoder ColumnPairs"
    steps = make_pipeline(*(getattr(features, name)() for name in [*names.split(), "Categories"]))
    train = make_mixed_table().set_axis(np.arange(200)[::-1] * 3)
    expected = steps.fit_transform(train)
    for rows in ([0], [5, 3]):
        pd.testing.assert_frame_equal(
            steps.transform(train.iloc[rows]), expected.iloc[rows], check_dtype=False
        )
    matrix = (
        features.ScaledMatrix(bins=4)
        .fit(expected)
        .transform(steps.transform(make_mixed_table(seed=1)))
    )
    assert np.isfinite(matrix).all() and np.abs(matrix).max() <= 6


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        (["0034_02", "0034_01", "0035_01"], {"x_1": 34, "x_2": 2, "x_1_count": 2}),
        (["C85", "B5", "E101"], {"x_1": "C", "x_2": 85}),
        (["1,248 cc", "998 cc", "23.5 cc"], {"x_1": "cc", "x_2": 1248}),
        (["-3.5", "12"], {"x_2": -3.5}),
    ],
)
def test_codes_are_split_into_fields(codes, expected):
    first = features.CodeParts("x").fit_transform(pd.DataFrame({"x": codes})).iloc[0]
    assert first[list(expected)].to_dict() == expected


def test_dates_become_calendar_fields_and_differences():
    frame = pd.DataFrame({"a": ["2024-02-29 13:00", "2023-01-02 00:00"], "b": ["2024-03-02", None]})
    first = features.DateParts().fit_transform(frame).iloc[0]
    assert first[["a_year", "a_day_of_week", "a_day_of_year", "a_hour"]].tolist() == [
        2024,
        3,
        60,
        13,
    ]
    assert first["b_after_a"] == pytest.approx(35 / 24)


def test_group_aggregates_equal_pandas():
    frame = make_mixed_table().replace(np.inf, np.nan)
    step = features.GroupAggregates("port", "amount", ["max", "offset"])
    actual, groups = step.fit_transform(frame), frame.groupby("port", dropna=False)["amount"]
    np.testing.assert_allclose(actual["amount_max_by_port"], groups.transform("max"))
    np.testing.assert_allclose(
        actual["amount_offset_by_port"], frame["amount"] - groups.transform("mean")
    )
    assert step.transform(frame.assign(port="new"))["amount_max_by_port"].isna().all()


def test_target_encoding_is_a_shrunk_mean_and_zero_for_unseen_levels():
    step = features.TargetEncoder(smoothing=2).fit(
        pd.DataFrame({"k": list("aaabb")}), [1, 2, 3, 7, 7]
    )
    actual = step.transform(pd.DataFrame({"k": list("abz")}))["k_target"]
    np.testing.assert_allclose(actual, [(6 + 2 * 4) / 5 - 4, (14 + 2 * 4) / 4 - 4, 0])


def test_target_encoding_does_not_leak_the_target_within_a_group():
    groups = np.arange(400) // 4
    y, X = (
        np.random.default_rng(0).normal(size=100)[groups],
        pd.DataFrame({"k": groups.astype(str)}),
    )
    assert np.corrcoef(features.TargetEncoder().fit_transform(X, y)["k_target"], y)[0, 1] > 0.9
    assert not features.TargetEncoder().fit_transform(X, y, groups)["k_target"].any()


def test_tfidf_rows_with_the_same_words_are_closest():
    matrix = features.Tfidf("t").fit_transform(
        pd.DataFrame({"t": ["red boat", "calm sea", "red boats", "calm"]})
    )
    similarity = (matrix @ matrix.T).toarray()
    assert similarity[0, 2] > similarity[0, 1]


def test_error_names_the_missing_column():
    with pytest.raises(ValueError, match="'deck' is not in X"):
        features.FrequencyEncoder("deck").fit(make_mixed_table())


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, sparse.csr_matrix])
def test_row_hashes_match_exactly_when_rows_do(container):
    rows = np.random.default_rng(0).integers(-2, 3, size=(3000, 5))
    hashes = row_hashes(container(rows))
    np.testing.assert_array_equal(
        pd.factorize(hashes)[0], pd.factorize(pd.Series(map(tuple, rows)))[0]
    )
    np.testing.assert_array_equal(hashes, row_hashes(container(rows.astype(np.float32))))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("analyzer", "reference_options"),
    [
        ("word", {"token_pattern": r"\w+"}),
        ("bigram", {"token_pattern": r"\w+", "ngram_range": (1, 2)}),
        ("char", {"analyzer": "char_wb", "ngram_range": (2, 4)}),
    ],
)
def test_term_weights_equal_scikit_learn(analyzer, reference_options, seed):
    rng = np.random.default_rng(seed)
    text = pd.Series(["".join(rng.choice(list("abÉ名1_  ,-\n"), n)) for n in range(60)])
    vectorizer = TermVectorizer(10**6, analyzer)
    reference = TfidfVectorizer(min_df=2, sublinear_tf=True, **reference_options)
    pairs = [(vectorizer.fit_transform(text[:40]), reference.fit_transform(text[:40]))]
    pairs += [
        (vectorizer.transform(batch), reference.transform(batch)) for batch in (text[40:], text[:1])
    ]
    for actual, expected in pairs:
        np.testing.assert_allclose(actual.toarray(), expected.toarray(), atol=1e-6)
    assert TermVectorizer(5, analyzer).fit_transform(text).shape == (60, 5)
    assert TermVectorizer(5, analyzer).fit_transform(text[:1]).shape == (1, 0)


def test_correlations_are_those_of_the_rows_that_have_both_values():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(4000, 3)).cumsum(axis=1))
    frame.loc[::2, 1] = np.nan
    actual = plots.correlations(frame).axes[0].images[0].get_array()
    np.testing.assert_allclose(actual, frame.corr("spearman"), atol=0.01)
