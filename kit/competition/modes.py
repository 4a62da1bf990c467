"""What training, blending and submitting do in a normal run and in an audit.

The third mode is in `inference.py`. Heavy libraries are imported only by the methods that use them.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from kit.fingerprint.external_inputs import track_inputs
from kit.fingerprint.hashing import Fingerprint, digest, hash_file, hash_kit_source
from kit.problem.evaluation import Problem
from kit.store.run import Run
from kit.store.run_store import Store
from kit.store.selection import require_submittable
from kit.submission.base import SubmissionFormat
from kit.submission.log import SubmissionLog
from kit.submission.writer import write_submission
from kit.workspace.context import RunContext

if TYPE_CHECKING:
    from kit.training.cross_validation import Experiment
    from kit.training.tuning import Tuner

_AUDIT_FOLD_COUNT = 3


class TrainingMode:
    """Trains models, and stores the results. `Competition` validates the arguments first.

    Parameters
    ----------
    problem : Problem
    store : Store
    context : RunContext

    Attributes
    ----------
    validates_test_set : bool
        Whether the test features are checked for leaks, missing values and a changed row order.
    """

    validates_test_set: ClassVar[bool] = True

    def __init__(self, problem: Problem, store: Store, context: RunContext) -> None:
        self.problem, self.store, self.context = problem, store, context

    def cross_validate(self, name: str, experiment: "Experiment", origin: dict[str, Any]) -> Run:
        """Train `experiment` as the run `name`, whose provenance is `origin`."""
        return self._train(name, experiment, origin)

    def tune(self, name: str, tuner: "Tuner", origin: dict[str, Any]) -> Run:
        """Run the searches of `tuner`, and train its experiment with the best parameters."""
        return self._train(name, tuner.experiment, origin, searches=tuner.run(self.store))

    def blend(
        self,
        name: str,
        select_runs: Callable[[], list[Run]],
        method: str | None,
        by: tuple[Any, Any],
        pinned: Mapping[Any, str] | None,
    ) -> Run:
        """Blend the runs that `select_runs` returns. The other arguments go to `blend_runs`."""
        from kit.ensemble.blending import blend_runs

        if not (runs := select_runs()):
            raise ValueError("There are no runs to blend. Run a model's notebook first.")
        problem, members = self.problem, [(run.label, run.key) for run in runs]
        fingerprint = Fingerprint().add(hash_kit_source(), members, method, by, dict(pinned or {}))
        key = fingerprint.add(problem.task.metric, problem.metric_inputs).hexdigest()
        with self.store.lock(key):
            if stored := self.store.find_cached_run(name, key):
                return stored
            fingerprint.clear_caches()
            with track_inputs(bool(fingerprint.user_modules)) as files:
                oof, test, record = blend_runs(problem, runs, method, by, pinned)
            return self.store.add_run(name, record | {"key": key, "files": files}, oof, test)

    def blend_file(
        self, name: str, run: Run, path: Path, weight: float, file_format: SubmissionFormat
    ) -> Run:
        """Blend the test predictions of `run` with the submission at `path`, which has `weight`."""
        from kit.ensemble.blending import blend_with_submission

        require_submittable(run, self.problem)
        key = digest(hash_kit_source(), run.label, run.key, hash_file(path), weight)
        task, predictions = self.problem.task, file_format.read(path)
        test, record = blend_with_submission(task, run, predictions, path.name, weight)
        stored = self.store.find_cached_run(name, key)
        return stored or self.store.add_run(name, record | {"key": key}, None, test)

    def write_submission(
        self, run: Run, file_format: SubmissionFormat, log: SubmissionLog, demo: bool
    ) -> Path | None:
        """Write the submission of `run`, add it to `log`, and return its path."""
        require_submittable(run, self.problem)
        return write_submission(run, self.store.get_lineage(run), file_format, log, demo)

    def _train(
        self, name: str, experiment: "Experiment", origin: dict[str, Any], **details: Any
    ) -> Run:
        details |= {"features": list(origin["features"]), "provenance": origin}
        run = experiment.run(name, self.store, **details)
        if run.reused:
            self.store.write_origin(run, origin)
        return run


class AuditMode(TrainingMode):
    """Trains on shuffled labels, with fewer folds and without a submission."""

    def cross_validate(self, name: str, experiment: "Experiment", origin: dict[str, Any]) -> Run:
        """Train on three folds, which reveal a leak as well as five do, at half the cost."""
        experiment.problem = self.problem.merge_folds(_AUDIT_FOLD_COUNT)
        return super().cross_validate(name, experiment, origin)

    def write_submission(self, *args: Any, **kwargs: Any) -> None:
        """Write nothing."""
