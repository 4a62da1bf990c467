"""Each file format gives the table that was saved."""

import bz2
import gzip
import json
import os
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import create_competition, make_table, split_files

from kit.io import read_table
from kit.io.rewriting import compress_content, read_cells, serialize_cells

SUFFIXES = [
    *("json", "columns.json", "jsonl", "lines.json", "jsonl.gz", "json.zip", "feather", "xlsx"),
    *("csv.bz2", "csv.7z", "7z", "parquet"),
]


def save_table(frame, stem, suffix):
    """Save `frame` with libraries other than kit. "parquet" is a partitioned directory."""
    path = Path(f"{stem}.{suffix.removeprefix('columns.').removeprefix('lines.')}")
    path.parent.mkdir(exist_ok=True)
    match suffix:
        case "json" | "json.zip":
            frame.to_json(path, orient="records")
        case "columns.json":
            frame.to_json(path)
        case "jsonl" | "lines.json" | "jsonl.gz":
            frame.to_json(path, orient="records", lines=True)
        case "feather":
            frame.to_feather(path)
        case "xlsx":
            pytest.importorskip("openpyxl")
            frame.to_excel(path, index=False)
        case "csv.7z" | "7z":
            with pytest.importorskip("py7zr").SevenZipFile(path, "w") as archive:
                archive.writestr(frame.to_csv(index=False), "data/table.csv")
        case "parquet":
            frame.to_parquet(path, partition_cols=["c"], index=False)
            (path / "_SUCCESS").touch()
        case _:
            frame.to_csv(path, index=False)
    return path


def create_competition_in_format(suffix):
    frame = make_table().round(6)
    files = split_files(frame)
    for role in ("train", "test"):
        save_table(files.pop(f"{role}.csv"), f"files/{role}", suffix)
    return create_competition(files)[0], frame


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_competition_is_read_in_each_format(suffix):
    comp, frame = create_competition_in_format(suffix)
    assert sorted(comp.inputs()[0]) == list("abc")
    for table, expected in ((comp.train, frame[:200]), (comp.test, frame[200:].drop(columns="y"))):
        assert table.sort_values("id").to_dict("list") == expected.to_dict("list")


@pytest.mark.parametrize("suffix", ["json", "columns.json", "jsonl", "feather", "xlsx", "csv.7z"])
def test_values_are_preserved_by_reading_and_rewriting(suffix):
    columns = {"code": ["007", "010", "120"], "text": ["None", 'a, "b"\nc', "é"]}
    columns |= {"day": ["2020-01-31", "2021-02-01", None], "size": [0.1, None, 2.5]}
    path = save_table(pd.DataFrame(columns), "table", suffix)
    frame = read_table(path)
    assert frame[["code", "text"]].to_dict("list") == {k: columns[k] for k in ("code", "text")}
    assert frame["day"].dt.day.fillna(0).tolist() == [31, 1, 0]
    assert frame["size"].fillna(0).tolist() == [0.1, 0, 2.5]
    path.write_bytes(compress_content(serialize_cells(read_cells(path), path), path))
    pd.testing.assert_frame_equal(read_table(path), frame)


def test_json_floats_are_exact():
    values = make_table()["a"].tolist()
    Path("t.json").write_text(json.dumps([{"a": value} for value in values], indent=1))
    assert read_table("t.json")["a"].tolist() == values


def test_a_sheet_may_have_a_title_and_typed_dates():
    pytest.importorskip("openpyxl")
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=3), "a": [1, 2, 3], "b": 0.5})
    with pd.ExcelWriter("t.xlsx") as writer:
        pd.DataFrame([["Daily report"]]).to_excel(writer, index=False, header=False)
        frame.to_excel(writer, startrow=2, index=False)
        pd.DataFrame(["Exported daily"]).to_excel(writer, sheet_name="Notes", index=False)
    assert read_table("t.xlsx").to_dict("list") == frame.to_dict("list")
    assert read_table("t.xlsx", exact=True)["day"][0] == "2020-01-01"
    with pd.ExcelWriter("t.xlsx", mode="a") as writer:
        frame.to_excel(writer, sheet_name="More")
    with pytest.raises(ValueError, match=r"1 sheet with a table, but has \['Sheet1', 'More'\]"):
        read_table("t.xlsx")


def test_a_parquet_directory_is_read_in_natural_order_with_every_column():
    Path("t.parquet").mkdir()
    for index in range(11):
        columns = {"a": [index], "b": [1.5]} if index == 10 else {"a": [index]}
        pd.DataFrame(columns).to_parquet(f"t.parquet/part-{index}.parquet")
    expected = {"a": list(range(11)), "b": [0] * 10 + [1.5]}
    assert read_table("t.parquet").fillna(0).to_dict("list") == expected


@pytest.mark.parametrize("suffix", ["json", "jsonl", "feather", "xlsx", "csv.bz2", "csv.7z"])
def test_a_truncated_file_is_an_error(suffix):
    path = save_table(make_table(), "table", suffix)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ValueError, match=f"table.{suffix} is (truncated|not a)"):
        read_table(path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.pkl", b"a,b\n1,2\n", "unsupported format .pkl"),
        ("t.dat", b"\x89HDF", "unsupported format HDF5"),
        ("t.json.gz", gzip.compress(b"[[1, 2], [3, 4]]"), "without column names"),
        ("t.json", b"[1,2,\n3,4]", "no table in the format of its suffix"),
        ("t.csv.bz2", bz2.compress(b"a,b\n1,2\n")[1:], "truncated or corrupt"),
    ],
    ids=range(5),
)
def test_other_content_is_not_parsed_as_text(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_table(name)


@pytest.mark.skipif(os.name != "posix", reason="the mock program is a shell script")
def test_without_py7zr_the_7z_program_is_used(monkeypatch, workspace):
    shell = shutil.which("sh")
    monkeypatch.setitem(sys.modules, "py7zr", None)
    monkeypatch.setenv("PATH", str(workspace))
    Path("t.csv.7z").write_bytes(b"7z")
    with pytest.raises(ImportError, match="pip install py7zr"):
        read_table("t.csv.7z")
    Path("7z").write_text(
        f'#!{shell}\ncase "$1 $5" in\n'
        "l*) printf 'Path = README\\nSize = 1\\n\\nPath = data/t.csv\\nSize = 8\\n';;\n"
        "'e data/t.csv') printf 'a,b\\n1,2\\n';;\n*) exit 2;;\nesac\n"
    )
    Path("7z").chmod(0o755)
    assert read_table("t.csv.7z").to_dict("list") == {"a": [1], "b": [2]}
