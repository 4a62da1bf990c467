"""The interfaces that new types of competition build on."""

import os
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import get_numeric_features, make_competition, make_table
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error

from kit.cluster import map_jobs
from kit.workspace.context import RunContext


def write_module(name, source):
    Path("notebooks/toy").mkdir(exist_ok=True)
    Path("notebooks/toy", name).write_text(source)


@pytest.mark.parametrize(
    "context",
    [
        RunContext(),
        RunContext(Path("/a b"), False, "audit", notebook="01_eda.ipynb"),
        RunContext(None, True, "inference", Path("trained"), pushed_workspace=Path("/working")),
    ],
)
def test_context_survives_the_environment(context, monkeypatch):
    monkeypatch.setattr(os, "environ", context.to_environment())
    assert RunContext.from_environment() == context


@pytest.mark.parametrize(
    "options", [{}, {"worker_count": 2}, {"worker_count": 2, "backend": "loky"}]
)
def test_every_backend_runs_each_job_once(options):
    assert sorted(map_jobs(pow, [3], range(7), **options)) == [3**power for power in range(7)]


@pytest.mark.parametrize("worker_count", [1, 2])
def test_no_job_is_dispatched_after_the_deadline(worker_count, monkeypatch):
    started, get_time = [], time.monotonic
    # The clock passes the deadline when the third job starts.
    monkeypatch.setattr(time, "monotonic", lambda: get_time() + 7200 * (len(started) >= 3))
    options = {"worker_count": worker_count, "deadline": get_time() + 3600}
    results = list(map_jobs(started.append, [], range(50), **options))
    assert 3 <= len(results) == len(started) <= 1 + 2 * worker_count


class ElapsedTime(RegressorMixin, BaseEstimator):
    """Predicts the time since the last training row."""

    def fit(self, X, y, times):
        self.last_time_ = times.max()
        return self

    def predict(self, X, times):
        return times - self.last_time_


def test_estimators_and_splitters_receive_row_times():
    write_module(
        "splits.py",
        "class Cutoff:\n"
        "    def split(self, X, y, groups, times):\n"
        "        yield times < 1300, times >= 1300\n",
    )
    table = make_table("regression").assign(day=1000 + 2 * np.arange(300))
    comp = make_competition("regression", table, folds={"time": "day", "splitter": "splits:Cutoff"})
    run = comp.cross_validate("elapsed", ElapsedTime(), *get_numeric_features(comp))
    assert np.isnan(run.oof[:150]).all()
    assert run.oof[150:].tolist() == list(range(2, 101, 2))
    assert run.test.tolist() == list(range(2, 201, 2))


def test_metric_receives_the_weights_and_columns_that_it_requires():
    write_module(
        "metric.py",
        "import numpy as np\n"
        "def score(y, p, sample_weight, holiday, unused=None):\n"
        "    return np.average(abs(y - p), weights=sample_weight * (1 + 4 * holiday))\n",
    )
    rng = np.random.default_rng(0)
    table = make_table("regression").assign(
        w=rng.uniform(1, 3, 300), holiday=rng.integers(0, 2, 300)
    )
    comp = make_competition("regression", table, metric="metric:score", training={"weight": "w"})
    run = comp.cross_validate("ridge", Ridge(), *get_numeric_features(comp))
    weights = table["w"] * (1 + 4 * table["holiday"])
    expected = mean_absolute_error(table["y"][:200], run.oof, sample_weight=weights[:200])
    assert run.cv == pytest.approx(expected) and not run.maximize
    pd.read_csv("truth.csv")[::-1].to_csv("truth.csv", index=False)
    expected = mean_absolute_error(table["y"][200:], run.test, sample_weight=weights[200:])
    assert comp.score(comp.write_submission(run), "truth.csv")["score"] == pytest.approx(expected)

    table.loc[0, "w"] = 50  # The weights are no feature, but the stored score depends on them.
    comp = make_competition("regression", table, metric="metric:score", training={"weight": "w"})
    X, X_test = get_numeric_features(comp)
    first = comp.cross_validate("unweighted", Ridge(), X, X_test, sample_weight=np.ones(200))
    inputs = comp.problem.metric_inputs | {"sample_weight": np.ones(200)}
    vars(comp).update(problem=replace(comp.problem, metric_inputs=inputs))
    second = comp.cross_validate("unweighted", Ridge(), X, X_test, sample_weight=np.ones(200))
    assert not second.reused and second.cv != first.cv


def test_optional_sample_weight_of_a_metric_stays_unset():
    table = make_table("regression").assign(w=np.arange(1, 301))
    metric = "sklearn.metrics:mean_absolute_error"
    comp = make_competition("regression", table, metric=metric, training={"weight": "w"})
    run = comp.cross_validate("ridge", Ridge(), *get_numeric_features(comp))
    assert run.cv == pytest.approx(mean_absolute_error(comp.y, run.oof))


@pytest.mark.parametrize(
    ("parameter", "message"), [("sample_weight", "as `weight`"), ("store", "no column 'store'")]
)
def test_missing_metric_input_is_named(parameter, message):
    write_module("metric.py", f"def score(y, p, {parameter}):\n    return 0\n")
    with pytest.raises(ValueError, match=message):
        make_competition("regression", metric="metric:score").prepare()


def test_side_tables_are_loaded_by_name():
    comp = make_competition()
    Path("files/Store Info.csv").write_text("store;size\n1;2,5\n2;3,5\n")
    for part in (0, 1):
        Path(f"files/visits_part{part}.csv").write_text(f"store,count\n{part},7\n")
    assert comp.tables["store_info"].to_dict("list") == {"store": [1, 2], "size": [2.5, 3.5]}
    assert comp.tables["visits"]["store"].tolist() == [0, 1]
    comp.tables["train"].drop(columns="y", inplace=True)
    assert comp.tables["train"].equals(comp.train) and "y" in comp.train
    with pytest.raises(ValueError, match=r"0 tables named 'shops'.*train, visits"):
        comp.tables["shops"]
    Path("files/Store Info.tsv").write_text("store\tsize\n1\t2\n")
    with pytest.raises(ValueError, match="2 tables named 'store_info'"):
        comp.tables["store_info"]


def test_reader_may_return_named_tables():
    write_module(
        "reader.py",
        "import pandas as pd\n"
        "def read(directory):\n"
        "    tables = {n: pd.read_csv(directory / f'{n}.csv') for n in ('test', 'train')}\n"
        "    return tables | {'stores': pd.DataFrame({'store': [4, 5]})}\n",
    )
    comp = make_competition(data={"reader": "reader:read"})
    assert (len(comp.train), len(comp.test)) == (200, 100)
    assert comp.tables["stores"]["store"].tolist() == [4, 5]
