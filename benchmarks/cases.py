"""The cases that everything.py times. Each prepares a feature and its baseline for one size."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import simulated
from scipy import sparse
from sklearn import (
    cross_decomposition,
    decomposition,
    linear_model,
    metrics,
    model_selection,
    preprocessing,
    svm,
)
from sklearn.pipeline import make_pipeline
from timing import run_command

import kit
from kit import features


@dataclass
class Workload:
    """One job, run by kit's Python API, by the baseline and, optionally, by kit's CLI."""

    run_kit: Callable
    run_baseline: Callable
    run_cli: Callable | None = None


@dataclass
class Case:
    """One row of the benchmark table. `prepare` returns the workload for one of `sizes`."""

    prepare: Callable[[int], Workload]
    unit: str
    sizes: tuple[int, ...]
    baseline_name: str


CASES: dict[str, Case] = {}


def register_case(unit, sizes, baseline_name):
    """Register `prepare_NAME` as case NAME, at a small size, a typical one and ten times that."""

    def register(function):
        name = function.__name__.removeprefix("prepare_")
        CASES[name] = Case(function, unit, (*sizes, 10 * sizes[-1]), baseline_name)
        return function

    return register


def remove_and_call(directory, function, *args):
    """Remove a directory of cached results, then call `function(*args)`."""
    shutil.rmtree(directory, ignore_errors=True)
    return function(*args)


@register_case("rows x 100", (1000, 100_000), "pandas.read_csv")
def prepare_read_table(size):
    directory = simulated.write_competition_files(size, 100, size // 4)
    return Workload(
        lambda: kit.io.read_table(directory / "train.csv"),
        lambda: pd.read_csv(directory / "train.csv", parse_dates=["day"]),
        lambda: remove_and_call("notebooks/new", run_command, "new", "new", "--data", directory),
    )


@register_case("columns x 2,000", (30, 500), "pandas.read_csv")
def prepare_open_wide(size):
    comp = simulated.make_competition(2000, size, 1000)
    return Workload(
        lambda: remove_and_call(comp.store.cache, lambda: kit.Competition.load(comp.name).inputs()),
        lambda: [pd.read_csv(comp.data_dir / f"{name}.csv") for name in ("train", "test")],
        lambda: remove_and_call(
            "notebooks/new", run_command, "new", "new", "--data", comp.data_dir
        ),
    )


def make_plot_workload(table):
    from matplotlib import pyplot

    def run_kit():
        kit.plots.summary(table, table)
        kit.plots.distributions(table, table)._repr_png_()
        kit.plots.correlations(table, table["y"])._repr_png_()

    def run_baseline():
        numeric_columns = table.select_dtypes("number").iloc[:, :300]
        table.describe(include="all")
        numeric_columns.hist(figsize=(10, 10))
        pyplot.savefig("baseline.png")
        pyplot.matshow(numeric_columns[:20_000].corr("spearman"))
        pyplot.savefig("baseline.png")
        pyplot.close("all")

    return Workload(run_kit, run_baseline)


@register_case("rows x 30", (1000, 200_000), "pandas describe, hist and corr")
def prepare_plots_long(size):
    return make_plot_workload(simulated.make_table(size, 30))


@register_case("columns x 2,000", (30, 286), "pandas describe, hist and corr")
def prepare_plots_wide(size):
    return make_plot_workload(simulated.make_table(2000, size))


@register_case("rows x 100", (1000, 100_000), "skrub TableVectorizer")
def prepare_table_features(size):
    from skrub import TableVectorizer

    X = simulated.make_table(size, 100).drop(columns="y")
    names = "GapCount GroupAggregates DateParts CodeParts TextSummary FrequencyEncoder Categories"
    steps = [getattr(features, name)() for name in [*names.split(), "DropConstant"]]
    ordinal = preprocessing.OrdinalEncoder()
    baseline = TableVectorizer(low_cardinality=ordinal, high_cardinality=ordinal)
    return Workload(
        lambda: make_pipeline(*steps).fit_transform(X), lambda: baseline.fit_transform(X)
    )


@register_case("rows x 10", (1000, 100_000), "scikit-learn TargetEncoder")
def prepare_target_encoding(size):
    table = simulated.make_table(size, 100)
    X, y = table.filter(regex="^c"), table["y"]
    return Workload(
        lambda: features.TargetEncoder().fit_transform(X, y),
        lambda: preprocessing.TargetEncoder().fit_transform(X, y),
    )


@register_case("texts of 25 words", (500, 20_000), "scikit-learn TfidfVectorizer")
def prepare_tfidf(size):
    from sklearn.feature_extraction.text import TfidfVectorizer

    X = simulated.make_sentences(size)
    analyzers = [{"ngram_range": (1, 2)}]
    if X["text"].str.len().sum() < 10**7:
        analyzers.append({"ngram_range": (2, 4), "analyzer": "char_wb"})
    vectorizers = [
        TfidfVectorizer(min_df=2, max_features=50_000, **options) for options in analyzers
    ]
    return Workload(
        lambda: features.Tfidf().fit_transform(X),
        lambda: [vectorizer.fit_transform(X["text"]) for vectorizer in vectorizers],
    )


@register_case("rows x 100", (1000, 100_000), "joblib.hash")
def prepare_hashing(size):
    from kit.fingerprint.hashing import digest

    X = simulated.make_table(size, 100)
    X = X.astype(dict.fromkeys(X.filter(regex="^c"), "category"))
    return Workload(lambda: digest(X), lambda: joblib.hash(X))


@register_case("rows in groups of 10", (1000, 20_000), "scikit-learn StratifiedGroupKFold")
def prepare_folds(size):
    y, groups = simulated.make_table(size, 10)["y"].to_numpy(), np.arange(size) // 10
    return Workload(
        lambda: list(kit.folds.Folds(5, True).split(y, y, groups)),
        lambda: list(model_selection.StratifiedGroupKFold(5).split(y, y, groups)),
    )


@register_case("rows", (1000, 500_000), "scikit-learn roc_auc_score")
def prepare_auc(size):
    y, scores = simulated.make_table(size, 10)[["y", "f0"]].to_numpy().T
    return Workload(
        lambda: kit.metrics.get_metric("auc")(y, scores, None),
        lambda: metrics.roc_auc_score(y, scores),
    )


@register_case("rows in blocks of 1,000", (3000, 150_000), "average_precision_score by block")
def prepare_block_scores(size):
    table = simulated.make_table(size, 10).assign(block=np.arange(size) // 1000)
    return Workload(
        lambda: kit.metrics.block_scores(table["block"], table["y"], table["f0"]),
        lambda: [
            metrics.average_precision_score(rows["y"], rows["f0"])
            for _, rows in table.groupby("block")
        ],
    )


def make_numeric_features(size, n_columns):
    table = simulated.make_table(size, n_columns)
    return table.filter(regex="^[fn]").fillna(0), table["y"]


@register_case(
    "rows x 30, 5 folds of 100 rounds", (1000, 20_000), "cross_val_predict on LGBMClassifier"
)
def prepare_lightgbm(size):
    from lightgbm import LGBMClassifier

    comp, names = simulated.make_competition(size, 30, 100), map(str, count())
    X = comp.train.filter(regex="^[fn]")
    parameters = {
        "learning_rate": 0.1,
        "subsample": 0.8,
        "subsample_freq": 1,
        "colsample_bytree": 0.6,
    }
    model = kit.models.LightGBM(n_estimators=100, patience=None, **parameters)
    return Workload(
        lambda: remove_and_call(
            comp.store.directory / "runs", comp.cross_validate, next(names), model, X
        ),
        lambda: model_selection.cross_val_predict(
            LGBMClassifier(verbose=-1, **parameters), X, comp.y
        ),
    )


@register_case("rows x 30", (1000, 50_000), "scikit-learn LogisticRegressionCV")
def prepare_linear(size):
    X, y = make_numeric_features(size, 30)
    baseline = make_pipeline(
        preprocessing.StandardScaler(), linear_model.LogisticRegressionCV(scoring="neg_log_loss")
    )
    return Workload(lambda: kit.models.Linear(bins=0).fit(X, y), lambda: baseline.fit(X, y))


@register_case("rows x 30, 20 epochs", (700, 7000), "Keras Model.fit")
def prepare_keras(size):
    from kit.models.network import load_keras

    (X, y), keras = make_numeric_features(size, 30), load_keras()[0]
    network = kit.models.Network(epochs=20, patience=None, bins=0)

    def run_baseline():
        inputs = keras.Input(X.shape[1:])
        model = keras.Model(inputs, network._build_layers({"X": inputs}, 1))
        model.compile("adamw", keras.losses.BinaryCrossentropy(from_logits=True))
        model.fit(X.to_numpy("f4"), y.to_numpy(), network._get_batch_size(size), 20, verbose=0)

    return Workload(lambda: network.fit(X, y), run_baseline)


def add_runs(comp, n_runs):
    """Store runs whose predictions are the signal plus noise, until there are `n_runs`."""
    rng, problem = np.random.default_rng(0), comp.problem
    for i in range(len(comp.store.list_names()), n_runs):
        oof, test = (
            1 / (1 + np.exp(-rows["f0"].to_numpy() - rng.normal(0, 0.5 + i / 50, len(rows))))
            for rows in (comp.train, comp.test)
        )
        metadata = {"key": str(i), "kind": "model", "description": "", "seconds": 0}
        comp.store.add_run(f"run{i}", problem.evaluate(oof) | metadata, oof, test)
    return comp


@register_case("rows x 50 runs", (1000, 100_000), "a cross-validated LogisticRegression stack")
def prepare_blend(size):
    comp = add_runs(simulated.make_competition(size, 10, size // 4), 50)

    def run_baseline():
        runs = [run for run in comp.store.latest() if run.kind == "model"]
        X, model = np.column_stack([run.oof for run in runs]), linear_model.LogisticRegression()
        stacked = model_selection.cross_val_predict(model, X, comp.y, method="predict_proba")
        model.fit(X, comp.y).predict_proba(np.column_stack([run.test for run in runs]))
        return [metrics.roc_auc_score(comp.y, oof) for oof in [*X.T, stacked[:, 1]]]

    return Workload(
        lambda: remove_and_call(comp.store.directory / "runs/ensemble", comp.blend), run_baseline
    )


def make_submission(size):
    comp = simulated.make_competition(1000, 10, size)
    if not comp.log.current.exists():
        add_runs(comp, 1).write_submission("run0")
    return comp, comp.log.current


@register_case("rows", (1000, 1_000_000), "pandas to_csv")
def prepare_write_submission(size):
    comp, _ = make_submission(size)
    run, ids = comp.run("run0"), comp.test["id"]
    return Workload(
        lambda: comp.write_submission(run),
        lambda: pd.DataFrame({"id": ids, "y": run.test}).to_csv("baseline.csv", index=False),
    )


@register_case("rows", (1000, 1_000_000), "pandas, against the sample")
def prepare_check(size):
    comp, path = make_submission(size)

    def run_baseline():
        submission, sample = map(pd.read_csv, (path, comp.data_dir / "sample_submission.csv"))
        assert submission["id"].is_unique and submission["id"].isin(sample["id"]).all()
        assert len(submission) == len(sample) and submission["y"].between(0, 1).all()

    return Workload(
        lambda: kit.Competition.load(comp.name).check(),
        run_baseline,
        lambda: run_command("check", comp.name),
    )


@register_case("rows", (1000, 1_000_000), "pandas and roc_auc_score")
def prepare_score(size):
    comp, path = make_submission(size)
    truth = comp.data_dir / "truth.csv"

    def run_baseline():
        merged = pd.read_csv(truth).merge(pd.read_csv(path), on="id", validate="1:1")
        return metrics.roc_auc_score(merged["y_x"], merged["y_y"])

    return Workload(
        lambda: kit.Competition.load(comp.name).score(path, truth),
        run_baseline,
        lambda: run_command("score", comp.name, path, "--truth", truth),
    )


@register_case("bases", (10**6, 150 * 10**6), "KMC")
def prepare_kmers(size):
    from microbiome import run_kit_kmers, run_kmc

    path = simulated.write_fastq(size)
    return Workload(
        lambda: features.count_kmers(path), lambda: run_kmc(path, 8), lambda: run_kit_kmers(path, 8)
    )


@register_case("samples x 65,536", (30, 200), "scikit-learn PCA")
def prepare_pca(size):
    counts = simulated.make_kmer_counts(size)
    return Workload(
        lambda: features.PCA(0.95, "clr").fit_transform(counts),
        lambda: decomposition.PCA(0.95).fit_transform(np.float32(features.clr(counts))),
    )


@register_case("samples x 16,384", (30, 100), "scikit-learn PLSRegression")
def prepare_pls(size):
    X = np.float32(features.clr(simulated.make_kmer_counts(size)[:, : 4**7]))
    y = np.arange(size) % 4
    return Workload(
        lambda: features.PLS(10, scale=True).fit_transform(X, y),
        lambda: cross_decomposition.PLSRegression(10).fit_transform(X, np.eye(4)[y]),
    )


@register_case(
    "rows x 74, in blocks of 500", (2000, 50_000), "LinearSVC with a column for each block"
)
def prepare_ranking_svm(size):
    X, y, blocks = simulated.make_blocks(size)
    block_indicators = preprocessing.OneHotEncoder().fit_transform(blocks[:, None])
    X_with_blocks = sparse.hstack([X, block_indicators], "csr")
    return Workload(
        lambda: kit.models.RankingSVM().fit(X, y, blocks),
        lambda: svm.LinearSVC(C=0.01, class_weight={1: 5}).fit(X_with_blocks, y),
    )


@register_case("rows x 74, fitted and scored", (1000, 10_000), "scikit-learn SVC")
def prepare_kernel_svm(size):
    X, y, _ = simulated.make_blocks(size)
    return Workload(
        lambda: kit.models.KernelSVM().fit(X, y).decision_function(X),
        lambda: svm.SVC().fit(X, y).decision_function(X),
    )


@register_case("rows x 320, 500 terms, ten penalties", (1000, 15_000), "scikit-learn RidgeCV")
def prepare_ridge(size):
    X, y = simulated.make_embeddings(size)
    model, dense = kit.models.Ridge(scale=False), y.toarray()
    return Workload(
        lambda: model.fit(X, y), lambda: linear_model.RidgeCV(model.penalties).fit(X, dense)
    )


@register_case("proteins x 200 scores", (50, 1000), "cafaeval-protea")
def prepare_fmax(size):
    from cafaeval.evaluation import cafa_eval

    directory, name = simulated.write_annotations(size), "protein_function"
    scores, truth = directory / "files/scores.tsv", directory / "truth.tsv"
    options = {"ia": directory / "IA.txt", "prop": "fill", "max_terms": 500, "th_step": 0.001}
    return Workload(
        lambda: kit.Competition.load(name, data=directory).score(scores, truth),
        lambda: cafa_eval(directory / "go-basic.obo", scores.parent, truth, n_cpu=2, **options),
        lambda: run_command("score", name, scores, "--truth", truth, "--data", directory),
    )


@register_case("rows x 286", (2000, 50_000), "the write-up's pandas")
def prepare_decamer_counts(size):
    from bacteria import compute_gcds_with_pandas, decamers

    table = simulated.make_decamer_table(size)
    return Workload(lambda: decamers.recover_counts(table), lambda: compute_gcds_with_pandas(table))


@register_case("proteins", (1000, 140_000), "Biopython SimpleFastaParser")
def prepare_fasta(size):
    from Bio.SeqIO.FastaIO import SimpleFastaParser

    path = simulated.write_fasta(size)

    def run_baseline():
        with path.open() as file:
            return pd.DataFrame(SimpleFastaParser(file))

    return Workload(lambda: kit.io.read_fasta(path), run_baseline)


@register_case("terms", (1000, 45_000), "obonet")
def prepare_obo(size):
    import obonet

    path = simulated.write_obo(size)
    return Workload(lambda: kit.io.read_obo(path), lambda: obonet.read_obo(path))


@register_case("notebooks that open a competition", (1, 3), "jupyter execute")
def prepare_kernels(size):
    import nbformat

    comp = simulated.make_competition(1000, 10, 10 + size)
    for path in comp.paths.notebooks.glob("*.ipynb"):
        path.unlink()
    cell = nbformat.v4.new_code_cell("import kit; kit.Competition.load().train, kit.models")
    paths = [comp.paths.notebooks / f"{i + 1}.ipynb" for i in range(size)]
    for path in paths:
        nbformat.write(nbformat.v4.new_notebook(cells=[cell]), path)
    jupyter = [Path(sys.executable).with_name("jupyter"), "execute", *paths]
    return Workload(
        lambda: run_command("run", comp.name),
        lambda: subprocess.run(jupyter, check=True, capture_output=True),
    )
