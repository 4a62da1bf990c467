"""Read an ontology from an OBO file, and its term weights from a table."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from kit.io.lines import MAX_LINES, read_text
from kit.io.ontology import Ontology
from kit.io.tables import place, read_table

MAX_DEPTH = 200  # The Gene Ontology's depth is under 20.
_ASPECTS = {"biological_process": "BPO", "cellular_component": "CCO", "molecular_function": "MFO"}
_TERM_HEADER = re.compile(r"\[[ \t]*Term\]")


@dataclass
class _Term:
    """A [Term] stanza. `parents` maps each parent's id to the line number of its tag."""

    line_number: int
    namespace: str
    id: str = ""
    name: str = ""
    is_obsolete: bool = False
    replaced_by: str = ""
    alt_ids: list[str] = field(default_factory=list)
    parents: dict[str, int] = field(default_factory=dict)

    def set_tag(self, tag: str, value: str, line_number: int) -> None:
        """Store a tag's non-empty value. Unused tags are ignored."""
        match tag, value.split(maxsplit=2):
            case "id", [term_id, *_]:
                self.id, self.line_number = term_id, line_number
            case "name", _:
                self.name = value.strip()
            case "namespace", [namespace, *_]:
                self.namespace = namespace
            case ("is_a", [parent_id, *_]) | ("relationship", ["part_of", parent_id, *_]):
                self.parents[parent_id] = line_number
            case "alt_id", [alt_id, *_]:
                self.alt_ids.append(alt_id)
            case "is_obsolete", [flag, *_]:
                self.is_obsolete = flag.lower() == "true"
            case "replaced_by", [term_id, *_]:
                self.replaced_by = term_id


def read_obo(path: str | Path) -> Ontology:
    """Read the terms, and the `is_a` and `part_of` edges that stay within an aspect.

    Parameters
    ----------
    path : str or Path
        An OBO file such as go-basic.obo, optionally compressed.

    Returns
    -------
    Ontology
        Every term has weight 1.
    """
    path = Path(path)
    all_terms = _parse_terms(path)
    _validate_terms(all_terms, path)
    terms = [term for term in all_terms if not term.is_obsolete]
    aliases = {alt_id: term.id for term in terms for alt_id in term.alt_ids}
    obsolete_terms = [term for term in all_terms if term.is_obsolete]
    obsolete = {term.id: term.replaced_by for term in obsolete_terms}
    obsolete |= {alt_id: term.replaced_by for term in obsolete_terms for alt_id in term.alt_ids}

    aspects = np.array([_ASPECTS.get(term.namespace, term.namespace) for term in terms], object)
    aspect_codes, aspect_names = pd.factorize(aspects, sort=True)
    edges = _resolve_edges(terms, aliases, obsolete, path)
    children, parents = edges[aspect_codes[edges[:, 0]] == aspect_codes[edges[:, 1]]].T

    ids = np.array([term.id for term in terms])
    order = np.lexsort((ids, _compute_depths(terms, children, parents, path), aspect_codes))
    new_indices = np.argsort(order)
    entries = np.ones(len(children), bool), (new_indices[children], new_indices[parents])
    bounds = [0, *np.cumsum(np.bincount(aspect_codes)).tolist()]
    return Ontology(
        terms=ids[order],
        names=np.array([term.name for term in terms], object)[order],
        aspects={name: range(bounds[i], bounds[i + 1]) for i, name in enumerate(aspect_names)},
        parents=sparse.csr_matrix(entries, (len(terms), len(terms))),
        weights=np.ones(len(terms)),
        aliases=aliases,
        obsolete={old: new for old, new in obsolete.items() if old not in aliases},
    )


def _parse_terms(path: Path) -> list[_Term]:
    text = read_text(path)
    if text.count("\n") > MAX_LINES:
        raise ValueError(f"{path} has over {MAX_LINES:,} lines.")
    terms, term, default_namespace = [], None, ""
    for line_number, line in enumerate(text.split("\n"), start=1):
        tag, _, value = line.strip().partition(":")
        if _TERM_HEADER.match(tag):
            term = _Term(line_number, default_namespace)
            terms.append(term)
        elif tag.startswith("["):
            term = None
        elif term and value:
            term.set_tag(tag, value, line_number)
        elif tag == "default-namespace" and value:
            default_namespace = value.split()[0]
    return terms


