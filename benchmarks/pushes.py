"""Push every shipped competition to the fake Kaggle server, and time the request timeout.

    KIT_TEST_IMAGE=PYTHON python benchmarks/pushes.py

PYTHON has the packages in .ci/kaggle-image.txt, and not kit.
"""

import os
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import pytest
from timing import time_call

TESTS_DIRECTORY = Path(__file__).resolve().parents[1] / "tests"
sys.path.append(str(TESTS_DIRECTORY))
from fake_kaggle import TOKEN, FakeKaggleServer  # noqa: E402

# Unlike the tests' launcher, this one does not shorten the timeouts.
DEFAULT_LAUNCHER = "import sys, kit.cli; sys.exit(kit.cli.main(sys.argv[2:]))"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as workspace, chdir(workspace):
        kaggle = FakeKaggleServer(Path(workspace, "kaggle"))
        kaggle.faults["*"] = ["hang"] * 99
        options = {"launcher": DEFAULT_LAUNCHER, "KAGGLE_API_TOKEN": TOKEN}
        output, elapsed = time_call(
            lambda: kaggle.expect_failure("new", "toy", "--slug", "toy", **options)
        )
        print(f"An unresponsive server: {elapsed:.0f} s, {output}")
        kaggle.close()
    os.environ["KIT_TEST_ALL_PUSHES"] = "1"
    sys.exit(pytest.main(["-qs", str(TESTS_DIRECTORY / "test_round_trips.py")]))
