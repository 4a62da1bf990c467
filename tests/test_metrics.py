import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics as reference

from kit.metrics import block_scores, get_metric


def compute_balanced_log_loss(y, probabilities):
    if probabilities.ndim == 1:
        probabilities = np.column_stack([1 - probabilities, probabilities])
    return np.mean([-np.log(probabilities[y == label, label]).mean() for label in set(y)])


def compute_multiclass_brier(y, probabilities):
    return sum(reference.brier_score_loss(y == i, p) for i, p in enumerate(probabilities.T))


def compute_gini(y, scores):
    """Return the ratio of the areas under the Lorenz curves, over both orders of each tie."""

    def compute_area(values):
        orders = (np.lexsort((sign * y, -values)) for sign in (1, -1))
        return np.mean([np.cumsum(y[order]).sum() for order in orders]) / y.sum() - (len(y) + 1) / 2

    return compute_area(scores) / compute_area(y)


def compute_concordance(y, values, events=None):
    events = np.ones(len(y), bool) if events is None else events
    is_earlier = (y[:, None] < y) | ((y[:, None] == y) & ~events)
    credit = (values[:, None] < values) + (values[:, None] == values) / 2
    return credit[is_earlier & events[:, None]].mean()


def compute_smape(y, values):
    pairs = zip(y, values, strict=True)
    return 100 * np.mean([abs(a - b) / ((abs(a) + abs(b)) / 2) if a or b else 0 for a, b in pairs])


def compute_mape(y, values):
    return reference.mean_absolute_percentage_error(y[y != 0], values[y != 0])


def compute_rmspe(y, values):
    return np.mean([(1 - b / a) ** 2 for a, b in zip(y, values, strict=True) if a]) ** 0.5


def compute_class_ndcg(y, ranked):
    scores = np.zeros((len(y), 4))
    np.put_along_axis(scores, ranked, np.array([[3, 2, 1]]), axis=1)
    return reference.ndcg_score(np.eye(4)[y], scores, k=3)


def compute_map(y, ranked):
    rows = zip(y, ranked.tolist(), strict=True)
    return np.mean([1 / (row.index(label) + 1) if label in row else 0 for label, row in rows])


def simulate_arrays(seed):
    rng = np.random.default_rng(seed)
    data = {key: rng.integers(2, size=90) for key in ("binary", "binary prediction")}
    data |= {key: rng.integers(4, size=90) for key in ("classes", "labels")}
    data |= {key: rng.integers(2, size=(90, 4)) for key in ("multilabel", "indicators")}
    data |= {"tied": rng.integers(1, 10, 90) / 10, "continuous": rng.exponential(size=90)}
    data["probabilities"] = rng.dirichlet(np.ones(4), 90)
    data |= {key: rng.integers(-2, 5, 90) / 2 for key in ("signed", "signed prediction")}
    data["ranked"] = np.argsort(data["probabilities"], axis=1)[:, :3]
    return data | {"weights": rng.integers(4, size=90)}


COLUMNWISE_CASES = [
    ("balanced_accuracy", "binary", "binary prediction", reference.balanced_accuracy_score),
    ("balanced_logloss", "binary", "tied", compute_balanced_log_loss),
    ("fbeta@2", "binary", "binary prediction", partial(reference.fbeta_score, beta=2)),
    ("fbeta@0.5", "binary", "binary prediction", partial(reference.fbeta_score, beta=0.5)),
    ("mcc", "binary", "binary prediction", reference.matthews_corrcoef),
    ("gini", "binary", "tied", compute_gini),
    ("gini", "continuous", "tied", compute_gini),
    ("average_precision", "binary", "tied", reference.average_precision_score),
    ("brier", "binary", "tied", reference.brier_score_loss),
    ("mse", "continuous", "tied", reference.mean_squared_error),
    ("mcrmse", "continuous", "tied", reference.root_mean_squared_error),
    ("medae", "continuous", "tied", reference.median_absolute_error),
    ("mape", "signed", "signed prediction", compute_mape),
    ("smape", "signed", "signed prediction", compute_smape),
    ("rmspe", "signed", "signed prediction", compute_rmspe),
    ("pinball@0.9", "continuous", "tied", partial(reference.mean_pinball_loss, alpha=0.9)),
    ("pearson", "signed", "tied", lambda y, values: stats.pearsonr(y, values)[0]),
    ("spearman", "signed", "tied", lambda y, values: stats.spearmanr(y, values)[0]),
    ("concordance_index", "signed", "tied", compute_concordance),
]
CASES = [
    *COLUMNWISE_CASES,
    ("balanced_accuracy", "classes", "labels", reference.balanced_accuracy_score),
    ("balanced_logloss", "classes", "probabilities", compute_balanced_log_loss),
    ("brier", "classes", "probabilities", compute_multiclass_brier),
    ("mcc", "classes", "labels", reference.matthews_corrcoef),
    ("average_precision", "classes", "probabilities", reference.average_precision_score),
    ("f1_micro", "classes", "labels", partial(reference.f1_score, average="micro")),
    ("f1_micro", "multilabel", "indicators", partial(reference.f1_score, average="micro")),
    ("f1_weighted", "classes", "labels", partial(reference.f1_score, average="weighted")),
    ("f1_weighted", "multilabel", "indicators", partial(reference.f1_score, average="weighted")),
    ("map@3", "classes", "ranked", compute_map),
    ("ndcg@3", "classes", "ranked", compute_class_ndcg),
    ("accuracy", "classes", "labels", reference.accuracy_score),
    ("f1", "binary", "binary prediction", reference.f1_score),
    ("f1", "multilabel", "indicators", partial(reference.f1_score, average="micro")),
    ("f1_macro", "classes", "labels", partial(reference.f1_score, average="macro")),
    ("f1_macro", "multilabel", "indicators", partial(reference.f1_score, average="macro")),
    ("qwk", "classes", "labels", partial(reference.cohen_kappa_score, weights="quadratic")),
    ("auc", "binary", "tied", reference.roc_auc_score),
    ("auc", "multilabel", "probabilities", reference.roc_auc_score),
    ("auc", "classes", "probabilities", partial(reference.roc_auc_score, multi_class="ovr")),
    ("logloss", "binary", "tied", reference.log_loss),
    ("logloss", "classes", "probabilities", reference.log_loss),
    ("rmse", "continuous", "tied", reference.root_mean_squared_error),
    ("rmse", "multilabel", "probabilities", reference.root_mean_squared_error),
    ("rmsle", "continuous", "tied", reference.root_mean_squared_log_error),
    ("mae", "continuous", "tied", reference.mean_absolute_error),
    ("r2", "continuous", "tied", reference.r2_score),
]


