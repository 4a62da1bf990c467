"""scikit-learn's estimator checks and feature names, for the transformers in `kit.features`."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks
from test_features import make_mixed_table

from kit import features
from kit.features.columns import ColumnStep

# The k-mer and protein modules have their own tests.
EXCLUDED_MODULES = {"compositions", "kmer_table", "kmers", "protein_embeddings"}
TRANSFORMER_CLASSES = [
    member
    for member in (getattr(features, name) for name in features.__all__)
    if hasattr(member, "fit") and member.__module__.rpartition(".")[2] not in EXCLUDED_MODULES
]


class SingleBlockScaler(features.BlockScaler):
    """Supplies the `groups` that the checks do not pass, so that they reach `transform`."""

    def transform(self, X, groups=None):
        return super().transform(X, np.zeros(np.asarray(X).shape[:1]))


# The checks use numeric arrays, in which these classes select no column by default.
CONFIGURED_TRANSFORMERS = [
    features.Categories([0]),
    features.CodeParts([0]),
    features.ColumnPairs([(0, 0)]),
    features.FrequencyEncoder([0]),
    features.GroupAggregates([0], [0]),
    features.TargetEncoder([0]),
    features.TextSummary([0]),
    features.Tfidf([0]),
    features.ScaledMatrix(bins=3),
    SingleBlockScaler(),
]


FIT_TRANSFORM_CHECKS = ["check_transformer_general", "check_transformer_data_not_an_array"]
OUTPUT_COMPARISON_CHECKS = [
    *FIT_TRANSFORM_CHECKS,
    "check_estimators_pickle",
    "check_fit_idempotent",
    "check_methods_sample_order_invariance",
    "check_methods_subset_invariance",
    "check_pipeline_consistency",
]
OTHER_TRANSFORM_CHECKS = [
    "check_dict_unchanged",
    "check_dtype_object",
    "check_estimators_dtypes",
    "check_f_contiguous_array_estimator",
    "check_fit_score_takes_y",
    "check_transformers_unfitted_stateless",
]
# `test_mixed_dtype_output_is_reproducible` tests these properties with pandas' comparison.
MIXED_DTYPES = "assert_allclose cannot compare a frame that has string or boolean columns."

# By the transformer's repr: the checks that it cannot pass, and the reason.
EXPECTED_FAILURES = {
    "BlockScaler()": (
        [*OUTPUT_COMPARISON_CHECKS, *OTHER_TRANSFORM_CHECKS],
        "transform requires `groups`, which the checks do not pass.",
    ),
    "SingleBlockScaler()": (
        ["check_methods_subset_invariance"],
        "A row's z-score depends on the other rows of its block.",
    ),
    "TargetEncoder(columns=[0])": (
        FIT_TRANSFORM_CHECKS,
        "fit_transform encodes out of fold, so it differs from fit followed by transform.",
    ),
    "FillGaps()": (["check_estimators_pickle"], MIXED_DTYPES),
    "Categories(columns=[0])": (OUTPUT_COMPARISON_CHECKS, MIXED_DTYPES),
    "CodeParts(columns=[0])": (OUTPUT_COMPARISON_CHECKS, MIXED_DTYPES),
    "ColumnPairs(pairs=[(0, 0)])": (OUTPUT_COMPARISON_CHECKS, MIXED_DTYPES),
    "TextSummary(columns=[0])": (OUTPUT_COMPARISON_CHECKS, MIXED_DTYPES),
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "transformer", [*(cls() for cls in TRANSFORMER_CLASSES), *CONFIGURED_TRANSFORMERS], ids=repr
)
def test_estimator_checks_pass_apart_from_the_expected_failures(transformer):
    check_names, reason = EXPECTED_FAILURES.get(repr(transformer), ([], None))
    results = estimator_checks.check_estimator(
        transformer, expected_failed_checks=dict.fromkeys(check_names, reason), on_fail=None
    )
    errors = {r["validate_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert not errors
    assert len(results) > 35  # No tag has disabled the checks.
    assert not [r for r in results if r["expected_to_fail"] and r["status"] == "passed"]


def make_input(cls):
    """Return a table with columns that `cls` applies to, and a target."""
    X = make_mixed_table().assign(shop=[f"shop {'abcdefghijkl'[i % 12]}" for i in range(200)])
    if issubclass(cls, features.PCA | features.BlockScaler):
        X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 4)), columns=list("abcd"))
    return X, np.arange(200) % 3


def make_transformer(cls, X=()):
    if cls is features.SideFeatures and "shop" in X:
        sales = pd.DataFrame({"shop": ["shop g", "shop g", "shop h"], "price": [1.0, 2.0, 4.0]})
        return cls([features.SideTable("sales", sales, "one_to_many", "shop")])
    return SingleBlockScaler() if cls is features.BlockScaler else cls()


def assert_names_match(names, output):
    assert names.dtype == object and len(set(names)) == len(names) == output.shape[1] > 0
    if isinstance(output, pd.DataFrame):
        assert list(names) == list(map(str, output.columns))


@pytest.mark.parametrize("cls", TRANSFORMER_CLASSES)
def test_feature_names_match_the_output_columns(cls):
    X, y = make_input(cls)
    transformer = make_transformer(cls, X)
    with pytest.raises(NotFittedError):
        transformer.get_feature_names_out()
    outputs = transformer.fit_transform(X, y), transformer.transform(X[50:])
    for output in outputs:
        assert_names_match(transformer.get_feature_names_out(), output)
    assert list(transformer.feature_names_in_) == list(X)
    if isinstance(outputs[0], pd.DataFrame):
        assert not outputs[0].equals(X)


@pytest.mark.parametrize("cls", TRANSFORMER_CLASSES)
def test_feature_names_match_the_output_columns_in_a_pipeline(cls):
    X, y = make_input(cls)
    pipeline = make_pipeline(features.FillGaps(), make_transformer(cls, X)).fit(X, y)
    assert_names_match(pipeline.get_feature_names_out(), pipeline.transform(X))


@pytest.mark.parametrize("cls", TRANSFORMER_CLASSES)
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
    ],
)
def test_feature_name_checks_pass(cls, check):
    check(cls.__name__, make_transformer(cls))


@pytest.mark.parametrize(
    "name", ["Categories", "CodeParts", "ColumnPairs", "DateParts", "FillGaps", "TextSummary"]
)
def test_mixed_dtype_output_is_reproducible(name):
    transformer = getattr(features, name)()
    X, y = make_input(type(transformer))
    expected = transformer.fit_transform(X, y)
    pd.testing.assert_frame_equal(transformer.fit(X, y).transform(X), expected)
    pd.testing.assert_frame_equal(make_pipeline(transformer).fit_transform(X, y), expected)
    restored = pickle.loads(pickle.dumps(transformer))
    for rows in (np.arange(200)[::-1], [5, 3]):
        pd.testing.assert_frame_equal(restored.transform(X.iloc[rows]), expected.iloc[rows])


def test_feature_names_pass_through_a_step_that_returns_an_array():
    X = pd.DataFrame({"age": [1.0, 2.0, 4.0], "constant": 1.0, "fare": [3.0, 1.0, 2.0]})
    pipeline = make_pipeline(StandardScaler(), features.DropConstant(), features.TreeMatrix())
    assert list(pipeline.fit(X).get_feature_names_out()) == ["age", "fare"]


def test_scaled_matrix_names_describe_their_columns():
    table = pd.DataFrame({"age": [1, 2, 3, None], "port": ["S", "S", "C", None]})
    X = {"table": table, "words": sparse.csr_matrix(np.ones((4, 1))), "vector": np.ones((4, 2))}
    transformer = features.ScaledMatrix(bins=2).fit(X)
    actual = pd.DataFrame(
        transformer.transform(X).toarray(), columns=transformer.get_feature_names_out()
    )
    expected = {
        "age": [-(1.5**0.5), 0, 1.5**0.5, 0],
        "age_missing": [0, 0, 0, 1],
        "age_bin0": [-0.5, 0.5, 0.5, 0.5],
        "age_bin1": [-0.5, -0.5, 0.5, -0.5],
        "port=S": [1, 1, 0, 0],
        "port_missing": [0, 0, 0, 1],
        "words0": 1,
        "vector0": 0,
        "vector1": 0,
    }
    pd.testing.assert_frame_equal(actual, pd.DataFrame(expected), check_dtype=False)


def test_tfidf_names_are_the_terms_of_their_columns():
    transformer = features.Tfidf("text")
    matrix = transformer.fit_transform(pd.DataFrame({"text": ["red boat", "red boat x", "red"]}))
    is_present = pd.DataFrame(matrix.toarray() > 0, columns=transformer.get_feature_names_out())
    assert is_present["text_word_red"].all()
    for name in ("text_word_red boat", "text_char_oat"):
        assert is_present[name].tolist() == [True, True, False]


def test_feature_names_do_not_parse_an_ambiguous_first_date():
    X = pd.DataFrame({"day": ["02/04/2024", "25/04/2024"]})
    transformer = features.DateParts().fit(X)
    assert_names_match(transformer.get_feature_names_out(), transformer.transform(X))


def test_column_step_subclass_inherits_feature_names():
    class Centerer(ColumnStep):
        kinds = ("number",)

        def _learn(self, column):
            return column.mean()

        def _derive(self, column, learned):
            return {f"{column.name}_centered": column - learned}

    transformer = Centerer().fit(pd.DataFrame({"x": [1, 3], "port": ["S", "C"]}))
    assert list(transformer.get_feature_names_out()) == ["x", "port", "x_centered"]


def test_frame_columns_are_selected_by_name():
    X = pd.DataFrame({"age": [1.0, None], "port": ["S", "C"]})
    reordered = X[["port", "age"]].assign(extra=1)
    assert features.FillGaps().fit(X).transform(reordered)["age"].tolist() == [1, 1]
    transformer = features.TreeMatrix().fit(X)
    np.testing.assert_array_equal(transformer.transform(reordered), transformer.transform(X))


@pytest.mark.parametrize("container", [list, np.array, pd.Series])
def test_one_text_column_may_be_a_vector(container):
    documents = ["red boat", "calm sea", "red sea"]
    expected = features.Tfidf([0]).fit_transform(pd.DataFrame(documents))
    actual = features.Tfidf([0]).fit_transform(container(documents))
    np.testing.assert_array_equal(actual.toarray(), expected.toarray())


@pytest.mark.parametrize("cls", [features.TreeMatrix, features.ScaledMatrix, features.Tfidf])
def test_global_pandas_output_does_not_change_the_matrix_type(cls):
    X = make_mixed_table()
    with sklearn.config_context(transform_output="pandas"):
        assert not isinstance(cls().fit_transform(X), pd.DataFrame)
