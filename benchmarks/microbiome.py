"""Compare counting with KMC and Jellyfish and reductions with scikit-learn; time the notebooks.

    python benchmarks/microbiome.py counting     (under taskset, for one core or two)
    python benchmarks/microbiome.py reductions
    python benchmarks/microbiome.py studies
    python benchmarks/microbiome.py subjects     (the notebooks on 66 simulated subjects)
    python benchmarks/microbiome.py size         (3,969 simulated samples; needs 25 GB of disk)

The Debian packages are kmc and jellyfish. Neither filters by quality here, which favours them.
"""

import gzip
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from sklearn import cross_decomposition, decomposition
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from timing import measure_seconds, run_command, time_call, track_peak_memory

import kit
from kit.features import PCA, PLS, SVD, clr, count_kmers
from kit.features.kmers import count_cores

ROOT = Path(__file__).resolve().parents[1]
sys.path += [str(ROOT / "notebooks/microbiome"), str(ROOT / "tests")]
import communities  # noqa: E402
import heads  # noqa: E402
import naive_kmers  # noqa: E402
import samples  # noqa: E402

READ_COUNT = 666_667  # 100 Mbases, at 150 bases in a read


def get_study_path(name):
    return Path(os.environ["KIT_TEST_DATA"], "microbiome", name)


def run_program(*args):
    subprocess.run(list(map(str, args)), check=True, capture_output=True)


def run_kmc(path, k):
    Path("scratch").mkdir(exist_ok=True)
    options = f"-k{k}", "-b", "-ci1", "-cs4000000000", f"-t{count_cores()}"
    run_program("kmc", *options, path, "kmc", "scratch")


def run_kit_kmers(path, k):
    shutil.rmtree(".kmer-cache", ignore_errors=True)
    run_command("kmers", path, "-k", k, "-o", "out.npz")


def compare_with_kmc(title, function, path, k, repeats):
    """Print the minimum time of several alternating runs, since KMC's times vary widely."""
    timings = [
        (measure_seconds(run_kmc, path, k), measure_seconds(function, path, k))
        for _ in range(repeats)
    ]
    kmc_time, kit_time = np.min(timings, axis=0)
    speedup = kmc_time / kit_time
    print(f"{title}: KMC {kmc_time:.3f} s, kit {kit_time:.3f} s ({speedup:.1f}x)", flush=True)


def benchmark_counting():
    rng = np.random.default_rng(0)
    base_codes = rng.integers(4, size=(READ_COUNT, 150), dtype="u1")
    real_paths = sorted(get_study_path("mice").rglob("*.gz"))
    sources = {
        "simulated": communities.simulate_fastq(base_codes, rng),
        "real": b"".join(gzip.decompress(path.read_bytes()) for path in real_paths),
    }
    for name, content in sources.items():
        lines = content.splitlines(keepends=True)
        Path("head.fq").write_bytes(head := b"".join(lines[:8000]))
        assert np.array_equal(
            count_kmers("head.fq"), naive_kmers.count_kmers(naive_kmers.parse_reads(head))
        )
        content = b"".join((lines * 3)[: 4 * READ_COUNT])  # Repeat the real reads to this size.
        Path("100M.fq").write_bytes(content)
        Path("100M.fq.gz").write_bytes(gzip.compress(content, 4))
        for path, k in [("100M.fq", 8), ("100M.fq.gz", 8), ("100M.fq", 10)]:
            compare_with_kmc(f"{name}, function, {path}, k={k}", count_kmers, path, k, repeats=5)
        options = "-m", 8, "-s", 100_000, "-t", count_cores(), "-o", "jellyfish"
        elapsed = measure_seconds(run_program, "jellyfish", "count", *options, "100M.fq")
        print(f"Jellyfish: {elapsed:.2f} s")
        for suffix, kmer_lengths in [(".fq", (8, 10)), (".fq.gz", (8,))]:
            path = Path(f"2G{suffix}")
            with path.open("wb") as file:
                file.writelines([Path(f"100M{suffix}").read_bytes()] * 20)
                os.fsync(file.fileno())
            for k in kmer_lengths:
                title = f"{name}, command, {path}, k={k}"
                compare_with_kmc(title, run_kit_kmers, path, k, repeats=2)
            path.unlink()


