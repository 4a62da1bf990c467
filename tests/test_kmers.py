import gzip
from itertools import product
from pathlib import Path

import naive_kmers
import numpy as np
import pandas as pd
import pytest

from kit.features import count_kmers, count_samples, kmer_table
from kit.features.kmers import KmerCounts, KmerOptions, count_file_kmers
from kit.io import reads


def make_records(seed, record_count=60, max_length=140, offset=33):
    rng = np.random.default_rng(seed)
    letters, probabilities = list("ACGTacgtUN."), np.array([*[20] * 4, *[3] * 4, 2, 1, 1]) / 96
    return [
        (
            "".join(rng.choice(letters, size, p=probabilities)),
            "".join(map(chr, offset + rng.choice([2, 10, 19, 20, 31, *[40] * 40], size))),
        )
        for size in rng.integers(0, max_length, record_count)
    ]


def format_fastq(records, width=10**9, end="\n"):
    def wrap_lines(text):
        return end.join(text[i : i + width] for i in range(0, len(text), width))

    return "".join(
        f"@r {i}{end}{wrap_lines(bases)}{end}+{end}{wrap_lines(qualities)}{end}"
        for i, (bases, qualities) in enumerate(records)
    )


def write_file(content, name="r.fastq"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(name)


@pytest.mark.parametrize("k", range(1, 13))
def test_counts_equal_the_naive_counts(k):
    records = make_records(k)
    for quality, length in [(20, 50), (0, 0), (32, 90)]:
        counts = count_kmers(write_file(format_fastq(records)), k, quality, length)
        assert np.array_equal(counts, naive_kmers.count_kmers(records, k, quality, length))


@pytest.mark.parametrize("thread_count", [1, 2])
def test_every_file_format_gives_the_same_counts(thread_count, monkeypatch):
    monkeypatch.setattr(reads, "_CHUNK_BYTES", 4096)  # many batches, and a read longer than one
    records = make_records(1, 200) + make_records(2, 2, 20_000) + make_records(3)
    text = format_fastq(records).encode()
    phred64 = [(b, "".join(chr(ord(c) + 31) for c in q)) for b, q in records]
    for content in [
        text.rstrip(),
        b"\xef\xbb\xbf\n" + text + b"\n\n",
        format_fastq(records, 30, "\r\n"),
        format_fastq(phred64),
        gzip.compress(text[:999]) + gzip.compress(b"") + gzip.compress(text[999:]),
    ]:
        counted = count_file_kmers(write_file(content), KmerOptions(5), thread_count)
        assert np.array_equal(counted.counts, naive_kmers.count_kmers(records, 5))
        assert counted.totals[[0, 2]].tolist() == [len(records), sum(len(b) for b, _ in records)]
    fasta = "".join(f">r\r\n{bases[:70]}\r\n{bases[70:]}\r\n" for bases, _ in records)
    assert np.array_equal(count_kmers(write_file(fasta), 5), naive_kmers.count_kmers(records, 5, 0))


def test_the_quality_offset_is_detected_from_the_entire_file(monkeypatch):
    monkeypatch.setattr(reads, "_CHUNK_BYTES", 4096)
    low_quality, high_quality = [("ACGT" * 15, "J" * 60)] * 99, [("C" * 60, "h" * 60)]
    assert count_kmers(write_file(format_fastq(low_quality)), 1).sum() == 99 * 60  # 41 as Phred+33
    assert count_kmers(write_file(format_fastq(low_quality + high_quality)), 1).tolist() == [
        0,
        60,
        0,
        0,
    ]  # 10 as Phred+64


def test_canonical_counts_sum_both_strands():
    path, kmers = (
        write_file(format_fastq(make_records(0))),
        ["".join(w) for w in product("ACGT", repeat=4)],
    )
    expected = np.zeros(256, int)
    for kmer, count in zip(kmers, count_kmers(path, 4), strict=True):
        reverse_complement = kmer[::-1].translate(str.maketrans("ACGT", "TGCA"))
        expected[kmers.index(min(kmer, reverse_complement))] += count
    assert np.array_equal(count_kmers(path, 4, canonical=True), expected)


def test_large_counts_do_not_overflow(monkeypatch):
    path = write_file(">a\n" + "A" * 700_000)
    assert count_kmers([path, path], 2)[0] == 2 * 699_999
    monkeypatch.setattr(
        kmer_table,
        "count_file_kmers",
        lambda *_: KmerCounts(np.full(4, 2**32 - 1), np.ones(4, int)),
    )
    table = count_samples({"pair": [path, write_file("", "mate.fq")]}, Path("cache"), k=1)
    assert table.counts.tolist() == [[2**33 - 2] * 4]


def test_errors_name_the_file_and_the_record(monkeypatch):
    monkeypatch.setattr(reads, "_CHUNK_BYTES", 4096)
    monkeypatch.setattr(reads, "MAX_RECORD_BYTES", 2**14)
    text = format_fastq(make_records(0, 99))
    for content, message in [
        (text + "@a\nACGT\n+\nII", "record 100 is truncated"),
        (text + "@a\nAC GT\n+\nIIIII\n" + text, "record 100 has an invalid base character"),
        (text + "@a\n" + "A" * 2**15, "record 100 is over"),
        (gzip.compress(text.encode())[:-20], "truncated or corrupt after record"),
        (">a\rACGT\r", "record 1 is not FASTQ or FASTA"),
    ]:
        with pytest.raises(ValueError, match=rf"r\.fastq.* {message}"):
            count_kmers(write_file(content))
    with pytest.raises(ValueError, match="1 to 12"):
        count_kmers("r.fastq", 13)
    with pytest.raises(ValueError, match="min_quality must be between 0 and 93, got 120"):
        count_kmers("r.fastq", min_quality=120)
    with pytest.raises(ValueError, match="min_length must be >= 0, got -1"):
        count_kmers("r.fastq", min_length=-1)


def test_the_command_saves_the_valid_files_and_counts_each_once(cli, monkeypatch):
    for name in "ab":
        write_file(format_fastq(make_records(ord(name))), f"{name}.fq")
    write_file("@a\nAC", "c.fq")
    command = "kmers", "a.fq", "b.fq", "c.fq", "-k", 4, "-o", "out.npz"
    code, output = cli(*command)
    assert code == 1 and "c.fq, record 1" in output and not Path("out.npz").exists()
    assert np.load("out.partial.npz")["names"].tolist() == ["a.fq", "b.fq"]
    write_file("", "c.fq")
    write_file(format_fastq(make_records(0)), "b.fq")
    counted = []
    monkeypatch.setattr(
        kmer_table,
        "count_file_kmers",
        lambda *args: counted.append(args[0]) or count_file_kmers(*args),
    )
    assert cli(*command)[0] == 0 and sorted(counted) == [Path("b.fq"), Path("c.fq")]
    expected = [count_kmers(f"{name}.fq", 4) for name in "abc"]
    assert np.array_equal(np.load("out.npz")["counts"], expected)


@pytest.mark.parametrize(
    ("directory", "options"), [("fastq-suite", (3, 0, 0)), ("../inputs/reads", ())]
)
def test_published_and_edge_case_files(real_data, directory, options):
    cases = pd.read_csv(real_data / directory / "EXPECTED.tsv", sep="\t")
    for name, outcome, *expected in cases.itertuples(index=False):
        if outcome == "error":
            with pytest.raises(ValueError, match=name):
                count_kmers(real_data / directory / name, *options)
        else:
            counts = count_kmers(real_data / directory / name, *options)
            assert [counts.sum(), (counts > 0).sum(), counts @ np.arange(len(counts))] == expected


@pytest.mark.parametrize(("study", "offset"), [("body-sites", 64), ("mice", 33)])
def test_real_reads(real_data, study, offset):
    path = min((real_data / "microbiome" / study).rglob("*.gz"), key=lambda p: p.stat().st_size)
    records = naive_kmers.parse_reads(gzip.decompress(path.read_bytes()))
    assert np.array_equal(count_kmers(path), naive_kmers.count_kmers(records, offset=offset))


@pytest.mark.parametrize("k", [1, 2, 5, 8])
def test_byte_counters_carry_for_pairs_of_windows_and_for_single_windows(k):
    records = make_records(k, 5, 41) * 1100
    counts = count_kmers(write_file(format_fastq(records)), k, 20, 0)
    assert counts.max() > 1000
    assert np.array_equal(counts, 1100 * naive_kmers.count_kmers(records[:5], k, 20, 0))
