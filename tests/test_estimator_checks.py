"""scikit-learn's estimator checks, for every class in `kit.models.__all__`.

The checks call `fit(X, y)` with arrays. Some estimators require another input: groups, a named
column, unlabelled rows or term annotations. Their subclasses here supply only that input, so that
the checks exercise the estimator and do not all fail for the same reason.
"""

import importlib.util
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.utils.estimator_checks import parametrize_with_checks

from kit import models
from kit.io.inputs import n_rows
from kit.io.ontology import Ontology
from kit.models.network import load_keras


class SingleBlockMixin:
    """Put all the rows of a ranker's input in one block."""

    def _fit(self, X, y, groups):
        return super()._fit(X, y, np.zeros(len(X)))

    def _scores(self, X, groups):
        return super()._scores(X, np.zeros(len(X)))


class RankingSVM(SingleBlockMixin, models.RankingSVM):
    pass


class BlockAverage(SingleBlockMixin, models.BlockAverage):
    pass


class SecondLook(SingleBlockMixin, models.SecondLook):
    pass


class ListwiseNetwork(models.ListwiseNetwork):
    def _fit(self, rows):
        super()._fit(replace(rows, groups=np.zeros(len(rows.y))))


class PerValue(models.PerValue):
    def _group_rows(self, X):
        return {"constant": np.arange(n_rows(X))}


class SelfTraining(models.SelfTraining):
    def _fit(self, rows):
        self.X_unlabelled = rows.X[:5]
        try:
            super()._fit(rows)
        finally:
            self.X_unlabelled = None


class PerAspect(models.PerAspect):
    def fit(self, X, y):
        """Annotate every row with the root term, and the rows where y != 0 with its child."""
        if y is not None:
            y = sparse.csr_matrix(np.column_stack([np.ones(len(y)), np.asarray(y) != 0]))
        return super().fit(X, y)

    def predict_proba(self, X):
        return super().predict_proba(X).toarray()


TERMS = np.array(["root", "child"])
PARENTS = sparse.csr_matrix([[0, 0], [1, 0]])
ONTOLOGY = Ontology(TERMS, TERMS, {"MFO": range(2)}, PARENTS, np.ones(2), {}, {})
BOOSTER_PARAMS = {"n_estimators": 8, "learning_rate": 0.5, "patience": 2}
NETWORK_PARAMS = {"hidden": (), "learning_rate": 0.3, "epochs": 4, "patience": None}


def make_lightgbm(task):
    return models.LightGBM(task=task, **BOOSTER_PARAMS)


# Estimators that are both classifiers and regressors, as functions of the task.
FACTORIES = {
    "CatBoost": lambda task: models.CatBoost(task=task, depth=2, **BOOSTER_PARAMS),
    "Deduplicated": lambda task: models.Deduplicated(make_lightgbm(task), task=task),
    "ExtraTrees": lambda task: models.ExtraTrees(n_estimators=4, n_jobs=1, task=task),
    "LightGBM": make_lightgbm,
    "Linear": lambda task: models.Linear(task=task, penalty=1.0),
    "Network": lambda task: models.Network(task=task, batch_size=512, **NETWORK_PARAMS),
    "PerValue": lambda task: PerValue(make_lightgbm(task), "column", task=task),
    "SelfTraining": lambda task: SelfTraining(make_lightgbm(task), task=task),
    "XGBoost": lambda task: models.XGBoost(task=task, **BOOSTER_PARAMS),
}
SINGLE_TASK_ESTIMATORS = {
    "BlockAverage": BlockAverage([models.RankingSVM(), models.KernelSVM()]),
    "KernelSVM": models.KernelSVM(),
    "ListwiseNetwork": ListwiseNetwork(
        task="binary", batch_size=32_000, **NETWORK_PARAMS | {"epochs": 1}
    ),
    "PerAspect": PerAspect(models.Ridge(), ONTOLOGY),
    "RankingSVM": RankingSVM(),
    "Ridge": models.Ridge(),
    "SecondLook": SecondLook(make_lightgbm("binary")),
}