def benchmark_reductions():
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=1000)
    taxon_profiles = rng.gamma(0.05, 1, (300, 4**8)).astype("f4")
    abundances = np.exp(rng.normal(size=(4, 300))[y] * 0.3 + rng.normal(size=(1000, 300)) * 1.5)
    X = clr(rng.poisson(abundances.astype("f4") @ taxon_profiles)).astype(np.float32)

    def predict_fold(reduction, target):
        if target.ndim == 2:  # PLSRegression.fit_transform would also return the target's scores.
            scores = reduction.fit(X[:800], target).transform(X)
        else:
            train_scores = reduction.fit_transform(X[:800], target)
            scores = np.vstack([train_scores, reduction.transform(X[800:])])
        scores = scores / scores[:800].std()
        return LogisticRegression(tol=1e-6).fit(scores[:800], y[:800]).predict_proba(scores[800:])

    for reduction, reference, reference_target in [
        (PCA(0.95), decomposition.PCA(0.95), y[:800]),
        (PLS(25, scale=True), cross_decomposition.PLSRegression(25), np.eye(4)[y[:800]]),
    ]:
        expected, reference_time = time_call(predict_fold, reference, reference_target)
        results = [time_call(predict_fold, reduction, y[:800]) for _ in range(3)]
        actual, kit_time = min(results, key=lambda result: result[1])
        agreement = np.mean(actual.argmax(axis=1) == expected.argmax(axis=1))
        max_difference = abs(actual - expected).max()
        print(f"{reduction}: scikit-learn {reference_time:.1f} s, ", end="")
        print(f"kit {kit_time:.2f} s ({reference_time / kit_time:.0f}x)")
        print(f"  same class {agreement:.1%}, max difference in probability {max_difference:.1g}")


def run_notebooks(data_directory, truth_path):
    shutil.rmtree("data", ignore_errors=True)
    elapsed = measure_seconds(run_command, "run", "microbiome", "--data", data_directory)
    comp = kit.Competition.load("microbiome")
    cv, test_score = comp.run("ensemble").cv, comp.score(comp.log.current, truth_path)["score"]
    federated, pooled = (comp.run(f"k6-clr-none-{model}").cv for model in ("federated", "pooled"))
    print(f"{Path(data_directory).name}: {elapsed:.0f} s, CV {cv:.3f}, test {test_score:.3f}")
    print(f"  federated {federated:.3f}, pooled {pooled:.3f}", flush=True)


def benchmark_studies():
    for study in ("body-sites", "mice"):
        run_notebooks(get_study_path(study), get_study_path(f"{study}-truth.csv"))


def benchmark_subjects():
    run_command("simulate", "microbiome", "-o", "simulated", "--size", 330, "--seed", 1)
    run_notebooks("simulated", "simulated-truth.csv")


def benchmark_size():
    """Time one pipeline at the competition's size: count, rotate and cross-validate."""
    run_command("simulate", "microbiome", "-o", "simulated", "--size", 2977, "--seed", 1)
    comp = kit.Competition.load("microbiome", data="simulated")
    model = make_pipeline(PLS(25), heads.GlobalScaler(), LogisticRegression(max_iter=1000))
    for k in (8, 10):
        with track_peak_memory() as peak:
            (train, test, _), count_time = time_call(samples.load_kmer_counts, comp, k)
            rotation = SVD(None, normalize="clr")
            X, fit_time = time_call(rotation.fit_transform, train)
            X_test, transform_time = time_call(rotation.transform, test)
            run = comp.cross_validate(f"k{k}", model, X, X_test)
        print(f"{len(X) + len(X_test)} samples, {run}: counting {count_time:.0f} s, ", end="")
        print(f"rotation {fit_time + transform_time:.0f} s, {peak[0]:.1f} GB", flush=True)


BENCHMARKS = {
    "counting": benchmark_counting,
    "reductions": benchmark_reductions,
    "studies": benchmark_studies,
    "subjects": benchmark_subjects,
    "size": benchmark_size,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        BENCHMARKS[sys.argv[1]]()
