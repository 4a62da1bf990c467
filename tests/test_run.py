import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import KIT, make_competition, make_table, run_command, write_files, write_notebook

import kit
from kit.execution.fork_server import KernelForkServer
from kit.execution.provisioner import ForkProvisioner

pytestmark = pytest.mark.notebooks

SUBMISSION = Path("submissions/toy/submission.csv")
MODEL = """
import os, time, kit
from sklearn.ensemble import RandomForestClassifier

def scale(X):
    return X * 2

class LoggingForest(RandomForestClassifier):
    def fit(self, X, y):
        with open("../../fits", "a") as log:
            print(os.getpid(), file=log)
        while os.path.exists("../../stall") and len(open("../../fits").readlines()) == 3:
            time.sleep(0.05)
        return super().fit(scale(X), y)

comp = kit.Competition.load()
run = comp.cross_validate("m", LoggingForest(10), comp.train[["a", "b"]], comp.test[["a", "b"]])
comp.write_submission(comp.blend())
"""


def read_fit_pids():
    return Path("fits").read_text().split() if Path("fits").exists() else []


def test_killed_run_resumes_to_the_same_submission():
    make_competition()
    write_notebook("01_model.ipynb", MODEL)
    Path("stall").touch()
    process = subprocess.Popen([*KIT, "run", "toy"])
    while len(read_fit_pids()) < 3:
        assert process.poll() is None
        time.sleep(0.05)
    process.kill()
    os.kill(int(read_fit_pids()[0]), signal.SIGKILL)
    process.wait()
    Path("stall").unlink()
    assert run_command("run", "toy")[0] == 0
    assert len(read_fit_pids()) == 3 + 3  # two folds were saved
    resumed = SUBMISSION.read_bytes()
    shutil.rmtree("data")
    assert run_command("run", "toy", "--data", "files")[0] == 0
    assert len(read_fit_pids()) == 11 and SUBMISSION.read_bytes() == resumed


