import os
import random
import shutil
import socket
from pathlib import Path

import naive_kmers
import numpy as np
import pytest
from helpers import get_numeric_features, make_competition, write_notebook
from loopback import dask_cluster
from sklearn.linear_model import Ridge

import kit
from kit import cluster
from kit.cluster import dask_backend
from kit.workspace.hooks import load_hook

distributed = pytest.importorskip("distributed")

MODEL_SOURCE = """import os, signal
from sklearn.linear_model import Ridge
class RecordingRidge(Ridge):
    def fit(self, X, y):
        os.makedirs(os.path.join({directory!r}, "fits", str(os.getpid())), exist_ok=True)
        try:
            os.rmdir(os.path.join({directory!r}, "kill_worker"))
        except OSError:
            return super().fit(X, y)
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("cluster")) as (address, _):
        yield address


def make_recording_model(comp):
    (comp.paths.notebooks / "custom.py").write_text(MODEL_SOURCE.format(directory=os.getcwd()))
    return load_hook("custom:RecordingRidge", comp.paths.notebooks)()


def list_input_plugins(address):
    with distributed.Client(address) as client:
        return dask_backend._list_plugins(client)


@pytest.mark.notebooks
def test_folds_seeds_and_trials_on_a_cluster_give_the_local_submission(cli, address):
    comp = make_competition("regression")
    make_recording_model(comp)
    write_notebook(
        "1_all.ipynb",
        "import kit, custom; comp = kit.Competition.load(); X, T = comp.inputs()",
        'comp.cross_validate("l", kit.models.LightGBM(n_estimators=40), X, T, seeds=2)',
        'X, T, space = X[["a"]], T[["a"]], {"alpha": (0.1, 1e3, "log")}',
        'comp.tune("t", custom.RecordingRidge(500), X, T, space=space, trials=6)',
        'comp.write_submission(comp.blend(method="mean"))',
    )
    exit_code, output = cli("run", "toy", "--scheduler", address)
    assert exit_code == 0, output
    cluster_submission = comp.log.current.read_bytes()
    assert len(os.listdir("fits")) == 2 and not list_input_plugins(address)
    for directory in ("data/toy/runs", "data/toy/cache", "submissions"):
        shutil.rmtree(directory)
    assert cli("run", "toy")[0] == 0
    assert comp.log.current.read_bytes() == cluster_submission and len(os.listdir("fits")) == 3


def test_nothing_else_on_a_worker_draws_from_the_generator_that_seeds_keras(address):
    expression = (
        "(r := __import__('random')).seed(0) or __import__('time').sleep(1.5) or r.random()"
    )
    with cluster.using(address):
        assert list(cluster.map_jobs(eval, [], [expression] * 2)) == [random.Random(0).random()] * 2


def test_features_are_sent_once_for_several_models(address, monkeypatch):
    comp, payload_sizes = make_competition("regression"), []
    register_plugin = distributed.Client.register_plugin

    def record_and_register(self, plugin, name):
        payload_sizes.append(len(plugin.payload))
        return register_plugin(self, plugin, name)

    monkeypatch.setattr(distributed.Client, "register_plugin", record_and_register)
    X = np.random.default_rng(0).normal(size=(200, 1000))
    with cluster.using(address):
        for alpha in (1, 2, 3):
            comp.cross_validate("m", Ridge(alpha), X)
    assert X.nbytes < sum(payload_sizes) < 1.2 * X.nbytes


def test_files_are_counted_on_the_workers(address):
    texts = {name: f">r\n{name * 30}\n".encode() for name in ("ACGT", "GGATC", "TTAC")}
    for name, text in (texts | {"bad": b"@r\nACGT\n+\nI"}).items():
        Path(name).write_bytes(text)
    with cluster.using(address):
        actual = kit.features.count_samples({n: [Path(n)] for n in [*texts, "bad"]}, Path("cache"))
        with pytest.raises(FileNotFoundError, match="cannot read ACGT"):
            # The workers have another working directory.
            list(cluster.map_jobs(abs, [], [1], required_files=[Path("ACGT")]))
    expected = [naive_kmers.count_kmers(naive_kmers.parse_reads(text)) for text in texts.values()]
    assert np.array_equal(actual.counts, expected) and "bad" in actual.errors[0]


def test_worker_with_other_versions_is_rejected_before_any_job(address, monkeypatch):
    versions = dask_backend._get_versions([]) | {"numpy": "0.1"}
    monkeypatch.setattr(dask_backend, "_get_versions", lambda libraries: versions)
    with pytest.raises(ValueError, match=r"numpy \S+ \(here 0.1\)"), cluster.using(address):
        pytest.fail("The cluster was used despite the version mismatch.")


def test_estimator_error_is_propagated_unchanged(address):
    comp = make_competition("regression")
    with pytest.raises(ValueError, match="alpha"), cluster.using(address):
        comp.cross_validate("m", Ridge(-1), *get_numeric_features(comp))


def test_job_of_a_killed_worker_is_retried(tmp_path):
    comp = make_competition("regression")
    model = make_recording_model(comp)
    with dask_cluster(tmp_path) as (address, processes), cluster.using(address):
        Path("kill_worker").mkdir()
        run = comp.cross_validate("m", model, *get_numeric_features(comp))
        assert sorted(process.poll() or 0 for process in processes) == [-9, 0, 0]
    local = comp.cross_validate("local", Ridge(), *get_numeric_features(comp))
    np.testing.assert_allclose(run.oof, local.oof)


def test_killed_scheduler_is_reported_and_finished_folds_are_saved(tmp_path, monkeypatch):
    comp, savez = make_competition("regression"), np.savez

    def save_and_kill_scheduler(*args, **arrays):
        savez(*args, **arrays)
        processes[0].kill()

    with dask_cluster(tmp_path, 1) as (address, processes), monkeypatch.context() as patch:
        patch.setattr(np, "savez", save_and_kill_scheduler)
        with (
            pytest.raises(ConnectionError, match="scheduler is disconnected"),
            cluster.using(address),
        ):
            comp.cross_validate("m", Ridge(), *get_numeric_features(comp))
    assert list(Path("data/toy/cache/folds").glob("*/*.npz"))


def test_unresponsive_scheduler_is_reported(cli, monkeypatch):
    make_competition()
    monkeypatch.setattr(dask_backend, "_CONNECT_TIMEOUT_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        exit_code, output = cli(
            "run", "toy", "--scheduler", f"127.0.0.1:{unresponsive_server.getsockname()[1]}"
        )
    assert exit_code == 1 and "No Dask scheduler answers" in output and output.count("\n") == 1
