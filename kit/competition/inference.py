"""The mode that predicts a new test set with saved fold models and blend weights."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from kit.competition.modes import TrainingMode
from kit.ensemble.combiner import Combiner
from kit.store.run import Run
from kit.store.run_store import Store
from kit.store.selection import describe_basis_change
from kit.store.transfer import relabel_record

if TYPE_CHECKING:
    from kit.training.cross_validation import Experiment
    from kit.training.tuning import Tuner

_RETRAIN_HINT = "Train again with keep_models = true, then push --inference."


class InferenceMode(TrainingMode):
    """Loads runs from `context.trained_store`, and stores them with new test predictions."""

    # Training has validated the same code, and a false alarm now would cost a submission.
    validates_test_set = False

    def cross_validate(self, name: str, experiment: "Experiment", origin: dict[str, Any]) -> Run:
        """Predict the test rows of `experiment` with the saved models of the run `name`."""
        runs = self._list_trained_versions(name)
        if not (runs := [run for run in runs if run.description == experiment.description]):
            raise ValueError(f"{name} was trained with other parameters. {_RETRAIN_HINT}")
        run = runs[-1]
        models = self._trained_store.load_models(run)
        # A feature that is fitted on the test rows would now have another meaning for the models.
        expected = models[0].reference_predictions
        errors = np.abs(experiment.predict_reference_rows(models[0]) - expected)
        if np.mean(errors > 1e-3 * (np.std(expected) + 1e-3)) > 0.02:
            raise ValueError(
                f"The models of {name} no longer predict the training rows as they did: the "
                f"features have changed, or depend on the test rows. {_RETRAIN_HINT}"
            )
        if experiment.X_test is None:
            return self._add_run(run, None)
        if run.details["refit"]:
            models = [model for model in models if model.is_refit]
        total: Any = sum(map(experiment.predict_test, models))
        return self._add_run(run, self.problem.task.inverse_transform_target(total / len(models)))

    def tune(self, name: str, tuner: "Tuner", origin: dict[str, Any]) -> Run:
        """Predict with the saved models, without a search."""
        return self.cross_validate(name, tuner.experiment, origin)

    def blend(self, name: str, select_runs: Any, method: Any, by: Any, pinned: Any) -> Run:
        """Apply the stored weights of the blend `name` to its members' new test predictions."""
        run, labels = self._list_trained_versions(name)[-1], self._map_labels()
        if missing := [label for label in run.sources if label not in labels]:
            raise ValueError(
                f"{name} holds {missing[0]}, which these notebooks do not make. {_RETRAIN_HINT}"
            )
        tests = [self.store.load_run(labels[label]).test for label in run.sources]
        if any(test is None for test in tests):
            return self._add_run(run, None)
        # `sources` lists the runs that have a weight, in order. The others need only a shape.
        combiner, members = Combiner(**run.details["mix"]), iter(tests)
        placeholder = tests[0] if tests else self.store.load_run(next(iter(labels.values()))).test
        predictions = [next(members) if weight else placeholder for weight in combiner.weights]
        return self._add_run(run, combiner.apply(self.problem.task, predictions, by[1]))

    def blend_file(
        self, name: str, run: Run, path: Path, weight: Any, file_format: Any
    ) -> NoReturn:
        """Raise ValueError: a file cannot predict a hidden test set."""
        raise ValueError(f"{path} has no predictions for a hidden test set. Leave it out.")

    @cached_property
    def _trained_store(self) -> Store:
        assert self.context.trained_store is not None
        return Store(self.context.trained_store)

    def _list_trained_versions(self, name: str) -> list[Run]:
        versions = self._trained_store.list_versions(name)
        # The folds may differ, because they mirror the test set, which is now the hidden one.
        keys = "target", "weights"
        matches = [run for run in versions if not describe_basis_change(run, self.problem, keys)]
        if not matches:
            reason = (
                "was trained on another target or metric_weight" if versions else "was not trained"
            )
            raise ValueError(f"{name} {reason}. {_RETRAIN_HINT}")
        return matches

    def _map_labels(self) -> dict[str, str]:
        """Map the label of each trained run that has been predicted to that of its new version."""
        labels = {run.key: run.label for run in self.store.list_all_runs()}
        runs = self._trained_store.list_all_runs()
        return {run.label: labels[key] for run in runs if (key := _get_new_key(run)) in labels}

    def _add_run(self, run: Run, test: np.ndarray | None) -> Run:
        record = relabel_record(run, self._map_labels())
        record.update(basis=self.problem.basis, key=_get_new_key(run))
        record["details"].pop("origin", None)
        if test is not None and (calibration := run.details.get("calibration")):
            if run.metric != self.problem.task.metric.name:
                raise ValueError(f"{run.name} was trained for {run.metric}. {_RETRAIN_HINT}")
            test = self.problem.task.calibrate(test, calibration)
        added = self.store.add_run(run.name, record, run.oof, test)
        added.reused = True
        return added


def _get_new_key(run: Run) -> str:
    return f"inference-{run.key}"
