"""The modules and notebooks of the protein function competition."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import descriptors
import numpy as np
import pandas as pd
import proteins
import proteomes
import pytest
import search
from networks import TermNetwork, build_shallow_network, find_hierarchy_edges
from scipy import sparse
from sklearn import linear_model
from transfer import Frequency, Transfer

import kit
from kit.models import PerAspect, Ridge

TERM_COUNTS = {"BPO": 40, "CCO": 15, "MFO": 20}


@pytest.fixture
def comp():
    Path("files").mkdir()
    truth = proteomes.write_dataset(Path("files"), size=240, embedding_widths={"tiny": 16})
    truth.to_csv("truth.csv", index=False)
    comp = kit.Competition.load("protein_function", data="files")
    comp.prepare(save_data_directory=True)
    return comp


def cross_validate_ridge(comp):
    model = PerAspect(Ridge(), comp.task.ontology, TERM_COUNTS)
    X, X_test = dict(descriptors.iter_published_embeddings(comp))["tiny"]
    return comp.cross_validate("ridge", model, X, X_test)


def test_ridge_matches_scikit_learn_in_coefficients_and_selected_penalty():
    rng = np.random.default_rng(0)
    X = {
        "a": rng.normal(5, 2, (400, 20)),
        "b": sparse.random(400, 30, 0.2, "csr", random_state=0),
    }
    X_dense = np.hstack([X["a"], X["b"].toarray()])
    y = (X_dense @ rng.normal(size=(50, 6)) + rng.normal(0, 9, (400, 6)) > 0).astype(int)
    model = Ridge(scale=False).fit(X, sparse.csr_matrix(y))
    for penalty in model.penalties:
        expected = linear_model.Ridge(penalty).fit(X_dense, y).coef_.T
        np.testing.assert_allclose(model.coefficients(penalty), expected, atol=1e-4)
    reference = linear_model.RidgeCV(model.penalties).fit(X_dense, y)
    assert model.penalty_ == reference.alpha_
    np.testing.assert_allclose(model.predict(X), reference.predict(X_dense), atol=1e-4)


def test_cafa6_layouts_and_a_missing_ia_file_give_the_same_problem(comp):
    ontology, y, directory = comp.task.ontology, comp.problem.y, Path("files/Train")
    leaves = (y > (y @ ontology.parents.astype(int))).tocoo()
    ids, aspect_codes = comp.train["EntryID"].to_numpy(), np.repeat(list("PCF"), [90, 22, 37])
    columns = {
        "EntryID": ids[leaves.row],
        "term": ontology.terms[leaves.col],
        "aspect": aspect_codes[leaves.col],
    }
    pd.DataFrame(columns)[::-1].to_csv(directory / "train_terms.tsv", sep="\t", index=False)
    headerless_taxa = (directory / "train_taxonomy.tsv").read_text().partition("\n")[2]
    (directory / "train_taxonomy.tsv").write_text(headerless_taxa)
    records = (
        f">sp|{name}|NAME_X\n{sequence}\n"
        for name, sequence in zip(ids, comp.train["sequence"], strict=True)
    )
    (directory / "train_sequences.fasta").write_text("".join(records))
    Path("files/IA.txt").unlink()
    Path("files/Test (Targets)").rename("files/Test")
    reloaded = kit.Competition.load("protein_function")
    assert leaves.nnz < y.nnz / 2 and reloaded.problem.basis == comp.problem.basis
    np.testing.assert_allclose(reloaded.task.ontology.weights, ontology.weights)
    assert reloaded.test["EntryID"].is_unique


def test_real_cafa6_files_are_read(real_data):
    directory = real_data / "cafa/other-layouts"
    assert len(proteins._read_taxa(directory / "cafa6_train_taxonomy.tsv")) == 2000
    assert len(kit.io.read_pairs(directory / "cafa6_sample_submission.tsv", scored=True).id) == 1996


@pytest.mark.parametrize("line", ["P1\t10090", "P1\thuman"])
def test_a_conflicting_or_non_integer_taxon_is_rejected(line):
    Path("taxa.tsv").write_text(f"EntryID\ttaxonomyID\nP1\t9606\n{line}\n")
    with pytest.raises(ValueError, match=r"line 3.*P1 must have exactly one integer taxonomyID"):
        proteins._read_taxa(Path("taxa.tsv"))


def test_embeddings_are_joined_by_id():
    np.save("train_ids.npy", ["c", "sp|a|A_X", "b", "c"])
    np.save("train_embeds.npy", np.float16([[3], [1], [8], [3]]))
    actual = descriptors.read_embedding([Path("train_ids.npy")], pd.Series(list("abzc")))
    assert actual.dtype == np.float32 and actual.ravel().tolist() == [1, 8, 4, 3]
    with pytest.raises(ValueError, match="no rows for 2 proteins"):
        descriptors.read_embedding([Path("train_ids.npy")], pd.Series(list("axy")))


def test_an_embedding_that_only_test_proteins_lack_is_rejected():
    ids = pd.DataFrame({"EntryID": [f"P{i}" for i in range(200)]})
    Path("embeddings/partial").mkdir(parents=True)
    np.save("embeddings/partial/all_ids.npy", ids["EntryID"][:160].tolist())
    np.save("embeddings/partial/all_embeds.npy", np.ones((160, 2)))
    settings = kit.Competition.load("protein_function").settings
    comp = SimpleNamespace(data_dir=Path(), dataset=None, settings=settings)
    comp.train, comp.test = ids[:100], ids[100:]
    with pytest.raises(ValueError, match=r"'partial' \(0% missing in X, 40% in X_test"):
        list(descriptors.iter_published_embeddings(comp))


@pytest.mark.parametrize("search_function", [search.search_by_kmers, search.search_by_diamond])
def test_sequence_searches_find_only_homologues(search_function):
    if search_function is search.search_by_diamond and not shutil.which("diamond"):
        pytest.skip("DIAMOND is not installed")
    rng, residues = np.random.default_rng(0), list("ACDEFGHIKLMNPQRSTVWY")
    targets = rng.choice(residues, (30, 200))
    mutants = np.where(rng.random((30, 200)) < 0.7, targets, rng.choice(residues, (30, 200)))
    queries = ["".join(row[:90]) + "XUX" + "".join(row[95:]) for row in mutants] + ["M"]
    hits = search_function(pd.Series(queries), pd.Series(map("".join, targets))).toarray()
    assert np.array_equal(hits > 0.1, np.eye(31, 30))


@pytest.mark.parametrize("to_matrix", [np.array, sparse.csr_matrix])
def test_cosine_search_returns_the_nearest_targets(to_matrix):
    vectors = np.random.default_rng(0).random((700, 5)) + 0.1
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    expected = np.sort(np.argsort(-vectors[:300] @ vectors.T)[:, : search.MAX_HITS])
    actual = search.search_by_cosine(to_matrix(vectors[:300]), to_matrix(vectors))
    assert np.array_equal(actual.indices, expected.ravel())


def test_transfer_never_uses_a_validation_proteins_own_terms(comp):
    row_count = len(comp.train)
    X = {"hits": sparse.identity(row_count, format="csr"), "row": np.arange(row_count)[:, None]}
    assert comp.cross_validate("self", PerAspect(Transfer(), comp.task.ontology), X).oof.nnz == 0


def test_the_network_uses_only_known_terms_of_other_aspects(comp):
    ontology, y = comp.task.ontology, comp.problem.y
    noise = np.float32(np.random.default_rng(0).normal(size=(len(comp.train), 4)))
    X = {"noise": noise, "known": y}
    network = TermNetwork(build_shallow_network, epochs=1, penalize_hierarchy=True)
    model = PerAspect(network, ontology, {"MFO": 20}).fit(X, y)
    predictions = model.predict_proba(X)
    without_target_aspect = model.predict_proba(X | {"known": y - ontology.only(y, "MFO")})
    without_any_terms = model.predict_proba(X | {"known": y * 0})
    assert (predictions != without_target_aspect).nnz == 0
    assert (predictions != without_any_terms).nnz > 0


def test_hierarchy_edges_skip_unselected_terms(comp):
    ontology = comp.task.ontology
    path_to_root = [ontology.aspects["BPO"][-1]]
    while path_to_root[-1] != 0:
        path_to_root.append(ontology.parents[path_to_root[-1]].indices[-1])
    edges = find_hierarchy_edges(ontology, np.array([0, path_to_root[2], path_to_root[0]]))
    assert sorted(edges.T.tolist()) == [[1, 0], [2, 1]]


def test_sparse_runs_are_stored_blended_written_and_scored(comp, cli):
    ontology, ridge = comp.task.ontology, cross_validate_ridge(comp)
    X, X_test = (np.zeros((len(table), 1)) for table in (comp.train, comp.test))
    model = PerAspect(Frequency(), ontology, TERM_COUNTS)
    baseline = comp.cross_validate("baseline", model, X, X_test, seeds=2)
    train_indices, validation_indices = comp.problem.splits[0]
    labels = comp.problem.y[train_indices][:, : ontology.aspects["BPO"].stop].toarray()
    row = validation_indices[0]
    term = baseline.oof[row].sorted_indices().indices[1]
    assert baseline.oof[row, term] >= labels[labels.any(axis=1), term].mean() - 1e-6 > 0

    blend = comp.blend(method="hill")
    assert cross_validate_ridge(comp).reused and min(ridge.cv, blend.cv) > baseline.cv + 0.05

    path = comp.write_submission(blend)
    table = pd.read_csv(path, sep="\t", header=None)
    rows, columns = pd.Index(comp.test["EntryID"]).get_indexer(table[0]), ontology.numbers(table[1])
    np.testing.assert_allclose(table[2], np.ravel(blend.test[rows, columns]), rtol=0.006)
    output = cli("score", "protein_function", path, "--truth", "truth.csv", "--json")[1]
    assert json.loads(output)["score"] == pytest.approx(blend.cv, abs=0.08)

    file_blend = comp.blend_file(baseline, path, 0.25).test
    assert abs(file_blend - 0.75 * baseline.test - 0.25 * blend.test).max() < 0.001


def test_check_reports_each_submission_error(comp, cli):
    valid = "".join(f"S000240\tGO:{i:07}\t0.5\n" for i in range(5))
    for text, message in {
        valid + "S000241\tGO:0000001\t1\nS000241\tText\t0.1\tBinds DNA\n": "is valid",
        "EntryID\tterm\tscore\n" + valid: "line 1 is a header",
        valid.replace("\t", ","): "needs tabs",
        valid + "S000241\tGO:0000001\t0\n": "line 6 (S000241 GO:0000001 0) has the score 0",
        valid + "S000241\tGO:0000001\t0.1234\n": "three significant",
        valid + "S000241\tGO:0000001\t1.2\n": "between 0 and 1",
        valid + "S000001\tGO:0000001\t0.1\n": "not in the test set",
        valid + "S000241\tGO:9999999\t0.1\n": "not in the ontology",
        valid + "S000240\tGO:0000001\t0.1\n": "line 6 (S000240 GO:0000001 0.1) repeats",
        valid * 301: "over 1,500 terms",
    }.items():
        Path("file.tsv").write_text(text)
        exit_code, output = cli("check", "protein_function", "file.tsv")
        assert message in output and exit_code == (0 if message == "is valid" else 1)


@pytest.mark.notebooks
def test_notebooks_run_without_embeddings_or_text(comp, cli):
    shutil.rmtree("files/embeddings")
    Path("files/protein_text.tsv").unlink()
    settings = comp.paths.settings
    settings.write_text(settings.read_text().replace("count = 5", "count = 2"))
    exit_code, output = cli("run", "protein_function")
    assert exit_code == 0 and "sequence k-mers" in output, output
    assert cli("check", "protein_function")[0] == 0
    assert comp.score(comp.log.current, "truth.csv")["score"] > comp.run("frequency").cv + 0.1
