"""The interface of a submission format."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kit.problem.task import Task
from kit.sources.dataset import Dataset


class SubmissionFormat(ABC):
    """Writes, validates, reads and scores the submission files of one competition.

    Parameters
    ----------
    data : Dataset
    get_task : callable
        Returns the `Task`. That reads the training table, which scoring may not need.
    """

    def __init__(self, data: Dataset, get_task: Callable[[], Task]) -> None:
        self.data, self.get_task = data, get_task

    @abstractmethod
    def write(self, prediction: Any, parameters: list[float] | None, path: Path) -> None:
        """Write a test `prediction`, post-processed with `parameters`, as a valid file."""

    @abstractmethod
    def validate(self, path: Path) -> int:
        """Return the file's row count, or raise ValueError if a leaderboard would reject it."""

    @abstractmethod
    def read(self, path: Path) -> Any:
        """Return the predictions of the file at `path`, in the order of the test rows."""

    @abstractmethod
    def score(self, path: Path, truth_path: Path) -> dict[str, Any]:
        """Return at least the "score", "metric" and "rows" of the file against the truth."""

    @abstractmethod
    def describe(self) -> str:
        """Return a phrase that describes the content of a submission."""
