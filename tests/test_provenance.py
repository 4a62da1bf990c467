"""The default blend, `kit run` and the audit use only results that the current code produces."""

import shutil
from pathlib import Path

import nbformat
import pytest
from helpers import get_numeric_features, make_competition, write_notebook
from sklearn.linear_model import LogisticRegression, Ridge

import kit
from kit.store.notebook_code import CodeVersion, read_cells

SETUP_CELL = """import kit
from sklearn.linear_model import LogisticRegression
comp = kit.Competition.load()"""
format_save_cell = 'comp.save_features("base", *(table[{}] for table in comp.inputs()))'.format
format_fit_cell = 'comp.cross_validate("{}", LogisticRegression(), *comp.features("base"))'.format
BLEND_CELL = "comp.write_submission(comp.blend())"


def list_members():
    return kit.Competition.load("toy").blend().details["runs"]


def test_runs_on_replaced_features_are_skipped_and_others_are_not(capsys):
    comp = make_competition("regression")
    X, X_test = get_numeric_features(comp)
    comp.save_features("base", X.assign(leak=comp.y), X_test.assign(leak=0.0))
    comp.save_features("other", X, X_test)
    base = comp.features("base")
    comp.cross_validate("leaky", Ridge(), *base)
    comp.cross_validate("derived", Ridge(), *(table * 2 for table in base))
    comp.cross_validate("subset", Ridge(), *(table[["a"]] for table in base))
    comp.cross_validate("other", Ridge(), *comp.features("other"))
    comp.cross_validate("raw", kit.models.Linear(), *comp.inputs())
    comp.save_features("base", X, X_test)
    assert comp.cross_validate("subset", Ridge(), *(t[["a"]] for t in comp.features("base"))).reused
    assert list_members() == ["other", "raw", "subset"]
    assert "Skipped leaky@1: the features 'base' have been replaced" in capsys.readouterr().out
    assert comp.runs()["name"].tolist()[-2:] == ["derived", "leaky"]


def test_staleness_follows_derived_features_and_stacked_runs():
    comp = make_competition("regression")
    comp.save_features("base", *get_numeric_features(comp))
    comp.cross_validate("raw", kit.models.Linear(), *comp.inputs())
    comp.save_features("squares", *(table**2 for table in comp.features("base")))
    comp.cross_validate("squares", Ridge(), *comp.features("squares"))
    comp = kit.Competition.load("toy")
    first = comp.run("squares")
    comp.cross_validate("stacked", Ridge(), first.oof[:, None], first.test[:, None])
    assert list_members() == ["raw", "squares", "stacked"]
    comp.save_features("base", *comp.inputs())
    assert list_members() == ["raw"]
    with pytest.raises(ValueError, match="'squares' are stale: the features 'base' have been"):
        comp.features("squares")


def test_a_deleted_run_leaves_the_blend_and_its_number_is_not_reused(cli):
    comp = make_competition()
    for name, strength in [("m", 1), ("m", 2), ("other", 3)]:
        comp.cross_validate(name, LogisticRegression(C=strength), *get_numeric_features(comp))
    comp.write_submission(comp.blend(method="mean"))
    assert cli("delete", "toy", "other", "typo")[0] == 1 and comp.store.has_run("other")
    assert comp.delete_run("m@2") == ["m@2"] and comp.run("m").version == 1
    assert cli("delete", "toy", "m")[0] == 0
    assert comp.runs().set_index("name")["current"].to_dict() == {"other": True, "ensemble": False}
    assert list_members() == ["other"] and cli("clean", "toy", "--yes")[0] == 0
    assert not list(Path("data/toy/runs/m").rglob("*.npy"))
    assert (
        comp.cross_validate("m", LogisticRegression(), *get_numeric_features(comp)).label == "m@3"
    )


