"""A naive parser and k-mer counter, as the reference for the compiled ones."""

import re

import numpy as np


def parse_reads(content):
    """Return (bases, qualities or None) for each record, or raise ValueError."""
    text = content.removeprefix(b"\xef\xbb\xbf").lstrip().decode("latin-1")
    lines = [line.rstrip("\r \t") for line in text.split("\n")]
    if text[:1] not in "@>" or ("\r" in text[:-1] and "\n" not in text):
        raise ValueError
    is_fasta, records = text[:1] == ">", []
    while lines := lines[next((i for i, line in enumerate(lines) if line), len(lines)) :]:
        title, bases, qualities = lines.pop(0).lstrip("\r \t"), "", ""
        while lines and not lines[0].startswith(">" if is_fasta else "+"):
            bases += lines.pop(0)
        if not is_fasta:
            if title[0] != "@" or not lines or lines.pop(0)[1:] not in ("", title[1:]):
                raise ValueError
            while lines and len(qualities) < len(bases):
                qualities += lines.pop(0)
            if len(qualities) != len(bases) or re.search("[^!-~]", qualities):
                raise ValueError
        if re.search(r"[^A-Za-z.*-]", bases):
            raise ValueError
        records.append((bases, None if is_fasta else qualities))
    return records


def count_kmers(records, k=8, min_quality=20, min_length=50, offset=33):
    counts, digits = np.zeros(4**k, int), str.maketrans("ACGTU", "01233")
    for bases, qualities in records:
        if qualities and min_quality:
            pairs = zip(bases, qualities, strict=True)
            bases = "".join(base if ord(q) - offset >= min_quality else "N" for base, q in pairs)
        segments = re.findall("[0-3]+", bases.upper().translate(digits))
        if sum(map(len, segments)) >= min_length:
            for segment in segments:
                for i in range(len(segment) - k + 1):
                    counts[int(segment[i : i + k], 4)] += 1
    return counts
