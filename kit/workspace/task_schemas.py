"""The values of `task` in competition.toml, and what each means for reading the tables.

Everything else that depends on the task type is a method of `kit.problem.task.Task`.
"""

from typing import NamedTuple


class TaskSchema(NamedTuple):
    """The properties of the tables of one task type.

    Parameters
    ----------
    default_form : str
        The default of `submission.form`, if neither the sample nor the metric determines it.
    has_labels : bool
        Whether the target is one column of class labels, whose text is preserved.
    has_two_classes : bool
        Whether the target is binary.
    is_group_feature : bool
        Whether the group column may become a feature.
    """

    default_form: str = "probability"
    has_labels: bool = False
    has_two_classes: bool = False
    is_group_feature: bool = True


TASK_SCHEMAS = {
    "binary": TaskSchema(has_labels=True, has_two_classes=True),
    "multiclass": TaskSchema("label", has_labels=True),
    "multilabel": TaskSchema(),
    "regression": TaskSchema("value"),
    "ranking": TaskSchema(has_labels=True, has_two_classes=True, is_group_feature=False),
}
