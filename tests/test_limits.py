"""Input that exceeds a documented limit is rejected, within limited memory and CPU time."""

import gzip
import io
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from kit.io import read_table

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")

LIMITED_SCRIPT = """import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from kit.features import count_kmers
from kit.io import *
try:
    {}
except ValueError as error:
    print(error)"""
MIB = 2**20


def make_zip(name, content):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return file.getvalue()


def make_gzip_bomb(prefix=b"", unit=b"0,0\n"):
    """Return gzip data that decompresses to 8 GiB."""
    return gzip.compress(prefix) + gzip.compress(unit * (8 * MIB // len(unit))) * 1024


def make_term_chain(depth, last_parent):
    stanza = "[Term]\nid: GO:{}\nnamespace: n\nis_a: GO:{}\n".format
    return "".join(
        stanza(i, i + 1 if i < depth else last_parent) for i in range(depth + 1)
    ).encode()


CASES = {
    "first line": ("t.csv", lambda: b"x" * 17 * MIB, "line 1 is over 16 MiB"),
    "later line": ("t.csv", lambda: b"a,b\n" * 99 + b"1," * 9 * MIB, "line 100 is over 16 MiB"),
    "open quote": ("t.csv", lambda: b'a,b\n1,2\n3,"' + b"4,5\n" * 9 * MIB, "line 3 opens a quote"),
    "gzip": ("t.csv.gz", make_gzip_bomb, "over 500 times"),
    "zip": ("t.zip", lambda: make_zip("t.csv", bytes(257 * MIB)), "over 500 times"),
    "gzip in a zip": ("t.zip", lambda: make_zip("t.csv.gz", make_gzip_bomb()), "over 500 times"),
    "proteins": ("t.fasta.gz", lambda: make_gzip_bomb(b">a\n", b"M"), "over 500 times"),
    "lines": ("t.fasta", lambda: b">a" + b"\n" * 20 * MIB, "over 20,000,000 lines"),
    "read": ("t.fq.gz", lambda: make_gzip_bomb(b"@a\n", b"A"), "record 1 is over 256 MiB"),
    "depth": (
        "t.obo",
        lambda: make_term_chain(50_000, "0").removesuffix(b"is_a: GO:0\n"),
        "over 200 links",
    ),
    "cycle": ("t.obo", lambda: make_term_chain(9, 0), "cycle"),
}
READERS = {"csv": "read_table", "zip": "read_table", "fasta": "read_fasta"}
READERS |= {"fq": "count_kmers", "obo": "read_obo"}


def run_with_limits(call):
    environment = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", LIMITED_SCRIPT.format(call)]
    return subprocess.check_output(command, text=True, env=os.environ | environment)


@pytest.mark.parametrize(("name", "make_content", "message"), CASES.values(), ids=CASES)
def test_a_file_that_exceeds_a_limit_is_rejected(name, make_content, message):
    Path(name).write_bytes(make_content())
    output = run_with_limits(f"{READERS[name.split('.')[1]]}({name!r})")
    assert name in output and message in output


def test_a_k_above_the_limit_is_rejected():
    assert "1 to 12" in run_with_limits("count_kmers('t.fq', 31)")


def test_a_small_table_may_have_any_compression_ratio():
    Path("t.csv.gz").write_bytes(gzip.compress(b"a,b\n" + b"0,0\n" * MIB))
    assert len(read_table("t.csv.gz")) == MIB
