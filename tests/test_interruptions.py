"""A full disk or Ctrl-C loses no completed fold, and leaves no partial submission."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import psutil
import pytest
from helpers import KIT, get_numeric_features, make_competition, run_command, write_notebook
from sklearn.linear_model import Ridge
from test_run import MODEL, SUBMISSION, read_fit_pids

import kit


def run_pipeline():
    comp = kit.Competition.load("toy")
    comp.save_features("base", *get_numeric_features(comp))
    comp.cross_validate("m", Ridge(), *comp.features("base"))
    return comp.write_submission(comp.blend()).read_bytes()


@pytest.fixture
def submissions():
    """Write a submission, back up the workspace, and return that submission and the next one."""
    comp = make_competition("regression", folds={"count": 3})
    previous = comp.write_submission(
        comp.cross_validate("m", Ridge(500), *get_numeric_features(comp))
    ).read_bytes()
    shutil.copytree(".", "../before")
    return previous, run_pipeline()


def restore_workspace():
    for directory in ("data", "submissions"):
        shutil.rmtree(directory)
        shutil.copytree(f"../before/{directory}", directory)


def assert_submissions_intact(*allowed):
    assert SUBMISSION.read_bytes() in allowed
    log = kit.Competition.load("toy").log
    assert {(log.directory / entry["file"]).read_bytes() for entry in log.read_entries()} <= set(
        allowed
    )


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_a_fault_at_each_step_of_writing(submissions, fault, monkeypatch):
    fit_calls, original_fit = [], Ridge.fit
    monkeypatch.setattr(Ridge, "fit", lambda *args: fit_calls.append(1) or original_fit(*args))
    for fault_index in count():
        restore_workspace()
        fit_calls.clear()
        steps = count()

        def inject_fault(function, steps=steps, fault_index=fault_index):
            def wrapper(*args, **options):
                result = function(*args, **options)
                if next(steps) == fault_index:
                    raise fault
                return result

            return wrapper

        with monkeypatch.context() as patch:
            for name in ("fsync", "replace", "rmdir"):
                patch.setattr(os, name, inject_fault(getattr(os, name)))
            try:
                run_pipeline()
                break
            except type(fault):
                assert_submissions_intact(*submissions)
        assert run_pipeline() == submissions[1] and len(fit_calls) <= 3 + 1
        assert not list(Path().rglob(".draft-*"))
    assert fault_index > 20


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
@pytest.mark.parametrize("size_limit", [0, 300, 1500, 2000, 4000])
def test_a_truncated_write_keeps_the_previous_submission(submissions, size_limit):
    import resource

    restore_workspace()
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, original_limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            run_pipeline()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert_submissions_intact(submissions[0])
    assert run_pipeline() == submissions[1]


@pytest.mark.notebooks
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_command_stops_its_kernel_and_resumes_later(signal_number):
    make_competition()
    write_notebook("01_model.ipynb", MODEL)
    Path("stall").touch()
    process = subprocess.Popen([*KIT, "run", "toy"], stderr=subprocess.PIPE, text=True)
    while len(read_fit_pids()) < 3:
        assert process.poll() is None
        time.sleep(0.05)
    descendants = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal_number)
    stderr = process.communicate()[1]
    assert process.returncode and not SUBMISSION.exists()
    message = "kit: Interrupted. Run the command again to resume.\n"
    assert stderr == ("" if signal_number == signal.SIGKILL else message)
    alive = psutil.wait_procs(descendants, 20)[1]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    Path("stall").unlink()
    assert run_command("run", "toy")[0] == 0 and len(read_fit_pids()) == 3 + 3
