"""The OBO, FASTA and pair readers, and the CAFA metric, against naive implementations."""

import gzip
import json
from pathlib import Path

import numpy as np
import proteomes
import pytest
from scipy import sparse

from kit.io import pairs, read_fasta, read_obo, read_pairs, read_weights
from kit.metrics.cafa import curves, summary
from kit.submission.term_format import read_for_scoring

OBO = """format-version: 1.2

[Term]
id: GO:0000003
name: step
namespace: biological_process
alt_id: GO:0000013
is_a: GO:0000001 {source="x"} ! root
relationship: part_of GO:0000002 ! whole

[Term]
id: GO:0000001
namespace: biological_process

[Term]
id: GO:0000002
namespace: biological_process
is_a: GO:0000001

[Term]
id: GO:0000004
namespace: biological_process
is_a: GO:0000001
relationship: regulates GO:0000002

[Term]
id: GO:0000005
namespace: molecular_function
relationship: part_of GO:0000002

[Term]
id: GO:0000006
is_obsolete: true
replaced_by: GO:0000004

[Typedef]
id: part_of
is_a: overlaps
"""


def write_file(text, name="file"):
    Path(name).write_bytes(text.encode())
    return Path(name)


@pytest.mark.parametrize("text", [OBO, "\ufeff" + OBO.replace("\n", "\r\n")])
def test_only_is_a_and_part_of_within_an_aspect_count(text):
    go = read_obo(write_file(text))
    indices = go.numbers([f"GO:{n:07}" for n in (3, 13, 4, 5)])
    actual = ["".join(term[-1] for term in go.terms[row.indices]) for row in go.ancestors(indices)]
    assert actual == ["123", "123", "14", "5"]
    assert go.numbers(["GO:0000006", "GO:0000099"]).tolist() == [-1, -1]
    assert go.terms[go.numbers(["GO:0000006"], replacing=True)] == ["GO:0000004"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OBO.replace("id: GO:0000001\n", "id: GO:0000001\nis_a: GO:0000003\n"), "cycle"),
        (OBO.replace("id: GO:0000004", "id: GO:0000002"), "line 21: GO:0000002 is defined twice"),
        (OBO[: OBO.index("[Term]\nid: GO:0000002")], "line 9: the parent GO:0000002"),
        (OBO.replace("id: GO:0000001\n", ""), "line 11: the .Term. has no id"),
        (OBO.replace("namespace: molecular_function", ""), "line 27: GO:0000005 has no namespace"),
        ("<html>", "no .Term."),
        (
            "".join(f"[Term]\nid: T:{i}\nnamespace: a\nis_a: T:{i + 1}\n" for i in range(300))
            + "[Term]\nid: T:300\nnamespace: a",
            "200 links",
        ),
    ],
    ids=range(7),
)
def test_an_invalid_ontology_is_rejected(text, message):
    with pytest.raises(ValueError, match=message):
        read_obo(write_file(text))


def test_a_corrupt_ontology_is_topologically_sorted_or_rejected():
    rng, read_count = np.random.default_rng(0), 0
    for _ in range(200):
        lines = OBO.split("\n")
        lines[rng.integers(len(lines))] = rng.choice(lines)[: rng.integers(40)]
        try:
            go = read_obo(write_file("\n".join(lines)))
        except ValueError as error:
            assert str(error).startswith("file")
        else:
            child, parent = go.parents.nonzero()
            read_count += 1
            assert np.all(parent < child)  # which the compiled loop relies on
    assert 50 < read_count < 200


def make_random_case(seed):
    rng = np.random.default_rng(seed)
    proteomes.write_obo(Path("go.obo"), 40, rng)
    go = read_obo("go.obo").weighted(rng.exponential(size=40) * (rng.random(40) < 0.8))
    scores = rng.integers(1, 11, (12, 40)) / 10 * (rng.random((12, 40)) < 0.15)
    return go, (rng.random((12, 40)) < 0.06) * 1, scores


def propagate_naively(go, row, fill):
    children = go.parents.toarray().T

    def get_score(term):
        child_score = max((get_score(child) for child in np.flatnonzero(children[term])), default=0)
        return row[term] if fill and row[term] else max(row[term], child_score)

    return np.array([get_score(term) for term in range(len(row))])