@pytest.mark.notebooks
def test_runs_that_no_notebook_produces_leave_the_blend_and_fail_the_audit(cli):
    make_competition()
    write_notebook("02_features.ipynb", SETUP_CELL, format_save_cell(["a", "b"]))
    loop = "for name in open('names.txt').read():\n    " + format_fit_cell("x").replace(
        '"x"', "name"
    )
    write_notebook("03_models.ipynb", SETUP_CELL, loop, format_fit_cell("removed"))
    write_notebook("04_deleted.ipynb", SETUP_CELL, format_fit_cell("deleted"))
    write_notebook("05_renamed.ipynb", SETUP_CELL, format_fit_cell("renamed"))
    write_notebook(
        "08_ensemble.ipynb", SETUP_CELL, BLEND_CELL.replace("blend()", "blend(method='mean')")
    )
    directory = Path("notebooks/toy")
    (directory / "names.txt").write_text("pq")
    assert cli("run", "toy")[0] == 0
    (directory / "04_deleted.ipynb").unlink()
    (directory / "05_renamed.ipynb").rename(directory / "06_renamed.ipynb")
    write_notebook("03_models.ipynb", SETUP_CELL + "  # a comment", loop, "comp.runs()")
    exit_code, output = cli("audit", "toy")
    assert (
        exit_code == 1
        and "depends on deleted@1, removed@1, which the audit did not rerun" in output
    )
    assert list_members() == ["p", "q", "renamed"]
    (directory / "names.txt").write_text("p")
    exit_code, output = cli("run", "toy", "--from", 3)
    assert exit_code == 0 and "Skipped q@1: 03_models.ipynb no longer produces it" in output
    assert "02_features" not in output and list_members() == ["p", "renamed"]
    assert cli("audit", "toy")[0] == 0


@pytest.mark.notebooks
@pytest.mark.parametrize("edit", ["cell", "appended cell", "module"])
def test_an_edited_feature_notebook_runs_before_a_later_one(cli, edit):
    comp = make_competition()
    module = Path("notebooks/toy/choice.py")
    module.write_text("COLUMNS = ['a']")
    cells = [SETUP_CELL, "import choice", format_save_cell("choice.COLUMNS")]
    write_notebook("02_features.ipynb", *cells)
    write_notebook("03_model.ipynb", SETUP_CELL, format_fit_cell("m"))
    assert cli("run", "toy")[0] == 0
    if edit == "module":
        module.write_text("COLUMNS = ['a', 'b']")
    else:
        write_notebook(
            "02_features.ipynb", *cells[: 2 if edit == "cell" else 3], format_save_cell(["a", "b"])
        )
    assert cli("run", "toy", "--only", 3)[0] == 0
    assert comp.run("m").details["inputs"] == ["a", "b"]
    shutil.move("notebooks/toy/02_features.ipynb", "notebooks/toy/old_features.ipynb")
    exit_code, output = cli("run", "toy")
    assert exit_code == 1 and "'base' are stale: 02_features.ipynb has been deleted" in output


@pytest.mark.parametrize(
    ("saved_before", "saved_after", "is_current"),
    [
        ("x = 1; fit()", "x = 1; fit()", True),
        ("x = 0; fit()", "x = 1; fit()", True),  # executed before the notebook was saved
        ("x = 1", "x = 1", True),  # still not saved
        ("x = 1", "x = 1; fit()", True),
        ("x = 1; skipped(); fit()", "x = 1; skipped(); fit(); plot()", True),
        ("x = 1; fit()", "x = 2; fit()", False),
        ("x = 1; fit()", "fit()", False),
        ("x = 1; fit()", "x = 1", False),
    ],
)
def test_cells_executed_in_jupyter_are_compared_with_the_saved_ones(
    saved_before, saved_after, is_current
):
    path = Path("notebooks/01.ipynb")

    def save_notebook(code):
        cells = map(nbformat.v4.new_code_cell, code.split("; "))
        nbformat.write(nbformat.v4.new_notebook(cells=list(cells)), path)
        return read_cells(path)

    version = CodeVersion(
        path.name, executed=save_notebook("x = 1; fit()"), saved=save_notebook(saved_before)
    )
    save_notebook(saved_after)
    assert version.describe_change(path.parent) == (
        "" if is_current else "01.ipynb has been edited"
    )
