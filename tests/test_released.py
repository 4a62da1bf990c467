"""What a release stored opens completely. Never regenerate a workspace: add one per release.

Their tables are simulated. `runs.json` is what `kit runs --all --json` printed in that release.
"""

import json
import shutil
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import f1_score

import kit
from kit.kaggle.versions import list_pushes


@pytest.fixture(params=sorted(Path(__file__).with_name("released").iterdir()), ids=lambda p: p.name)
def comp(request):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)
    return kit.Competition.load("toy")


def test_runs_are_listed_and_are_still_current(comp, cli):
    listed = pd.DataFrame(json.loads(cli("runs", "toy", "--all", "--json")[1]))
    expected = pd.DataFrame(json.loads(Path("runs.json").read_bytes()))
    pd.testing.assert_frame_equal(listed[expected.columns], expected)
    for run in comp.store.list_all_runs():
        assert not comp.outdated(run) and comp.problem.compute_cv_score(run.oof) == pytest.approx(
            run.cv
        )
        predictions = comp.problem.postprocess_oof(run.oof)
        assert f1_score(comp.problem.y, predictions, average="macro") == pytest.approx(run.cv)
    assert comp.run("trees").details["searches"][0]["trials"] == 2


def test_old_runs_blend_with_new_ones_on_the_stored_features(comp):
    comp.cross_validate("new", kit.models.Linear(penalty=3), *comp.features("base"))
    assert comp.blend().details["runs"] == ["linear", "new", "trees"]


def test_submissions_and_their_log_are_complete(comp):
    first, last = comp.log.read_entries()
    assert comp.check() == 20 and (first["run"], last["run"]) == ("linear@1", "ensemble@1")
    assert [entry["public"] for entry in comp.log.read_sent("toy").values()] == ["0.75"]
    assert [version.ref for version in list_pushes(comp.paths)] == ["tester/kit-toy/1"]
    for entry in (first, last):
        archived = (comp.log.directory / entry["file"]).read_bytes()
        assert comp.write_submission(entry["run"]).read_bytes() == archived
    assert comp.log.read_entries() == [first, last]


# What the modules and notebooks of release 0.1.0 import. Workspaces have copies of those.
RELEASED_NAMES = {
    "features": "BlockScaler Normalizer PCA PLS SVD TargetEncoder clr embed",
    "features.blocks": "BlockScaler standardize",
    "features.kmer_table": "TOTALS count_samples",
    "fingerprint": "digest",
    "folds": "Folds",
    "io": "row_hashes",
    "io.fasta": "accession read_fasta",
    "io.files": "atomic",
    "io.inputs": "Inputs chunks members n_rows take",
    "io.layout": "match_name",
    "io.obo": "read_obo read_weights",
    "io.ontology": "Ontology",
    "io.pairs": "read_pairs",
    "io.reads": "quality_offset read_batches",
    "io.tables": "place read_table",
    "io.values": "MISSING",
    "metrics": "block_scores block_table",
    "metrics.cafa": "curves summary",
    "models.base": "Rows",
    "models.network": "Network load_keras",
    "models.ranking": "Ranker platt solve_ranking",
    "models.wrappers": "Wrapper",
    "plots": "bars correlations distributions fold_scores out_of_fold summary target",
    "plots.canvas": "BLUE GREY Plot canvas label",
    "simulation": "label",
    "sources": "find_table",
}


@pytest.mark.parametrize("module_name", RELEASED_NAMES)
def test_released_names_can_be_imported(module_name):
    module = import_module(f"kit.{module_name}")
    assert [name for name in RELEASED_NAMES[module_name].split() if not hasattr(module, name)] == []
