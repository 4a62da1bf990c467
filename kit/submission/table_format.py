"""Submissions that are tables."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from kit.io.csv_writer import write_table
from kit.submission.base import SubmissionFormat
from kit.submission.schema import SubmissionSchema, infer_schema
from kit.submission.scoring import score_file
from kit.submission.validation import read_predictions, validate_file, validate_table


class TableFormat(SubmissionFormat):
    """A table whose columns the sample submission, the metric and the settings determine."""

    @cached_property
    def schema(self) -> SubmissionSchema:
        """The columns and rows of a valid submission."""
        data = self.data
        ids, options = data.require_test_ids(), data.settings.submission
        schema = infer_schema(self.get_task(), ids, data.test, data.sample, options)
        return replace(schema, layout=data.loader.sample_layout)

    def write(self, prediction: Any, parameters: list[float] | None, path: Path) -> None:
        """Validate the table, and write it as text or with the `writer` hook."""
        schema = self.schema
        table = schema.build_table(prediction, parameters)
        name = "The submission"
        validate_table(schema, table, name, lambda row: f"{name}, row {row + 1}")
        if schema.layout:
            table = schema.layout.from_wide(table)
        if writer := self.data.settings.submission.writer:
            self.data.load_hook(writer)(table, path)
        else:
            with path.open("wb") as file:
                write_table(table, file, schema.separator, schema.has_header)

    def validate(self, path: Path) -> int:
        """Validate the file's layout, ids and values."""
        return validate_file(self.schema, path)

    def read(self, path: Path) -> Any:
        """Return predictions, or for the form "top" each row's class indices in order."""
        return read_predictions(self.schema, path, self.data.require_test_ids())

    def score(self, path: Path, truth_path: Path) -> dict[str, Any]:
        """Score the ids that occur in `truth_path`."""
        return score_file(self.schema, self.data, path, truth_path)

    def describe(self) -> str:
        """Describe the value type and the prediction columns."""
        return self.schema.describe()
