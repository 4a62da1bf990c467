"""The audit shuffles the labels, and nothing else, in each layout and file format."""

import numpy as np
import pytest
from helpers import create_competition
from test_formats import create_competition_in_format
from test_layouts import assert_audit_shuffles_only_the_target
from test_submission_layouts import make_label_files, make_long_files, make_sales, make_sales_files

from kit.audit.shuffled_workspace import create_shuffled_workspace


def shuffle_workspace(comp):
    permuter = comp.task.create_permuter(comp.problem.y, None, np.random.default_rng(0))
    return create_shuffled_workspace(comp, permuter)


@pytest.mark.parametrize("suffix", ["columns.json", "json.zip", "xlsx", "csv.bz2", "7z", "parquet"])
def test_each_format_is_shuffled(suffix):
    assert_audit_shuffles_only_the_target(create_competition_in_format(suffix)[0])


@pytest.mark.parametrize("variant", ["test table", "no test table", "labels"])
def test_a_composite_id_is_shuffled(variant):
    train, test = make_sales()
    files = make_sales_files(train, test)
    if variant == "no test table":
        del files["test.csv"]
    elif variant == "labels":
        files |= {"train.csv": train.drop(columns="sales"), "train_labels.csv": train[::-1]}
    comp, _ = create_competition(files)
    assert comp.y.tolist() == train["sales"].tolist()
    assert_audit_shuffles_only_the_target(comp)


def test_a_file_of_labels_is_shuffled_with_the_columns_that_the_test_table_lacks():
    files, train = make_label_files()
    files["train_features.csv"] = files["train_features.csv"].assign(leak=train["y"] + 1)
    comp, _ = create_competition(files)
    assert_audit_shuffles_only_the_target(comp)
    shuffled, label_paths = shuffle_workspace(comp)
    assert shuffled.train["leak"].eq(shuffled.y + 1).all()
    assert comp.data_dir / "train_labels.csv" in label_paths


def test_a_long_format_competition_is_shuffled():
    comp, _ = create_competition(make_long_files()[0])
    shuffled, _ = shuffle_workspace(comp)
    assert shuffled.y.sum().equals(comp.y.sum()) and not shuffled.y.equals(comp.y)
    assert shuffled.check("files/sample_submission.csv") == 300