@pytest.mark.parametrize("seed", range(5))
def test_the_metric_and_ia_match_naive_ones(seed):
    go, labels, scores = make_random_case(seed)
    truth = np.array([propagate_naively(go, row, False) for row in labels]) > 0
    highest = [propagate_naively(go, row, False) for row in scores]
    assert np.array_equal(go.propagate(scores).toarray(), highest)
    filled = np.array([propagate_naively(go, row, True) for row in scores])
    for aspect, curve in curves(go, labels, scores, 0.05).items():
        columns = list(go.aspects[aspect])
        rows, weights = truth[:, columns].any(axis=1), go.weights[columns]
        for threshold, actual in curve.iterrows():
            true, predicted = truth[rows][:, columns], filled[rows][:, columns] >= threshold
            correct, is_covered = (true & predicted) @ weights, predicted @ weights > 0
            precision = (
                np.mean(correct[is_covered] / (predicted @ weights)[is_covered])
                if is_covered.any()
                else 0
            )
            recall = np.mean(correct / np.maximum(true @ weights, 1e-99))
            s = np.hypot(
                np.mean((true & ~predicted) @ weights), np.mean((predicted & ~true) @ weights)
            )
            assert actual[["precision", "recall", "s"]].tolist() == pytest.approx(
                [precision, recall, s]
            )
    with_parents = [truth[:, row.indices].all(axis=1).sum() for row in go.parents]
    bits = np.log2((np.array(with_parents) + 1) / (truth.sum(axis=0) + 1)) * (
        go.parents.getnnz(1) > 0
    )
    np.testing.assert_allclose(go.accretion(truth), bits)


def test_top_scores_of_propagated_scores_stay_propagated():
    go, _, scores = make_random_case(0)
    selected = go.select_top_scores(go.propagate(scores), 3)
    assert (go.propagate(selected) != selected).nnz == 0
    assert max(go.only(selected, aspect).getnnz(axis=1).max() for aspect in go.aspects) == 3


@pytest.mark.parametrize("step", [0.01, 0.001])
def test_the_metric_agrees_with_cafaeval(real_data, step):
    directory = real_data / "cafa"
    go = read_weights(directory / "IA.txt", read_obo(directory / "Train/go-basic.obo"))
    files = (directory / "reference" / name for name in ("predictions.tsv", "truth.tsv"))
    actual = summary(curves(go, *read_for_scoring(go, *files), step))
    results = json.loads((directory / "reference/expected.json").read_text())["results"]
    assert list(actual.index) == ["BPO", "CCO", "MFO"]
    for aspect, row in actual.iterrows():
        expected = results[f"cafaeval_step_{step}"][aspect]
        assert dict(row) == pytest.approx({name: expected[name] for name in row.index}, abs=1e-6)


def test_only_the_first_500_terms_of_an_aspect_count_and_duplicates_take_their_maximum():
    proteomes.write_obo(Path("go.obo"), 1000, np.random.default_rng(0))
    go, listed = read_obo("go.obo"), [*range(599, 49, -1), 700]
    text = "".join(f"P1\tGO:{term:07}\t0.5\n" for term in listed) + "P1\tGO:0000599\t0.7\n"
    scores = read_for_scoring(go, write_file(text), write_file("P1\tGO:0000001\n", "truth"))[1]
    expected = {f"GO:{term:07}": 0.5 for term in [*range(100, 599), 700]} | {"GO:0000599": 0.7}
    assert dict(zip(go.terms[scores.indices], scores.data, strict=True)) == expected


ROWS = [(f"P{i // 3}", f"GO:{i % 3 + 1:07}", (i + 1) / 20) for i in range(12)]
TSV = "".join("{}\t{}\t{}\n".format(*row) for row in ROWS)


