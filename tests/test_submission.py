import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import get_numeric_features, make_competition, make_table
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression

from kit.io.csv_writer import write_table


def train_and_submit(comp, model=None):
    run = comp.cross_validate("m", model or LogisticRegression(), *get_numeric_features(comp))
    path = comp.write_submission(run)
    assert comp.check() == len(comp.test)
    return run, pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.mark.parametrize(
    ("labels", "sample_label", "expected"),
    [
        ([0, 1], "False", ["False", "True"]),
        ([False, True], "0", ["0", "1"]),
        ([False, True], "TRUE", ["FALSE", "TRUE"]),
        ([0.0, 1.0], "1", ["0", "1"]),
        ([0, 1], "0.0", ["0.0", "1.0"]),
        (["NA", "None"], "NA", ["NA", "None"]),
        (["01", "02"], "01", ["01", "02"]),
    ],
)
def test_labels_are_formatted_as_in_the_sample(labels, sample_label, expected):
    frame = make_table().assign(y=lambda t: np.array(labels)[t["y"]])
    comp = make_competition(frame=frame, sample={"y": sample_label}, metric="accuracy")
    run, written = train_and_submit(comp)
    assert written["y"].tolist() == np.array(expected)[(run.test > 0.5).astype(int)].tolist()
    assert comp.score(comp.log.current, "truth.csv")["score"] > 0.8


@pytest.mark.parametrize("id_format", ["{:04}", "{:04}_01", "{}.10", "1e{}", "{}"])
def test_ids_preserve_their_text_and_the_sample_order(id_format):
    comp = make_competition(
        frame=make_table().assign(id=lambda t: t["id"].map(id_format.format)), sample={"y": 0}
    )
    sample = pd.read_csv("files/sample_submission.csv", dtype=str)[::-1]
    sample.to_csv("files/sample_submission.csv", index=False)
    run, written = train_and_submit(comp)
    assert written["id"].tolist() == sample["id"].tolist()
    assert written["y"].astype(float).tolist() == run.test[::-1].tolist()


@pytest.mark.parametrize("prefix", ["", "Status_"])
def test_a_class_missing_from_a_fold_and_columns_in_another_order(prefix):
    frame = make_table("multiclass")
    frame.loc[0, "y"] = "bat"  # the first class, and absent from its fold's training rows
    comp = make_competition(
        "multiclass", frame, {prefix + c: 0.25 for c in ("emu", "cat", "bat", "dog")}
    )
    run, written = train_and_submit(comp)
    assert list(written)[1:] == [prefix + name for name in ("emu", "cat", "bat", "dog")]
    assert not run.oof[comp.fold_ids == comp.fold_ids[0], 0].any()
    ordered = written[[prefix + c for c in ("bat", "cat", "dog", "emu")]].astype(float)
    expected = metrics.log_loss(frame["y"][200:], ordered, labels=["bat", "cat", "dog", "emu"])
    assert comp.score(comp.log.current, "truth.csv")["score"] == pytest.approx(expected)
    assert expected < 0.6


def test_top_k_labels():
    comp = make_competition("multiclass", sample={"y": "cat dog"}, metric="map@2")
    _, written = train_and_submit(comp)
    pairs = zip(pd.read_csv("truth.csv")["y"], written["y"].str.split(), strict=True)
    expected = np.mean([1 / (row.index(truth) + 1) if truth in row else 0 for truth, row in pairs])
    assert comp.score(comp.log.current, "truth.csv")["score"] == pytest.approx(expected)
    assert expected > 0.8


def test_several_targets_are_written_to_their_columns():
    frame = make_table("regression").assign(z=lambda t: -t["y"])
    comp = make_competition("regression", frame, {"z": 0, "y": 0}, target=["y", "z"])
    written = train_and_submit(comp, LinearRegression())[1].astype(float)
    assert list(written) == ["id", "z", "y"] and written["z"].max() < 0 < written["y"].min()


