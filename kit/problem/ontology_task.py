"""The task whose target is a list of terms of an ontology."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from kit.io.inputs import scatter_rows
from kit.metrics import get_metric
from kit.problem.extra_rows import Extra
from kit.problem.permutation import LabelPermuter
from kit.problem.task import Task
from kit.sources.dataset import Dataset


class OntologyTask(Task):
    """The target and the predictions are sparse matrices with a column for each term."""

    estimator_task = "multilabel"
    submission_format = "terms"

    @property
    def columns(self) -> list[Any]:
        """The terms."""
        return self.ontology.terms.tolist()

    @property
    def blend_methods(self) -> list[str]:
        """The methods that preserve sparsity."""
        return ["hill", "mean"]

    def validate_estimator(self, estimator: Any) -> None:
        """Require an estimator that selects the terms to learn."""
        if not hasattr(estimator, "ontology"):
            raise ValueError(
                f"{type(estimator).__name__} cannot learn a whole ontology. Give it the terms to "
                "learn with kit.models.PerAspect(model, comp.task.ontology, counts)."
            )

    def validate_extra_rows(self, extra: Extra) -> None:
        """Reject all extra rows."""
        raise ValueError(
            "Extra rows are not supported for an ontology target. Add them to the training files."
        )

    def allocate_predictions(self, row_count: int, dtype: Any) -> Any:
        """Return an empty sparse matrix."""
        return sparse.csr_matrix((row_count, len(self.ontology.terms)), dtype=dtype)

    def add_predictions(self, total: Any, rows: np.ndarray, values: Any) -> Any:
        """Return the sparse sum."""
        return total + scatter_rows(values, rows, total.shape[0])

    def average_predictions(self, total: Any, counts: np.ndarray) -> Any:
        """Divide each row by its count, in place. Rows with no count stay empty."""
        total.data /= np.repeat(counts, np.diff(total.indptr))
        return total

    def get_blend_segments(self) -> list[str]:
        """Return the aspects."""
        return list(self.ontology.aspects)

    def select_segment(self, values: Any, segment: str) -> Any:
        """Return `values` without the terms of the other aspects."""
        return self.ontology.only(values, segment)

    def create_permuter(self, y: Any, groups: Any, rng: np.random.Generator) -> LabelPermuter:
        """Return a permuter that moves each aspect's terms separately."""
        return _AspectPermuter(self, y, rng)

    def summarize_target(self, y: Any) -> None:
        """Return None, because thousands of terms cannot be summarized in a few columns."""


class _AspectPermuter(LabelPermuter):
    """Permutes each aspect separately, because a row's terms in one aspect predict the others."""

    strategy = "within each aspect"

    def __init__(self, task: OntologyTask, y: Any, rng: np.random.Generator) -> None:
        super().__init__(y, None, False, rng)
        self.task = task

    def sample_target(self) -> Any:
        permuted = []
        for aspect in self.task.get_blend_segments():
            terms = self.task.select_segment(self.y, aspect)
            indices, annotated = np.arange(terms.shape[0]), np.flatnonzero(terms.getnnz(axis=1))
            indices[annotated] = self.rng.permutation(annotated)
            permuted.append(terms[indices])
        return sum(permuted[1:], permuted[0])

    def shuffle_table(self, table: pd.DataFrame, columns: list[str]) -> tuple[Any, Any, Any]:
        y, terms = sparse.csr_matrix(self.sample_target()), self.task.ontology.terms
        cells = [" ".join(terms[indices]) for indices in np.split(y.indices, y.indptr[1:-1])]
        return y, table.assign(**{self.task.targets[0]: cells}), None


def make_ontology_task(data: Dataset) -> tuple[OntologyTask, sparse.csr_matrix]:
    """Encode a column of space-separated terms, with all their ancestors.

    Parameters
    ----------
    data : Dataset

    Returns
    -------
    task : OntologyTask
    y : sparse matrix of shape (n_rows, n_terms)
    """
    settings, metric = data.settings, get_metric(data.settings.metric)
    if not settings.data.ontology or (settings.task, metric.name) != ("multilabel", "fmax"):
        raise ValueError(
            'metric = "fmax", task = "multilabel" and an `ontology` under [data] go together. '
            "For such a competition, run: kit new NAME --from protein_function"
        )
    ontology = data.ontology
    lists = pc.utf8_split_whitespace(pa.array(data.train[settings.targets[0]]))
    lists = lists.combine_chunks() if isinstance(lists, pa.ChunkedArray) else lists
    terms = lists.flatten().dictionary_encode()
    columns = ontology.numbers(terms.dictionary.to_pylist(), True)[terms.indices.to_numpy()]
    cells = (columns >= 0).astype(np.int8), columns.clip(0), lists.offsets.to_numpy()
    y = ontology.propagate(sparse.csr_matrix(cells, (len(lists), len(ontology.terms))))
    metric = replace(metric, function=partial(metric.function, ontology=ontology))
    return OntologyTask("multilabel", tuple(settings.targets), (), metric, ontology), y
