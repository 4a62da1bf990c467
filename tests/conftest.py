import os
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """Run every test in an empty workspace of its own."""
    root = tmp_path / "work space"
    (root / "notebooks").mkdir(parents=True)
    monkeypatch.chdir(root)
    return root


@pytest.fixture
def real_data():
    if "KIT_TEST_DATA" not in os.environ:
        pytest.skip("KIT_TEST_DATA does not name the directory of real data")
    return Path(os.environ["KIT_TEST_DATA"])


@pytest.fixture
def cli(capsys):
    """Run a command; return its exit code and all that it printed."""
    from kit.cli import main

    def run(*args):
        capsys.readouterr()
        code = main([str(arg) for arg in args])
        printed = capsys.readouterr()
        return code, printed.out + printed.err

    return run


@pytest.fixture
def kaggle(tmp_path):
    """A fake Kaggle server, whose competition `toy` serves the workspace's `files` directory."""
    from fake_kaggle import FakeKaggleServer

    server = FakeKaggleServer(tmp_path / "kaggle")
    server.competitions["toy"] = Path("files").resolve()
    yield server
    server.close()