CORRUPTIONS = {
    "lacks the column 'y'": lambda lines: ["id,Y", *lines[1:]],
    "extra column": lambda lines: [f"{i or ''},{line}" for i, line in enumerate(lines)],
    "missing 1 of the 100 ids, such as '299'": lambda lines: lines[:-1],
    "line 102.*'999' is not an id": lambda lines: [*lines, "999,0.5"],
    "line 102.*repeated": lambda lines: [*lines, lines[1]],
    "line 101.*is missing": lambda lines: [*lines[:-1], "299,"],
    "line 101.*NaN": lambda lines: [*lines[:-1], "299,nan"],
    "line 101.*range": lambda lines: [*lines[:-1], "299,1.2"],
    "needs commas": lambda lines: [line.replace(",", ";") for line in lines],
    "header on line 2": lambda lines: ["a title line", *lines],
}


@pytest.mark.parametrize(("message", "corrupt"), CORRUPTIONS.items(), ids=CORRUPTIONS)
def test_check_reports_the_cause(message, corrupt):
    comp = make_competition(sample={"y": 0.5})
    lines = Path("files/sample_submission.csv").read_text().splitlines()
    Path("bad.csv").write_text("\n".join(corrupt(lines)) + "\n")
    with pytest.raises(ValueError, match=message):
        comp.check("bad.csv")


def test_check_rejects_a_label_in_another_format(cli):
    make_competition(sample={"y": "True"}, metric="accuracy")
    exit_code, output = cli("check", "toy", "truth.csv")
    assert exit_code == 1 and "unknown label" in output


def test_every_file_is_archived_and_logged_once_including_a_manual_edit():
    comp = make_competition()
    first, _ = train_and_submit(comp)
    train_and_submit(comp)
    comp.log.current.write_text("a manual edit")
    train_and_submit(comp, LogisticRegression(C=0.01))
    entries = comp.log.read_entries()
    assert [entry["file"] for entry in entries] == ["001-m.csv", "002-edited.csv", "003-m.csv"]
    assert (entries[0]["cv"], entries[0]["runs"]) == (first.cv, ["m@1"])
    assert (comp.log.directory / "002-edited.csv").read_text() == "a manual edit"


def test_a_failed_write_or_check_preserves_the_previous_file(monkeypatch):
    comp = make_competition()
    run, _ = train_and_submit(comp)
    before = {path.name: path.read_bytes() for path in comp.log.directory.iterdir()}

    def raise_disk_full(table, file, *options):
        file.write(b"id,y\n200,")
        raise OSError("No space left on device")

    monkeypatch.setattr("kit.submission.table_format.write_table", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        comp.write_submission(run)
    run.test[3] = np.nan
    with pytest.raises(ValueError, match="row 4"):
        comp.write_submission(run)
    assert {path.name: path.read_bytes() for path in comp.log.directory.iterdir()} == before


def test_a_run_on_other_data_is_not_submitted():
    train_and_submit(make_competition())
    with pytest.raises(ValueError, match="changed after it was run"):
        make_competition(frame=make_table(seed=1)).write_submission("m")


def test_score_joins_by_id_on_the_rows_of_the_truth_file(cli):
    comp = make_competition()
    run, _ = train_and_submit(comp)
    truth = pd.read_csv("truth.csv").sample(60, random_state=0)
    truth.rename(columns=str.upper).to_csv("public.csv", sep=";", index=False)
    result = json.loads(cli("score", "toy", comp.log.current, "--truth", "public.csv", "--json")[1])
    assert result["score"] == pytest.approx(
        metrics.roc_auc_score(truth["y"], run.test[truth.index])
    )


@pytest.mark.parametrize("cell", ["007", "a,b", 'say "hi"', "two\nlines", "", None, True])
def test_tables_are_written_as_pandas_writes_them(cell):
    values = np.random.default_rng(0).uniform(0.1, 9, 200_000)
    values[:3] = 1, -20, np.nan
    frame = pd.DataFrame({"id": range(len(values)), "p, q": values, "cell": cell})
    if cell != "007":  # One large case is sufficient.
        frame = frame[:9]
    write_table(frame, file := io.BytesIO())
    assert file.getvalue().decode() == frame.to_csv(index=False, lineterminator="\n")
