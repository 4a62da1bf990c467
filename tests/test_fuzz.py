"""On corrupt files, each reader returns the values of a naive parser, or both raise ValueError."""

import os
import subprocess
import sys
import warnings
from contextlib import suppress
from pathlib import Path

import naive_kmers
import naive_parsers
import numpy as np
import pytest
from test_kmers import format_fastq, make_records
from test_ontology import OBO, write_file
from test_tables import CLEAN

from kit.features import count_kmers
from kit.io import pairs, read_fasta, read_obo, read_pairs, read_table, read_weights, reads

ROUNDS = int(os.environ.get("KIT_FUZZ_ROUNDS", 1000))
READ_ALPHABET = b"\n\n\r@+> A\0\xff"


def generate_corrupt_files(text, alphabet, rounds=ROUNDS, start=0):
    """Write and yield variants of `text[start:]` with edited, copied or truncated bytes."""
    rng = np.random.default_rng(0)
    for _ in range(rounds):
        content = bytearray(text.encode())
        for index, source in rng.integers(start, len(content), size=(rng.integers(1, 4), 2)):
            letters = bytes(rng.choice(list(alphabet), rng.integers(3)).tolist())
            replacement = content[source : source + 30] if rng.random() < 0.2 else letters
            content[index : index + rng.integers(3)] = replacement
        content = content[: rng.integers(start, len(content)) if rng.random() < 0.3 else None]
        Path("file").write_bytes(content)
        yield bytes(content)


def assert_parsers_agree(contents, parse_naively, read_file):
    distinct_results = set()
    for content in contents:
        expected = actual = None
        with suppress(ValueError):
            expected = parse_naively(content)
        try:
            actual = read_file(Path("file"))
        except ValueError as error:
            assert str(error).startswith("file"), content
        assert actual == expected, content
        distinct_results.add(repr(actual))
    assert "None" in distinct_results and len(distinct_results) > 10