@pytest.mark.parametrize(("name", "truth_key", "prediction_key", "reference_metric"), CASES)
def test_metrics_equal_a_reference(name, truth_key, prediction_key, reference_metric):
    for data in map(simulate_arrays, range(5)):
        y, prediction, weights = data[truth_key], data[prediction_key], data["weights"]
        assert get_metric(name)(y, prediction) == pytest.approx(reference_metric(y, prediction))
        # An integer weight is equivalent to that many copies of the row.
        expected = reference_metric(y.repeat(weights, 0), prediction.repeat(weights, 0))
        actual = get_metric(name)(y, prediction, sample_weight=weights / 10)
        assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "truth_key", "prediction_key", "reference_metric"), COLUMNWISE_CASES
)
def test_several_targets_give_the_column_mean(name, truth_key, prediction_key, reference_metric):
    columns = [(data[truth_key], data[prediction_key]) for data in map(simulate_arrays, range(3))]
    y, prediction = map(np.column_stack, zip(*columns, strict=True))
    expected = np.mean([reference_metric(*pair) for pair in columns])
    assert get_metric(name)(y, prediction) == pytest.approx(expected)
    assert get_metric(name)(y, prediction, sample_weight=np.full(90, 3.0)) == pytest.approx(
        expected
    )


def test_concordance_index_excludes_pairs_that_censoring_makes_incomparable():
    metric = get_metric("Concordance_Index@Event")
    for data in map(simulate_arrays, range(5)):
        y, values, events = data["signed"], data["tied"], data["binary"]
        expected = compute_concordance(y, values, events == 1)
        assert metric(y, values, Event=events) == pytest.approx(expected)
    with pytest.raises(ValueError, match="'Event' must be 0 or 1"):
        metric(y, values, Event=events + 1)


@pytest.mark.parametrize(("task", "truth_key"), [("ranking", "binary"), ("regression", "classes")])
def test_ndcg_within_groups_equals_scikit_learn(task, truth_key):
    for data in map(simulate_arrays, range(5)):
        groups = data["signed"]
        y = np.where(groups == 0, 0, data[truth_key])  # One group has no relevant row.
        table = pd.DataFrame({"gain": 2**y - 1, "score": data["tied"]}).groupby(groups)
        expected = [reference.ndcg_score([rows["gain"]], [rows["score"]], k=5) for _, rows in table]
        assert get_metric("ndcg@5", task)(y, data["tied"], groups) == pytest.approx(
            np.mean(expected)
        )


@pytest.mark.parametrize("name", ["pearson", "spearman", "gini"])
def test_constant_prediction_has_no_correlation(name):
    values, constant = np.arange(9.0), np.full(9, 0.1)
    assert get_metric(name)(values, constant) == pytest.approx(0)
    assert np.isnan(get_metric(name)(constant, values))


@pytest.mark.parametrize("name", ["pinball", "pinball@1", "fbeta@0", "fbeta@x", "ndcg@0", "mae@2"])
def test_invalid_parameter_is_an_error(name):
    with pytest.raises(ValueError, match=r"no metric .* pinball@QUANTILE \(between 0 and 1\)"):
        get_metric(name)


def test_map_counts_the_first_hit():
    ranked = np.array([[0, 1, 2], [1, 0, 0], [1, 2, 0], [1, 2, 3]])
    assert get_metric("map@3")(np.zeros(4), ranked, None) == pytest.approx((1 + 1 / 2 + 1 / 3) / 4)


def test_block_scores_without_ties_equal_a_naive_implementation():
    rng = np.random.default_rng(0)
    blocks, y, score = rng.integers(6, size=200), rng.random(200) < 0.3, rng.random(200)
    rows = []
    for block in range(6):
        truth, prediction = y[blocks == block], score[blocks == block]
        ordered = truth[np.argsort(-prediction)]
        precision = reference.average_precision_score(truth, prediction)
        error = reference.root_mean_squared_error(truth, prediction)
        rows.append([ordered[0], np.flatnonzero(ordered)[-1] + 1, error, precision])
    assert list(block_scores(blocks, y, score).values()) == pytest.approx(np.mean(rows, axis=0))


def test_block_scores_equal_the_perf_program(real_data):
    cases = json.loads((real_data / "homology/perf-reference.json").read_text())
    for case in cases["cases"]:
        actual = block_scores(case["blocks"], case["labels"], case["predictions"])
        assert actual == pytest.approx(case["expected"], abs=1e-5)