@pytest.mark.parametrize(
    "text",
    [
        TSV,
        TSV.replace("\t", " "),
        TSV.replace("\t", ";").replace(".", ","),
        "\ufeff" + TSV.replace("\n", "\r\n\r\n"),
        "My model\n\nProtein Id,GO Term Id,Prediction\n" + TSV.replace("\t", ","),
        TSV.replace("P1\t", "sp|P1|A_HUMAN\t"),
        TSV.replace("P2", 'P2\tText\t0.5\tBinds "DNA", and; more\nP2'),
    ],
)
def test_pairs_in_every_layout_are_read_in_chunks(text, monkeypatch):
    monkeypatch.setattr(pairs, "_CHUNK_BYTES", 40)
    actual = read_pairs(write_file(text), scored=True)
    assert (
        list(zip(actual.ids[actual.id], actual.terms[actual.term], actual.score, strict=True))
        == ROWS
    )


@pytest.mark.parametrize("cell", ["", "\t", "\t1.5", "\tnan", "\thigh", "\t0.5\t1"])
def test_an_invalid_score_is_rejected_with_its_line(cell, monkeypatch):
    monkeypatch.setattr(pairs, "_CHUNK_BYTES", 40)
    with pytest.raises(ValueError, match="line 11 "):
        read_pairs(write_file(TSV.replace("\t0.55", cell)), scored=True)


def test_scores_are_written_to_three_significant_figures(monkeypatch):
    monkeypatch.setattr(pairs, "_CHUNK_ROWS", 100)
    scores = 10 ** np.random.default_rng(0).uniform(-4, 0, (50, 30))
    scores[0, :6], scores[10:20] = [1, 0.9996, 0.1, 0.09996, 0.001, 0.01], 0
    pairs.write_pairs(Path("out"), range(50), range(30), sparse.csr_matrix(scores))
    cells = zip(*np.nonzero(scores >= 0.001), strict=True)
    assert Path("out").read_text() == "".join(f"{i}\t{j}\t{scores[i, j]:.3g}\n" for i, j in cells)


def test_fasta_records_are_normalized_and_errors_name_the_line():
    text = "\n>sp|P1|A_HUMAN a OX=9606\r\nmkt\r\nAY*\r\n\r\n>P2\t10090\nMG\n>P2\t10090\nMG"
    actual = read_fasta(write_file(text)).to_numpy().tolist()
    assert actual == [["P1", "a OX=9606", "MKTAY"], ["P2", "10090", "MG"]]
    for invalid_text, message in {
        ">a\nMK\n>a\nMG": "line 3",
        ">a\nMK\nM3": "line 3",
        "\nMK": "line 2",
    }.items():
        with pytest.raises(ValueError, match=message):
            read_fasta(write_file(invalid_text))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_byte_order_marks_line_endings_and_gzip_are_accepted(encoding, newline):
    def write_gzip(text):
        with gzip.open("file.gz", "wt", encoding=encoding, newline=newline) as file:
            file.write(text)
        return "file.gz"

    assert read_fasta(write_gzip(">a b\nMK\nT\n")).to_numpy().tolist() == [["a", "b", "MKT"]]
    go = read_obo(write_gzip("default-namespace: n\n[Term]\nid: T:1\nname: a b\n"))
    assert (go.terms.tolist(), go.names.tolist(), list(go.aspects)) == (["T:1"], ["a b"], ["n"])


@pytest.mark.parametrize("reader", [read_fasta, read_obo])
def test_invalid_utf8_is_rejected_with_its_line(reader):
    Path("file").write_bytes(b">a\nMK\n>b caf\xe9\nMK\n")
    with pytest.raises(ValueError, match="file, line 3 is not UTF-8"):
        reader("file")


def test_unicode_whitespace_in_a_sequence_is_ignored():
    assert read_fasta(write_file(">a\nMK\u00a0ta\fY\n"))["sequence"].tolist() == ["MKTAY"]


def test_a_header_is_split_as_python_splits_it():
    titles = ["a", " b  x. y.. ", "c\t.", "d\u00a0\u00e9", "e.", "f \u2003z"]
    actual = read_fasta(write_file("".join(f">{title}\nMK\n" for title in titles)))
    expected = [[*title.strip().split(None, 1), ""][:2] for title in titles]
    assert actual[["id", "header"]].to_numpy().tolist() == expected