def make_reads_text(is_fasta, offset):
    """Return a first record of about `offset` bytes, followed by eight short ones."""
    records = make_records(4, 8, 40)
    if is_fasta:
        return "".join(f">r\n{bases}\n" for bases, _ in [("A" * offset, ""), *records])
    return format_fastq([("A" * (offset // 2), "I" * (offset // 2))]) + format_fastq(records, 12)


@pytest.mark.parametrize("is_fasta", [False, True])
@pytest.mark.parametrize("offset", [0, 3900])  # At 3900, the corrupt bytes span two batches.
def test_reads(is_fasta, offset, monkeypatch):
    def parse_naively(content):
        records = naive_kmers.parse_reads(content)
        rows = [(bases, qualities or "~" * len(bases)) for bases, qualities in records]
        return rows, naive_kmers.count_kmers(records, 3, 0, 0).tolist()

    def read_file(path):
        rows = [
            tuple(array[start : end - 1].tobytes().decode() for array in (b.bases, b.qualities))
            for b in reads.read_batches(path)
            for start, end in zip(b.bounds, b.bounds[1:], strict=False)
        ]
        return rows, count_kmers(path, 3, 0, 0).tolist()

    monkeypatch.setattr(reads, "_CHUNK_BYTES", 4096)
    text = make_reads_text(is_fasta, offset)
    contents = generate_corrupt_files(text, READ_ALPHABET, start=offset)
    assert_parsers_agree(contents, parse_naively, read_file)


@pytest.mark.parametrize("is_fasta", [False, True])
def test_the_read_parser_leaves_guard_bytes_intact(is_fasta):
    """The outputs have no padding here, so a write past their end changes a guard byte."""
    # Each array has a different guard, so that copying one guard over another is detected.
    guards, guard_size = np.array([[0xA5], [0xB6], [0xC7]], np.uint8), 64
    longest_outputs = [b">\n" + b"A" * 99, b">\n" * 99 + b">", b"@\n" + b"A" * 99]
    contents = generate_corrupt_files(make_reads_text(is_fasta, 0), READ_ALPHABET)
    for content in [*longest_outputs, *contents]:
        arrays = np.tile(guards, len(content) + 2 * guard_size)
        text, bases, qualities = arrays[:, guard_size:-guard_size]
        text[:] = list(content)
        bounds = np.full(len(content) // 2 + 2 + guard_size, -1, np.int32)
        for at_eof in (False, True):
            reads._parse_records(text, is_fasta, at_eof, bases, qualities, bounds[:-guard_size])
        assert np.all(arrays[:, :guard_size] == guards), content
        assert np.all(arrays[:, -guard_size:] == guards), content
        assert np.all(bounds[-guard_size:] == -1) and text.tobytes() == content, content


@pytest.mark.parametrize(
    ("start", "size", "offset"), [(3, 6, 0), (0, 6, 3), (-1, 2, 0), (0, -1, 0), (0, 2, -1)]
)
def test_an_out_of_bounds_copy_is_rejected(start, size, offset):
    source, target = np.arange(32, dtype=np.uint8), np.zeros(32, np.uint8)
    with pytest.raises(IndexError, match="out of bounds"):
        reads._copy_bytes(source[8:16], start, size, target[8:16], offset)
    assert not target.any()
    reads._copy_bytes(source[8:16], 2, 6, target[8:16], 2)
    assert target.tolist() == [0] * 10 + [10, 11, 12, 13, 14, 15] + [0] * 16


@pytest.mark.notebooks
def test_the_kernels_pass_numba_bounds_checks(tmp_path):
    environment = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path / "compiled")}
    command = [sys.executable, "-m", "pytest", "-q", f"{__file__}::test_reads"]
    assert subprocess.run(command, env=os.environ | environment).returncode == 0


def test_proteins():
    text = ">sp|P1|A b\nMKTAY\nIAK*\n>P2\t9606\nmg\r\n\n>P3\nGGH\n>P2\nMG\n"
    assert_parsers_agree(
        generate_corrupt_files(text, b"\n\n\r>| *1m\0\xc3\xa9"),
        naive_parsers.parse_fasta,
        lambda path: read_fasta(path).to_numpy().tolist(),
    )


def test_ontologies():
    def read_file(path):
        go = read_obo(path)
        rows = {
            str(go.terms[i]): (go.names[i], aspect, set(go.terms[go.parents[i].indices]))
            for aspect, indices in go.aspects.items()
            for i in indices
        }
        return rows, go.aliases, go.obsolete

    contents = generate_corrupt_files(OBO, b"\n\n\r[]:! 12345\xff")
    assert_parsers_agree(contents, naive_parsers.parse_obo, read_file)


def generate_corrupt_rows(intact_rows, rows, alphabet):
    """Corrupt only `rows`, so that `intact_rows` determine the delimiter and the header."""
    return generate_corrupt_files(intact_rows + rows, alphabet, ROUNDS // 3, len(intact_rows))


@pytest.mark.parametrize("chunk_bytes", [150, 2**24])
def test_pairs(chunk_bytes, monkeypatch):
    def read_file(path):
        table = read_pairs(path, scored=True)
        return list(zip(table.ids[table.id], table.terms[table.term], table.score, strict=True))

    monkeypatch.setattr(pairs, "_CHUNK_BYTES", chunk_bytes)
    rows = "P1\tGO:0000001\t0.5\nsp|P2|A\tGO:0000002\t0.125\nP3\tGO:0000003\t1\n"
    contents = generate_corrupt_rows(rows * 4, rows, b"\n\r\t ,.|-015\xff")
    assert_parsers_agree(contents, naive_parsers.parse_pairs, read_file)


def test_weights():
    go = read_obo(write_file(OBO, "go.obo"))
    rows = "GO:0000002\t0.25\nGO:0000003\t12.5\nGO:0000004\t3\n"
    assert_parsers_agree(
        generate_corrupt_rows("GO:0000001\t1.5\n" * 12, rows, b"\n\r\t-125\xff"),
        lambda content: naive_parsers.parse_weights(content, go.terms),
        lambda path: read_weights(path, go).weights.tolist(),
    )


def test_tables():
    def read_file(path):
        with warnings.catch_warnings(action="ignore"):
            frame = read_table(path)
        return frame.astype(object).where(frame.notna(), None).to_dict("list")

    rows = "17,oak,0.5\n-28,red elm,\n3,,12.75\n"
    contents = generate_corrupt_rows(f"count,tree,area\n{rows * 4}", rows, b"\n\r,,15x\xff")
    assert_parsers_agree(contents, lambda content: naive_parsers.parse_table(content, 3), read_file)


@pytest.mark.parametrize(
    ("text", "read_file"),
    [(CLEAN, read_table), ("P1\tGO:0000001\t0.5\n" * 6, lambda path: read_pairs(path, True))],
)
def test_a_table_with_a_corrupt_layout_is_read_or_rejected_by_name(text, read_file):
    rejected_count = 0
    for content in generate_corrupt_files(text, b'\n\r,;\t" .-/e0\0\xff', ROUNDS // 3):
        try:
            with warnings.catch_warnings(action="ignore"):
                read_file("file")
        except ValueError as error:
            rejected_count += 1
            assert str(error).startswith("file"), content
    assert 0 < rejected_count < ROUNDS // 3
