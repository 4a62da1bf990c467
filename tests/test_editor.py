"""The commands of "In Kaggle's editor". `.ci/run` also runs this at the image's versions."""

from pathlib import Path

import pandas as pd
import pytest
from helpers import make_table, run_command, write_files

pytestmark = pytest.mark.notebooks


def test_the_template_runs_on_mounted_files_and_writes_its_report(tmp_path, monkeypatch):
    for directory in ("input/competitions", "working"):
        (tmp_path / directory).mkdir(parents=True)
    write_files(make_table(n=150), {"y": 0}, directory=tmp_path / "input/competitions/toy")
    monkeypatch.chdir(tmp_path / "working")
    monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Interactive")
    code, output = run_command("new", "toy", "--slug", "toy", "--metric", "accuracy")
    assert code == 0, output
    code, output = run_command("run", "toy")
    assert code == 0 and "kit: " not in output, output
    assert "ensemble@1: " in output  # Cell outputs are echoed.
    assert pd.read_csv("submission.csv")["id"].tolist() == list(range(100, 150))
    page = Path("data/toy/reports/01_eda.html").read_text()
    assert "<h1" in page and "<table" in page and "data:image/png;base64" in page
