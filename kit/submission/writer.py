"""Select a competition's submission format, and write a run's submission."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from kit.io.files import atomic
from kit.problem.targets import get_task_class
from kit.problem.task import Task
from kit.sources.dataset import Dataset
from kit.submission.base import SubmissionFormat
from kit.submission.log import SubmissionLog
from kit.workspace.kaggle_runtime import get_working_directory

# By `Task.submission_format`. They are imported on use, because the second one loads Numba.
FORMATS = {
    "table": "kit.submission.table_format:TableFormat",
    "terms": "kit.submission.term_format:TermFormat",
}


def create_format(data: Dataset, get_task: Callable[[], Task]) -> SubmissionFormat:
    """Return the format of a competition's task type.

    Parameters
    ----------
    data, get_task
        As for `SubmissionFormat`.

    Returns
    -------
    SubmissionFormat
    """
    return resolve_name(FORMATS[get_task_class(data.settings).submission_format])(data, get_task)


def write_submission(
    run: Any, lineage: list[str], file_format: SubmissionFormat, log: SubmissionLog, demo: bool
) -> Path:
    """Write the current submission, and archive and log it.

    Parameters
    ----------
    run : Run
    lineage : list of str
        The labels of the run and of its members.
    file_format : SubmissionFormat
    log : SubmissionLog
    demo : bool
        Whether the data is the demo data, whose submission Kaggle must not find.

    Returns
    -------
    Path
        The current submission.
    """
    cv = None if np.isnan(run.cv) else run.cv
    metadata = {"run": run.label, "metric": run.metric, "cv": cv, "demo": demo, "runs": lineage}
    path = log.add(partial(file_format.write, run.test, run.rule), run.name, metadata)
    if (working_directory := get_working_directory()) and not demo:
        with atomic(working_directory / path.name) as temporary_path:
            shutil.copyfile(path, temporary_path)
    return path
