"""The transformers for count matrices follow scikit-learn's conventions."""

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from kit.features import Normalizer
from kit.features.compositions import METHODS

COUNTS = pd.DataFrame({"AA": [1, 0], "AC": [3, 2]}, index=["first", "second"])


@parametrize_with_checks([Normalizer(method) for method in METHODS])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_output_features_have_the_input_names():
    assert Normalizer().fit(COUNTS).get_feature_names_out().tolist() == ["AA", "AC"]
    assert Normalizer().fit(COUNTS.to_numpy()).get_feature_names_out().tolist() == ["x0", "x1"]
    actual = Normalizer("relative").set_output(transform="pandas").fit_transform(COUNTS)
    expected = pd.DataFrame({"AA": [0.25, 0], "AC": [0.75, 1]}, COUNTS.index, dtype=np.float32)
    pd.testing.assert_frame_equal(actual, expected)


def test_transform_rejects_negative_counts():
    with pytest.raises(ValueError, match="non-negative, got -3"):
        Normalizer().fit(COUNTS).transform(-COUNTS)
