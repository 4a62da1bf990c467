"""Naive parsers, as the reference for the readers. Each raises ValueError for invalid input."""

import csv
import io
import re
from graphlib import TopologicalSorter

ASPECTS = {"biological_process": "BPO", "cellular_component": "CCO", "molecular_function": "MFO"}


def require_valid(condition):
    if not condition:
        raise ValueError


def split_lines(content):
    return re.split("\r\n|\r|\n", content.decode())


def parse_accession(name):
    return name.split("|")[1] if name.startswith("sp|") else name


def parse_fasta(content):
    """Return [id, header, sequence] for the first record of each id."""
    records, rows = [], {}
    for line in split_lines(content):
        if line.startswith(">"):
            records.append([*re.fullmatch(r">\s*(\S*)\s*(.*?)\s*", line).groups(), ""])
        elif line.strip():
            require_valid(records)
            records[-1][2] += re.sub(r"[ \t*.-]", "", line)
    for name, header, sequence in records:
        row = [parse_accession(name), header, sequence.upper()]
        require_valid(row[0] and re.fullmatch("[A-Za-z]+", sequence))
        require_valid(rows.setdefault(row[0], row)[2] == row[2])
    require_valid(rows)
    return list(rows.values())


def parse_obo(content):
    """Return (name, aspect, parents) by term id, the aliases, and the obsolete ids."""
    stanzas, tags = [], {}
    for line in map(str.strip, split_lines(content)):
        if line.startswith("["):
            tags = {}
            if line[1:].lstrip().startswith("Term]"):
                stanzas.append(tags)
        tag, _, value = re.sub(r"^relationship:\s*part_of\s", "is_a:", line).partition(":")
        if value:
            tags.setdefault(tag, []).append(value.strip() if tag == "name" else value.split()[0])

    def get_last(tags, tag):
        return tags.get(tag, [""])[-1]

    terms = {get_last(tags, "id"): tags for tags in stanzas}
    require_valid("" not in terms and len(terms) == len(stanzas))
    live = {key: tags for key, tags in terms.items() if get_last(tags, "is_obsolete") != "true"}
    namespaces = {key: get_last(tags, "namespace") for key, tags in live.items()}
    require_valid(live and all(namespaces.values()))
    aliases = {alt_id: key for key, tags in live.items() for alt_id in tags.get("alt_id", [])}
    obsolete = {
        old_id: get_last(tags, "replaced_by")
        for key, tags in terms.items()
        for old_id in [key, *tags.get("alt_id", [])]
        if key not in live and old_id not in aliases
    }
    parents = {key: set() for key in live}
    for key, tags in live.items():
        for parent in tags.get("is_a", []):
            parent = parent if parent in live else aliases.get(parent, parent)
            if parent not in live:
                require_valid(parent in obsolete or parent.split(":")[0] != key.split(":")[0])
            elif namespaces[parent] == namespaces[key]:
                parents[key].add(parent)
    TopologicalSorter(parents).prepare()  # CycleError is a ValueError.
    aspects = {key: ASPECTS.get(namespace, namespace) for key, namespace in namespaces.items()}
    rows = {key: (get_last(tags, "name"), aspects[key], parents[key]) for key, tags in live.items()}
    return rows, aliases, obsolete


def parse_cells(content, delimiter, width):
    """Return the stripped cells of each non-empty row. Empty trailing cells are allowed."""
    file = io.StringIO(content.decode(), newline="")
    rows = [row for row in csv.reader(file, delimiter=delimiter) if "".join(row).strip()]
    require_valid(all(len(row) >= width and not any(row[width:]) for row in rows))
    return [[cell.strip() for cell in row[:width]] for row in rows]


def parse_pairs(content):
    """Return (id, term, score) for each row."""
    rows = []
    for name, term, cell in parse_cells(content, "\t", 3):
        name, score = parse_accession(name), float(cell.replace(",", "."))
        require_valid(name and re.fullmatch(r"GO:\d{7}|(?!GO)[A-Z]+:\w+", term) and 0 <= score <= 1)
        rows.append((name, term, score))
    return rows


def parse_weights(content, terms):
    """Return the weight of each of `terms`."""
    weights = {}
    for term, cell in parse_cells(content, "\t", 2):
        weight = float(cell)
        require_valid(weight >= 0)
        require_valid(term not in terms or weights.setdefault(term, weight) == weight)
    return [weights.get(term, 0) for term in terms]


def parse_table(content, width):
    """Return the columns: floats if all their cells are numbers, else strings; None if empty."""
    header, *rows = parse_cells(content, ",", width)
    columns = {}
    for name, cells in zip(header, zip(*rows, strict=True), strict=True):
        numbers = ["" if cell in ("-", ".") else cell for cell in cells]  # missing-value markers
        if all(re.fullmatch(r"(-?(\d+\.?\d*|\.\d+))?", cell) for cell in numbers):
            columns[name] = [float(cell) if cell else None for cell in numbers]
        else:
            columns[name] = [cell or None for cell in cells]
    return columns