WEIGHT_CHECKS = [
    "check_sample_weight_equivalence_on_dense_data",
    "check_sample_weight_equivalence_on_sparse_data",
]
# Each entry is (check names, estimator names, reason).
EXPECTED_FAILURES = [
    (
        WEIGHT_CHECKS,
        ["CatBoost", "LightGBM", "XGBoost"],
        "Binning and row sampling count rows, so a weight is not equivalent to repetition.",
    ),
    (
        WEIGHT_CHECKS,
        ["ExtraTrees"],
        "min_samples_leaf counts rows, so a weight is not equivalent to repetition.",
    ),
    (
        WEIGHT_CHECKS,
        ["ListwiseNetwork", "Network"],
        "Feature scaling, the output offset and batch sampling ignore the weights.",
    ),
    (
        ["check_sample_weight_equivalence_on_dense_data"],
        ["Linear"],
        "Feature scaling ignores the weights.",
    ),
    (
        ["check_sample_weight_equivalence_on_sparse_data"],
        ["Linear"],
        "The solvers stop at a tolerance of 1e-4 or more, and the check requires 1e-7.",
    ),
    (
        WEIGHT_CHECKS,
        ["Deduplicated", "PerValue", "SelfTraining"],
        "The wrapped LightGBM fails this check.",
    ),
    (
        ["check_classifier_data_not_an_array", "check_regressor_data_not_an_array"],
        ["Linear", "Network"],
        "A frame's columns get piecewise-linear bins, but an array's are only standardised.",
    ),
    (
        ["check_classifiers_multilabel_output_format_predict_proba"],
        ["ExtraTrees"],
        "A probability is exactly 0 or 1 if all trees agree, which the check rejects.",
    ),
    (
        ["check_classifiers_train"],
        ["BlockAverage", "KernelSVM", "RankingSVM"],
        "predict thresholds the Platt-scaled score, not decision_function at 0.",
    ),
    (
        ["check_methods_subset_invariance"],
        ["BlockAverage", "RankingSVM", "SecondLook"],
        "A row's score is relative to the other rows of its block.",
    ),
    (
        ["check_methods_subset_invariance"],
        ["KernelSVM"],
        "Rounding in the float32 kernel depends on the batch size, and exceeds 1e-7.",
    ),
    (
        ["check_regressor_multioutput"],
        ["Ridge"],
        "Predictions are float32, which halves their memory for thousands of targets.",
    ),
    (
        ["check_estimator_sparse_array", "check_estimator_sparse_matrix"],
        ["PerAspect"],
        "The check assumes that predict_proba returns classes, but it returns ontology terms.",
    ),
]


def list_estimators():
    """Return the instances to check. A public class without an entry above raises KeyError."""
    estimators = []
    for name in models.__all__:
        is_optional = name in ("CatBoost", "XGBoost")
        is_missing = is_optional and not importlib.util.find_spec(name.lower())
        if not isinstance(getattr(models, name), type) or is_missing:
            continue
        if name in FACTORIES:
            estimators += [FACTORIES[name]("multiclass"), FACTORIES[name]("regression")]
        else:
            estimators.append(SINGLE_TASK_ESTIMATORS[name])
    return estimators


def get_expected_failures(estimator):
    return {
        validate_name: reason
        for check_names, estimator_names, reason in EXPECTED_FAILURES
        if type(estimator).__name__ in estimator_names
        for validate_name in check_names
    }


@pytest.fixture
def eager_execution(estimator):
    """Skip TensorFlow's graph tracing, which takes longer than training on these inputs."""
    if not isinstance(estimator, models.Network):
        yield
        return
    _, tf = load_keras()
    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)


@pytest.mark.usefixtures("eager_execution")
@parametrize_with_checks(list_estimators(), expected_failed_checks=get_expected_failures)
def test_estimator_check(estimator, check):
    check(estimator)