def _validate_terms(terms: list[_Term], path: Path) -> None:
    seen_ids = set()
    for term in terms:
        location = f"{path}, line {term.line_number}"
        if not term.id:
            raise ValueError(f"{location}: the [Term] has no id. Is the file truncated?")
        if term.id in seen_ids:
            raise ValueError(f"{location}: {term.id} is defined twice.")
        if not term.namespace and not term.is_obsolete:
            raise ValueError(f"{location}: {term.id} has no namespace. Is the file truncated?")
        seen_ids.add(term.id)
    if all(term.is_obsolete for term in terms):
        raise ValueError(f"{path} has no [Term]. Expected an OBO file, such as go-basic.obo.")


def _resolve_edges(
    terms: list[_Term], aliases: dict[str, str], obsolete: dict[str, str], path: Path
) -> np.ndarray:
    """Return (child, parent) index pairs, without parents that are obsolete or external."""
    indices = {term.id: index for index, term in enumerate(terms)}
    indices = {alt_id: indices[term_id] for alt_id, term_id in aliases.items()} | indices
    edges = []
    for index, term in enumerate(terms):
        for parent_id, line_number in term.parents.items():
            if parent_id in indices:
                edges.append((index, indices[parent_id]))
            elif parent_id not in obsolete and parent_id.split(":")[0] == term.id.split(":")[0]:
                raise ValueError(
                    f"{path}, line {line_number}: the parent {parent_id} is not defined. "
                    "Is the file truncated?"
                )
    return np.array(edges, int).reshape(-1, 2)


def _compute_depths(
    terms: list[_Term], children: np.ndarray, parents: np.ndarray, path: Path
) -> np.ndarray:
    """Return the length of each term's longest path to a root."""
    depths = np.zeros(len(terms), int)
    while np.any(is_violated := depths[children] <= depths[parents]):
        depths[children[is_violated]] = depths[parents[is_violated]] + 1
        if depths.max() > MAX_DEPTH:
            term = terms[depths.argmax()]
            raise ValueError(
                f"{path}, line {term.line_number}: {term.id} is in or below a cycle, or over "
                f"{MAX_DEPTH} links deep. Use go-basic.obo."
            )
    return depths


def read_weights(path: str | Path, ontology: Ontology) -> Ontology:
    """Read term weights, such as CAFA's information accretion.

    Parameters
    ----------
    path : str or Path
        A table of term ids and non-negative weights. A header is optional.
    ontology : Ontology
        The terms to weight.

    Returns
    -------
    Ontology
        A copy with the weights. Terms that are not in the table have weight 0.
    """
    path, names = Path(path), ["term", "weight"]
    table = read_table(path, names=names, exact=["term"])
    values = pd.to_numeric(table["weight"], errors="coerce").to_numpy(float)
    if (is_invalid := ~np.isfinite(values) | (values < -1e-9)).any():
        row = is_invalid.argmax()
        cell = str(table["weight"].iloc[row])
        raise ValueError(f"{place(path, row, names)}: weight must be a number >= 0, got {cell!r}.")
    terms, values = table["term"].to_numpy(object), values.clip(0)
    indices = ontology.numbers(terms)
    is_primary_id = (indices >= 0) & ~pd.Index(terms, object).isin(list(ontology.aliases))
    if not is_primary_id.any():
        raise ValueError(f"{path} has no term of the ontology. Its first term is {terms[0]!r}.")
    weights = np.zeros(len(ontology.terms))
    weights[indices[is_primary_id]] = values[is_primary_id]
    if (is_conflicting := is_primary_id & (weights[indices] != values)).any():
        row = is_conflicting.argmax()
        raise ValueError(f"{place(path, row, names)}: {terms[row]} has two different weights.")
    return ontology.weighted(weights)
