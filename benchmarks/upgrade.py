"""Compare this checkout with an earlier commit, on each competition's demo data.

    python benchmarks/upgrade.py same REVISION DIRECTORY [NAME ...]
    python benchmarks/upgrade.py open REVISION DIRECTORY [NAME ...]

Both first run the demos with the code of REVISION, in a workspace under DIRECTORY that later calls
reuse. `same` then runs this checkout in a new workspace, and compares the submissions byte for
byte. `open` lists, checks and reruns a copy of the old workspace, with its old notebooks.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from io import BytesIO
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NAMES = "template", "bacteria", "microbiome", "homology", "protein_function"


def run_kit(source: Path, workspace: Path, *arguments: str) -> str:
    """Run a command on the demo data with the kit in `source`, and return its output."""
    (workspace / "notebooks").mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "kit", *arguments, "--demo"]
    environment = os.environ | {"PYTHONPATH": str(source)}
    process = subprocess.run(
        command, cwd=workspace, env=environment, capture_output=True, text=True
    )
    if process.returncode:
        sys.exit(f"kit {' '.join(arguments)} failed in {workspace}:\n{process.stderr}")
    return process.stdout


def read_submissions(workspace: Path, name: str) -> dict[str, bytes]:
    paths = workspace.glob(f"submissions/{name}/demo/submission*")
    return {path.name: path.read_bytes() for path in paths}


def list_scores(source: Path, workspace: Path, name: str) -> dict[str, float]:
    return {
        run["name"]: run["cv"]
        for run in json.loads(run_kit(source, workspace, "runs", name, "--json"))
    }


def compare_revision(mode: str, revision: str, directory: Path, name: str) -> None:
    source, old, new = (directory / revision / each for each in ("source", name, f"{name}-{mode}"))
    if not source.exists():
        archive = subprocess.check_output(["git", "archive", revision], cwd=ROOT)
        with tarfile.open(fileobj=BytesIO(archive)) as files:
            files.extractall(source, filter="data")
    if not read_submissions(old, name):
        run_kit(source, old, "run", name)
    shutil.rmtree(new, ignore_errors=True)
    old_scores = list_scores(source, old, name)
    if mode == "open":
        shutil.copytree(old, new)
        assert list_scores(ROOT, new, name) == old_scores
        run_kit(ROOT, new, "check", name)
    run_kit(ROOT, new, "run", name)
    run_kit(ROOT, new, "check", name)
    verdict = "equal" if read_submissions(old, name) == read_submissions(new, name) else "different"
    print(
        f"{name}: {len(old_scores)} runs; the submissions are {verdict}; "
        f"CV {old_scores['ensemble']:.6f}, then {list_scores(ROOT, new, name)['ensemble']:.6f}",
        flush=True,
    )


if __name__ == "__main__":
    mode, revision, directory, *names = sys.argv[1:]
    for name in names or NAMES:
        compare_revision(mode, revision, Path(directory).resolve(), name)