def test_concurrent_commands_train_once_and_an_edited_helper_trains_again():
    comp = make_competition()
    write_notebook("01_model.ipynb", MODEL)
    processes = [subprocess.Popen([*KIT, "run", "toy"]) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert len(read_fit_pids()) == 5 and len(comp.log.read_entries()) == 1 and comp.check() == 100
    write_notebook("01_model.ipynb", MODEL.replace("X * 2", "X * 3"))
    assert run_command("run", "toy")[0] == 0
    assert len(read_fit_pids()) == 10 and comp.run("m").version == 2


def test_a_failed_cell_is_named_and_no_other_output_is_printed():
    make_competition()
    write_notebook("01_valid.ipynb", "1")
    write_notebook("02_broken.ipynb", "import os; os.write(2, b'noise')", "{}['no such key']", "1")
    write_notebook("03_dies.ipynb", "import os; os._exit(1)")
    code, output = run_command("run", "toy", "--from", 2)
    assert code == 1 and "01_valid" not in output and "noise" not in output
    assert output.splitlines()[-2:] == [
        "kit: 02_broken.ipynb, cell 2 (`{}['no such key']`) failed:",
        "KeyError: 'no such key'",
    ]
    assert "(failed)" in Path("data/toy/reports/index.html").read_text()
    code, output = run_command("run", "toy", "--only", 3)
    assert code == 1 and "kernel died" in output and "Traceback" not in output


def test_each_notebook_gets_a_new_kernel_and_may_set_variables_before_importing(cli):
    make_competition()
    Path("notebooks/toy/helper.py").touch()
    write_notebook("1_a.ipynb", "import helper, pandas; pandas.modified = True")
    options = "assert pandas.options.display.max_columns == 20"
    write_notebook("2_b.ipynb", "import pandas; assert not hasattr(pandas, 'modified')", options)
    write_notebook(
        "3_c.ipynb", "import os, sys; os.environ['A'] = ''; assert 'numpy' not in sys.modules"
    )
    code, output = cli("run", "toy")
    assert code == 0, output


def test_progress_bars_are_printed_and_not_stored(cli):
    make_competition()
    write_notebook("01_slow.ipynb", "import tqdm\nfor _ in tqdm.tqdm(range(3), 'files'): pass")
    assert "files: 100%" in cli("run", "toy")[1]
    assert "100%|" not in Path("data/toy/reports/01_slow.html").read_text()


def test_demo_is_labelled_stored_separately_and_never_the_default(cli):
    assert "--demo" in cli("run", "template")[1]
    assert cli("run", "template", "--demo")[0] == 0
    assert Path("submissions/template/demo/submission.csv").exists()
    assert not Path("submissions/template/submission.csv").exists()
    pages = list(Path("data/template/demo/reports").glob("*.html"))
    assert len(pages) == 8 and all("Demo data" in page.read_text() for page in pages)
    assert "this is the demo" in cli("runs", "template")[1]
    assert kit.Competition.load("template").run("ensemble").cv > 0.99
    assert cli("run", "template")[0] == 1


def test_template_on_dates_text_and_codes_with_special_characters(cli):
    rng, frame = np.random.default_rng(0), make_table("multiclass", 450)
    frame["id"] = [f"{i // 3:04}_{i % 3:02}" for i in range(450)]
    frame["<script>alert(1)</script> $^$"] = rng.choice(["<b>x</b>", "$\\bad$", "名"], 450)
    frame["seen"] = pd.Timestamp("2021") + pd.to_timedelta(rng.integers(900, size=450), "D")
    frame["note"] = [
        f"saw a {y if i % 2 else 'thing'} near gate {i}" for i, y in enumerate(frame["y"])
    ]
    frame["bay"] = [f"{'AB'[i % 2]}/{i % 40}/S" if i % 9 else None for i in range(450)]
    frame.loc[5, ["a", "y"]] = np.inf, "bat"
    write_files(frame, {"emu": 0, "dog": 0, "cat": 1, "bat": 0})
    assert cli("new", "toy", "--data", "files")[0] == 0
    sources = {path: path.read_bytes() for path in Path("notebooks/toy").iterdir()}
    code, output = cli("run", "toy")
    assert code == 0, output
    assert {path: path.read_bytes() for path in Path("notebooks/toy").iterdir()} == sources
    assert kit.Competition.load("toy").score(SUBMISSION, "truth.csv")["score"] < 0.45
    for path in Path("data/toy/reports").glob("*.ipynb"):
        outputs = [o for cell in nbformat.read(path, 4).cells for o in cell.get("outputs", [])]
        assert not [item.text for item in outputs if item.get("name") == "stderr"]
        assert "<script>alert" not in path.with_suffix(".html").read_text()


@pytest.mark.parametrize(
    ("directory", "metric", "low", "high"),
    [("titanic", "accuracy", 0.81, 0.88), ("house-prices", "rmsle", 0.10, 0.125)],
)
def test_real_competitions_and_a_second_run_trains_nothing(
    cli, real_data, directory, metric, low, high
):
    assert (
        cli("new", "toy", "--data", real_data / "tabular" / directory, "--metric", metric)[0] == 0
    )
    assert cli("run", "toy")[0] == cli("check", "toy")[0] == 0
    runs = json.loads(cli("runs", "toy", "--json")[1])
    assert runs[0]["name"] == "ensemble" and low < runs[0]["cv"] < high
    code, output = cli("run", "toy", "--from", 2)
    assert code == 0 and output.count("(stored)") == len(runs) and "(new)" not in output


def test_help_loads_no_library():
    script = "import sys, kit.cli; kit.cli.make_parser(); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="kernels are forked only on Linux")
def test_a_kernel_that_has_just_exited_can_still_be_signalled():
    async def signal_exited_kernel(provisioner):
        await provisioner.launch_kernel(["ipykernel_launcher", "--version"], cwd=".", env={})
        assert provisioner.has_process
        while await provisioner.poll() is None:
            await asyncio.sleep(0.05)
        await provisioner.send_signal(signal.SIGINT)
        await provisioner.terminate()
        await provisioner.kill()
        assert await provisioner.wait() == 0 and not provisioner.has_process

    with closing(KernelForkServer()) as fork_server:
        assert fork_server.wait_until_ready()
        asyncio.run(signal_exited_kernel(ForkProvisioner(fork_server)))
    assert not fork_server.wait_until_ready()


@pytest.mark.parametrize("setup_code", ["", "%env NAME=value"], ids=["forked", "spawned"])
@pytest.mark.parametrize("last_cell", ["1", "1 / 0"], ids=["succeeds", "fails"])
def test_kernel_exit_flushes_files_runs_atexit_and_stops_subprocesses(cli, setup_code, last_cell):
    make_competition()
    Path("notebooks/toy/helper.py").write_text("file = open('../../module.txt', 'w')")
    write_notebook(
        "1_a.ipynb",
        setup_code,
        "import atexit, helper, pathlib, subprocess, sys",
        "child = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(99)'])",
        "file = open('../../cell.txt', 'w'); file.write('a'); helper.file.write('b')",
        "atexit.register(pathlib.Path('../../pid.txt').write_text, str(child.pid))",
        last_cell,
    )
    assert cli("run", "toy")[0] == (0 if last_cell == "1" else 1)
    assert Path("cell.txt").read_text() == "a" and Path("module.txt").read_text() == "b"
    child_pid = int(Path("pid.txt").read_text())
    with suppress(psutil.NoSuchProcess):
        assert psutil.Process(child_pid).status() == psutil.STATUS_ZOMBIE


def test_a_kernel_that_cannot_exit_is_killed(cli, monkeypatch):
    make_competition()
    monkeypatch.setattr("kit.execution.kernel._EXIT_TIMEOUT_SECONDS", 0.2)
    write_notebook(
        "1_a.ipynb",
        "import os, threading; threading.Thread(target=threading.Event().wait).start()",
        "print(os.getpid(), file=open('../../pid.txt', 'w'), flush=True)",
    )
    assert cli("run", "toy")[0] == 0
    assert not psutil.pid_exists(int(Path("pid.txt").read_text()))
