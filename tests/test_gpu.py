"""LightGBM's OpenCL device. Debian's pocl-opencl-icd provides one on a machine without a GPU."""

import os
import subprocess
import sys

import lightgbm
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from kit import models
from kit.models.gpu import SplitCategoryMatrix


@pytest.fixture
def training_calls(monkeypatch):
    """Record each training call, and run it on the CPU if there is no OpenCL device."""
    calls, train = [], lightgbm.train

    def record_call(params, data, *args, **options):
        matrix = data.data.toarray() if sparse.issparse(data.data) else data.data
        level_counts = [pd.Series(matrix[:, i]).nunique() for i in data.categorical_feature]
        calls.append((params.get("device_type") or params["device"], max(level_counts)))
        return train(params if has_device else params | cpu_params, data, *args, **options)

    cpu_params = {"device_type": "cpu"}
    try:
        train({"device": "gpu", "verbose": -1}, lightgbm.Dataset(np.eye(50), np.arange(50)), 1)
        has_device = True
    except lightgbm.basic.LightGBMError:
        has_device = False
    monkeypatch.setattr(lightgbm, "train", record_call)
    return calls


def make_rows(row_count, seed):
    """Return rows whose target is the effect of one of 700 levels, plus a numeric column."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(0).normal(size=700)
    codes, x = rng.integers(700, size=row_count), rng.normal(size=row_count)
    X = pd.DataFrame({"side": rng.choice(["a", "b"], row_count), "city": codes.astype(str), "x": x})
    return X, effects[codes] + 0.3 * x


@pytest.mark.parametrize("options", [{"gpu": True}, {"device_type": "gpu"}])
def test_700_levels_train_on_the_gpu_and_all_are_learned(training_calls, options):
    model = models.LightGBM(n_estimators=80, learning_rate=0.2, patience=None, **options)
    model.fit(*make_rows(21_000, 1))
    assert training_calls == [("gpu", 254)]
    assert model.score(*make_rows(2000, 2)) > 0.95  # The 254 most frequent levels give 0.5.
    assert model.feature_names_ == ["side", "city", "x"]
    np.testing.assert_allclose(model.feature_importances_, [0, 0.92, 0.08], atol=0.03)


def test_per_column_parameters_and_sparse_inputs_follow_the_split_columns(training_calls):
    X, y = make_rows(7000, 1)
    inputs = {"table": X, "tokens": sparse.csr_matrix(np.ones((len(X), 1)))}
    constraints = {"monotone_constraints": [0, 0, -1, 0], "interaction_constraints": [[1], [2]]}
    model = models.LightGBM(gpu=True, n_estimators=20, learning_rate=0.3, **constraints)
    model.fit(inputs, y)
    increase = model.predict(inputs | {"table": X.assign(x=X["x"] + 1)}) - model.predict(inputs)
    assert set(training_calls) == {("gpu", 254)} and increase.max() <= 0
    assert model.feature_importances_[0] == 0 and model.feature_importances_[1] > 0.9


@pytest.mark.parametrize(("level_count", "width"), [(254, 1), (255, 2), (8129, 33), (20_000, 34)])
def test_levels_stay_distinct_in_a_bounded_number_of_columns(level_count, width):
    levels = pd.DataFrame({"key": np.arange(level_count).astype(str)})
    transformer = SplitCategoryMatrix().fit(pd.concat([levels] * 3))
    encoded = pd.DataFrame(transformer.transform(levels))
    assert encoded.shape == (level_count, width) and encoded.nunique().max() == 254
    assert not encoded.duplicated().any() and encoded.notna().any(axis=1).all()
    assert np.isnan(transformer.transform(pd.DataFrame({"key": ["unseen", None]}))).all()


def test_a_column_of_unique_values_adds_no_columns():
    X = pd.DataFrame({"key": np.arange(1000).astype(str)})
    assert SplitCategoryMatrix().fit_transform(X).shape == (1000, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="OCL_ICD_VENDORS hides the devices on Linux")
def test_without_a_device_the_error_names_the_settings(tmp_path):
    script = "import kit, numpy; kit.models.LightGBM(gpu=True).fit(numpy.eye(50), [0, 1] * 25)"
    environment = os.environ | {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": ""}
    process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    message = process.stderr.decode().splitlines()[-1]
    assert message.startswith("ValueError: LightGBM cannot train on the GPU")
    assert "`accelerator`" in message and "gpu = false" in message
