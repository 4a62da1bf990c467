"""`Competition`, the public interface that notebooks use."""

import copy
import sys
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kit.competition.alignment import (
    align_columns,
    align_extra,
    align_rows,
    align_segments,
    align_weights,
    validate_no_target_column,
    validate_no_test_rows,
)
from kit.competition.inference import InferenceMode
from kit.competition.modes import AuditMode, TrainingMode
from kit.competition.side_tables import SideData
from kit.io.inputs import Inputs, as_input_mapping, join_columns
from kit.metrics import get_metric
from kit.problem.evaluation import Problem
from kit.problem.extra_rows import Extra
from kit.problem.splits import make_problem
from kit.problem.targets import make_task
from kit.problem.task import Task
from kit.simulation import write_demo
from kit.sources.dataset import Dataset
from kit.store import selection
from kit.store.provenance import Provenance
from kit.store.run import Comparison, Run
from kit.store.run_store import Store
from kit.submission.base import SubmissionFormat
from kit.submission.log import SubmissionLog
from kit.submission.writer import create_format
from kit.workspace.context import RunContext
from kit.workspace.paths import CompetitionPaths, validate_name
from kit.workspace.settings import Settings, TrainingSettings, TuningSettings, read_settings

if TYPE_CHECKING:
    from kit.training.cross_validation import Experiment

_MODES = {"training": TrainingMode, "audit": AuditMode, "inference": InferenceMode}


class Competition:
    """One competition: its tables, folds, stored features, runs and submissions.

    Open one with `Competition.load`.

    Parameters
    ----------
    paths : CompetitionPaths
    settings : Settings
    data_dir : Path
        The directory of the competition's files.
    context : RunContext, optional
    module_directory : Path, optional
        The directory of the hooks' modules, if it is not that of the notebooks.
    """

    def __init__(
        self,
        paths: CompetitionPaths,
        settings: Settings,
        data_dir: Path,
        context: RunContext | None = None,
        module_directory: Path | None = None,
    ) -> None:
        self.paths, self.settings, self.data_dir = paths, settings, data_dir
        self.name, self.demo, self.context = paths.name, paths.demo, context or RunContext()
        self.store = Store(paths.output_directory)
        self.log = SubmissionLog(paths.submissions, settings.submission.file)
        cache = self.store.table_cache_directory
        self.tables = Dataset(settings, data_dir, cache, module_directory or paths.notebooks)
        self._side_data = side_data = SideData(self.tables)
        self.provenance = Provenance(
            self.store, paths.notebooks, self.context, data_dir, lambda: side_data.fingerprint
        )
        self._mode_class = _MODES[self.context.mode]

    @classmethod
    def load(
        cls, name: str | None = None, *, data: str | Path | None = None, demo: bool | None = None
    ) -> "Competition":
        """Open a competition.

        Parameters
        ----------
        name : str, optional
            By default, the competition whose notebook directory is the working directory.
        data : str or Path, optional
            The data directory. By default, the one that was last passed as `--data`.
        demo : bool, optional
            Whether to use the demo data. By default, it is used only if there is no other data,
            and a notice is printed.

        Returns
        -------
        Competition
        """
        paths, context = CompetitionPaths.find(name), RunContext.from_environment()
        if data is None and demo is None and Path.cwd() == paths.notebooks:
            data, demo = context.data_directory, context.demo
        settings = read_settings(paths.settings)
        demo_paths = CompetitionPaths(paths.root, paths.name, demo=True)
        source = settings.kaggle.dataset or settings.kaggle.competition
        if demo is None and data is None and demo_paths.raw_data_directory.exists():
            default_directory = paths.raw_data_directory
            is_default = paths.get_data_directory(source) == default_directory
            if demo := is_default and not default_directory.exists():
                print(f"{paths.name} has only demo data, so this is the demo.", file=sys.stderr)
        paths = demo_paths if demo else paths
        directory = Path(data).expanduser().resolve() if data else paths.get_data_directory(source)
        comp = cls(paths, settings, directory, context)
        if demo and not directory.exists():
            comp._write_demo_data()
        return comp

    def prepare(self, save_data_directory: bool = False) -> None:
        """Validate the files and the settings, so that an error is raised before any training.

        Parameters
        ----------
        save_data_directory : bool
            Whether to save `data_dir` as the default for later commands.
        """
        if self.demo:
            self._write_demo_data()
        elif not self.data_dir.exists() and not save_data_directory:
            advice = "Pass its directory as --data DIR"
            if self.settings.kaggle.competition or self.settings.kaggle.dataset:
                advice += f", run kit download {self.name}"
            if self.settings.data.demo:
                advice += ", or try it with --demo"
            raise FileNotFoundError(f"{self.name} has no data in {self.data_dir}. {advice}.")
        _ = self.problem  # Building the folds validates the training table.
        if self.tables.test is not None:
            self.submission_format.describe()
        if save_data_directory:
            self.paths.save_data_directory(self.data_dir)

    def _write_demo_data(self) -> None:
        if not self.settings.data.demo:
            raise ValueError(f"{self.name} has no demo data. Try: kit run template --demo")
        with self.store.lock("demo"):
            write_demo(
                self.paths.raw_data_directory, self.tables.load_hook(self.settings.data.demo)
            )

    def __repr__(self) -> str:
        name = f"{self.name} (demo data)" if self.demo else self.name
        return f"{name}: {self.settings.task}, scored by {self.settings.metric}"

    def __reduce__(self) -> Any:
        return Competition, (self.paths, self.settings, self.data_dir, self.context)

    # The tables are copies, so editing them changes neither the folds nor the scores.

    @cached_property
    def train(self) -> pd.DataFrame:
        """The training table, with the id and the target."""
        return _copy_table(self.tables.train)

    @cached_property
    def test(self) -> pd.DataFrame | None:
        """The test table, or None if there is none."""
        return None if self.tables.test is None else _copy_table(self.tables.test)

    @cached_property
    def y(self) -> pd.Series | pd.DataFrame:
        """The target as in the file: a Series, or a DataFrame if there are several targets."""
        targets = self.settings.targets
        return self.tables.train[targets if len(targets) > 1 else targets[0]].copy()

    @cached_property
    def groups(self) -> pd.Series | None:
        """Each training row's group, if the settings name a group column."""
        name = self.settings.folds.group
        return self.tables.train[name].copy() if name else None

    @cached_property
    def fold_ids(self) -> np.ndarray:
        """The fold that validates each training row in the first repeat, or -1 if none does."""
        return self.problem.fold_ids.copy()

    @property
    def task(self) -> Task:
        """The task type, with its classes and its metric."""
        return self._task_and_target[0]

    @cached_property
    def problem(self) -> Problem:
        """The encoded target, the splits and the scoring."""
        return make_problem(self.tables, *self._task_and_target)

    @cached_property
    def submission_format(self) -> SubmissionFormat:
        """The format of a valid submission."""
        return create_format(self.tables, lambda: self.task)

    @cached_property
    def _mode(self) -> TrainingMode:
        return self._mode_class(self.problem, self.store, self.context)

    @cached_property
    def _task_and_target(self) -> tuple[Task, np.ndarray]:
        return make_task(self.tables)

    def scored_by(self, metric: str) -> "Competition":
        """Return this competition with another metric, for contests that take a file per metric.

        Parameters
        ----------
        metric : str
            The name of a built-in metric.

        Returns
        -------
        Competition
            It has the same runs, and writes `submission-METRIC` beside the main submission.
        """
        stem, suffix = self.settings.submission.file.split(".")
        file = f"{stem}-{get_metric(metric).name}.{suffix}"
        submission = self.settings.submission.model_copy(update={"file": file})
        settings = self.settings.model_copy(update={"metric": metric, "submission": submission})
        other = Competition(self.paths, settings, self.data_dir, self.context)
        other.tables = copy.copy(self.tables)  # This reuses the loaded tables.
        other.tables.settings = settings
        return other

    def dataset(self, ref: str) -> Path:
        """Get the directory of an additional dataset, locally or on Kaggle.

        Parameters
        ----------
        ref : str
            "owner/slug", as listed in `datasets` under [kaggle].

        Returns
        -------
        Path
        """
        if not (directory := self.paths.get_dataset_directory(ref)).exists():
            raise FileNotFoundError(
                f"The dataset {ref} is not downloaded. List it in `datasets` under [kaggle], and "
                f"run: kit download {self.name}"
            )
        return directory

    def inputs(self, side_tables: bool = False) -> tuple[pd.DataFrame, pd.DataFrame | None]:
        """Get the train and test columns that may become features.

        These are the columns that both tables have, without the target and `drop`. The id is
        included only if it is a date or a compound code.

        Parameters
        ----------
        side_tables : bool
            Whether to add the joined columns and the aggregates of the tables under [tables].

        Returns
        -------
        train : DataFrame of shape (n_rows, n_columns)
        test : DataFrame of shape (n_test_rows, n_columns), or None without a test table
        """
        data = self.tables
        columns = [self.settings.id, *data.columns] if data.id_is_feature else data.columns
        tables = data.train[columns], None if data.test is None else data.test[columns]
        if side_tables and self.settings.tables:
            from kit.features.columns import add_columns

            train, test = (
                None if X is None else add_columns(X, dict(self._side_features[i].copy().items()))
                for i, X in enumerate(tables)
            )
            tables = train, test
        self.provenance.register_inputs(tables, {})
        return tables

    @cached_property
    def _side_features(self) -> list[pd.DataFrame]:
        _ = self._side_data.fingerprint  # A file that changes from now on makes the results stale.
        return self._side_data.build_features(self._mode_class.validates_test_set)

    def list_relations(self) -> pd.DataFrame:
        """List the relations under [tables], which `kit.plots.plot_relations` draws.

        Returns
        -------
        DataFrame of shape (n_side_tables, 8)
            `table`, `parent`, `relation`, `key`, `time` if the time rule applies, and `rows`.
            `train` and `test` are the fractions of their rows that have a related row.
        """
        return self._side_data.summarize_relations()

    def encode(self, transformer: Any, side_tables: bool = False) -> tuple[Inputs, Inputs | None]:
        """Fit a transformer on `inputs()`, without the target, and transform both tables.

        It is fitted on the test rows too, so that counts and group means are consistent between
        the tables. With `keep_models` it is not, because saved models must apply to any test set.
        Under time-ordered folds, kit's transformers use no later row to encode a validation row.

        Parameters
        ----------
        transformer : scikit-learn transformer or pipeline
        side_tables : bool
            As for `inputs`.

        Returns
        -------
        X : frame, array or sparse matrix, of shape (n_rows, n_features)
        X_test : same type, of shape (n_test_rows, n_features), or None
        """
        from kit.competition.encoding import Timeline, encode_tables

        problem, timeline = self.problem, None
        if (times := problem.times) is not None:
            timeline = Timeline(times, problem.test_times, times[problem.scored].min())
        fit_on_test = not self.settings.training.keep_models
        encoded = self._align_features(
            *encode_tables(transformer, *self.inputs(side_tables), timeline, fit_on_test)
        )
        self.provenance.register_inputs(encoded, {})
        return encoded

    def save_features(self, name: str, X: Inputs, X_test: Inputs | None = None) -> None:
        """Store features for later notebooks.

        Parameters
        ----------
        name : str
            The name by which `features` loads them.
        X, X_test : frame, array, sparse matrix or mapping, of n_rows and n_test_rows rows
            In the files' row order, unless a frame is indexed by the id column.
        """
        aligned = self._align_features(X, X_test)
        origin = self.provenance.capture_for_features(name, X, X_test)
        record = self.store.features.save(name, *aligned, self.tables.fingerprint, origin)
        self.provenance.register_inputs((X, X_test), {name: record}, is_loaded=False)

    def features(self, *names: str) -> tuple[Inputs, Inputs | None]:
        """Load stored features. Raises ValueError if their code or inputs have changed.

        Parameters
        ----------
        *names : str
            Names that were passed to `save_features`. Several are joined by column.

        Returns
        -------
        X : frame, array, sparse matrix or mapping, of n_rows rows
        X_test : same type, of n_test_rows rows, or None
        """
        if not names:
            raise ValueError('Name the features to load, as in comp.features("base").')
        stored = [self.store.features.load(name, self.tables.fingerprint) for name in names]
        for name in names:
            if reason := self.provenance.check_features(name):
                raise ValueError(
                    f"The features {name!r} are stale: {reason}. Run the notebook that saves "
                    f"them again, or all of them with: kit run {self.name}"
                )
        train, test, records = zip(*stored, strict=True)
        has_test = all(X_test is not None for X_test in test)
        joined = join_columns(train), join_columns(test) if has_test else None
        self.provenance.register_inputs(joined, dict(zip(names, records, strict=True)))
        return joined

    def cross_validate(
        self,
        name: str,
        estimator: Any,
        X: Inputs,
        X_test: Inputs | None = None,
        *,
        sample_weight: Any = None,
        extra: Extra | None = None,
        **options: Any,
    ) -> Run:
        """Cross-validate an estimator on the competition's folds, or load an identical stored run.

        Parameters
        ----------
        name : str
            The name of the run.
        estimator : scikit-learn estimator or pipeline
        X, X_test : frame, array, sparse matrix or mapping, of n_rows and n_test_rows rows
            In the files' row order, unless a frame is indexed by the id column.
        sample_weight : array-like of shape (n_rows,), optional
            Weights for training. They do not affect scoring.
        extra : Extra, optional
            Additional rows to train on.
        **options
            `seeds`, `jobs`, `refit`, `keep_models`, `gpu` and `allow_missing`, which override
            the settings under [training].

        Returns
        -------
        Run
            It has the CV score, the out-of-fold predictions and the test predictions.
        """
        experiment = self._build_experiment(
            name, estimator, X, X_test, sample_weight, extra, options
        )
        return self._mode.cross_validate(name, experiment, self.provenance.capture(X, X_test))

    def tune(
        self,
        name: str,
        estimator: Any,
        X: Inputs,
        X_test: Inputs | None = None,
        *,
        space: Mapping[str, Any] | None = None,
        trials: int | None = None,
        minutes: float | None = None,
        prune: bool = True,
        at_once: int = 4,
        sample_weight: Any = None,
        extra: Extra | None = None,
        **options: Any,
    ) -> Run:
        """Search for an estimator's hyperparameters, and cross-validate the best ones.

        Each fold is predicted with the result of a search that saw none of its rows, so the CV
        score is unbiased and the run can be blended. Five folds require two searches.

        Parameters
        ----------
        name, estimator, X, X_test, sample_weight, extra, **options
            As for `cross_validate`.
        space : mapping, optional
            For each parameter, `(low, high)`, `(low, high, "log")` or a list of choices. kit's
            models have a default space, also inside a pipeline or a wrapper.
        trials : int, optional
            The number of trials in each search.
        minutes : float, optional
            The timeout for all the searches together. Without `trials` or `minutes`, the settings
            under [tuning] apply.
        prune : bool
            Whether to stop trials that score poorly on their first inner folds.
        at_once : int
            The number of concurrent trials, on a cluster or with `jobs`.

        Returns
        -------
        Run
            `details["searches"]` has the parameters and scores of each search.
        """
        experiment = self._build_experiment(
            name, estimator, X, X_test, sample_weight, extra, options
        )
        from kit.training.tuning import Tuner

        has_budget = trials is not None or minutes is not None
        budget = (
            TuningSettings(trials=trials, minutes=minutes) if has_budget else self.settings.tuning
        )
        tuner = Tuner(experiment, space, budget, prune, at_once)
        return self._mode.tune(name, tuner, self.provenance.capture(X, X_test))

    def _build_experiment(
        self,
        name: str,
        estimator: Any,
        X: Inputs,
        X_test: Inputs | None,
        sample_weight: Any,
        extra: Extra | None,
        options: dict[str, Any],
    ) -> "Experiment":
        from kit.competition.availability import validate_test_features
        from kit.training.cross_validation import Experiment

        validate_name(name, "a run")
        if isinstance(estimator, type):
            raise ValueError(f"Pass a model, not its class: {estimator.__name__}().")
        if unknown := options.keys() - (TrainingSettings.model_fields.keys() - {"weight"}):
            raise ValueError(f"cross_validate has no option {min(unknown)!r}.")
        if isinstance(options.get("seeds"), tuple | range):
            options["seeds"] = list(options["seeds"])
        if "allow_missing" in options:
            names = options["allow_missing"]
            options["allow_missing"] = [names] if isinstance(names, str) else list(map(str, names))
        training = TrainingSettings(**(dict(self.settings.training) | options))
        X, X_test = self._align_features(X, X_test)
        validate_no_target_column(X, self.settings.targets)
        if X_test is not None and self._mode.validates_test_set:
            validate_test_features(X, X_test, training.allow_missing)
        self.save_ids()
        if sample_weight is None and training.weight:
            sample_weight = self.tables.train[training.weight]
        weight = None if sample_weight is None else align_weights(sample_weight, self.tables)
        if extra is not None:
            extra = align_extra(extra, X, self.problem)
            if self.tables.test is not None and self._mode.validates_test_set:
                tables = self.inputs() if X_test is None else (X, X_test)
                validate_no_test_rows(extra.X, *tables)
        return Experiment(self.problem, estimator, X, X_test, training, weight, extra)

    def save_ids(self) -> None:
        """Store the train and test ids, which identify the rows of the runs' predictions."""
        self.store.save_ids(self.tables.fingerprint, self.tables.ids, self.tables.test_ids)

    def run(self, run: str | Run) -> Run:
        """Load a stored run. This executes nothing.

        Parameters
        ----------
        run : str or Run
            `name` for the latest version, or `name@N` for version N.

        Returns
        -------
        Run
        """
        loaded = self._load_run(run)
        if isinstance(run, str) and "@" not in run:
            self.provenance.register_run(loaded)
        return loaded

    def delete_run(self, run: str | Run) -> list[str]:
        """Delete a run. `kit clean` frees its disk space.

        Parameters
        ----------
        run : str or Run
            `name` deletes every version of it; `name@N` or a Run deletes that version.

        Returns
        -------
        list of str
            The labels of the deleted versions.
        """
        return self.store.delete_run(run if isinstance(run, str) else self._load_run(run).label)

    def _load_run(self, run: str | Run) -> Run:
        if not isinstance(run, str | Run):
            raise ValueError(
                f"Pass a run from cross_validate or blend, not a {type(run).__name__}."
            )
        return self.store.load_run(run) if isinstance(run, str) else run

    def models(self, run: str | Run) -> list[Any]:
        """Load the fitted estimators of a run that was trained with `keep_models`.

        Parameters
        ----------
        run : str or Run

        Returns
        -------
        list of estimators
            One for each seed and fold.
        """
        return [fitted.estimator for fitted in self.store.load_models(self._load_run(run))]

    def runs(self, earlier: bool = False) -> pd.DataFrame:
        """List the stored runs.

        Parameters
        ----------
        earlier : bool
            Whether to include superseded versions.

        Returns
        -------
        DataFrame
            One row for each run, best first.
        """
        runs = self.store.list_all_runs() if earlier else self.store.latest()
        return selection.summarize_runs(runs, self.provenance)

    def compare(self, a: str | Run, b: str | Run) -> Comparison:
        """Compare the CV scores of two runs.

        Parameters
        ----------
        a, b : str or Run

        Returns
        -------
        Comparison
            The score of `a` minus that of `b`, with its paired standard error.
        """
        first, second = (
            selection.require_comparable(self._load_run(run), self.problem) for run in (a, b)
        )
        difference, error = self.problem.compute_difference(first.oof, second.oof)  # type: ignore[arg-type]
        return Comparison(first.label, second.label, difference, error, self.task.metric.maximize)

    def blend(
        self,
        names: Sequence[str | Run] | None = None,
        *,
        method: str | None = None,
        exclude: Sequence[str] = (),
        by: tuple[Any, Any] | None = None,
        pinned: Mapping[Any, str] | None = None,
        name: str = "ensemble",
    ) -> Run:
        """Blend runs, and store the result as a run.

        Parameters
        ----------
        names : list of str or Run, optional
            By default, the latest version of every model whose rows, target, folds, features and
            notebook are unchanged.
        method : {"mean", "rank", "hill", "stack", "odds"}, optional
            By default hill climbing, unless another method or a single run is significantly better.
        exclude : list of str
            Names to omit from the default runs, in addition to `exclude` under [blend].
        by : pair of array-likes of shape (n_rows,) and (n_test_rows,), optional
            The segment of each training row and test row. Each segment gets separate weights.
        pinned : mapping, optional
            Maps a segment that cross-validation cannot evaluate to the one run that predicts it.
        name : str
            The name of the resulting run.

        Returns
        -------
        Run
        """

        def select_runs() -> list[Run]:
            if names is None:
                excluded = {*exclude, *self.settings.blend.exclude}
                return selection.select_runs_to_blend(self.provenance, self.problem, excluded)
            runs = map(self._load_run, [names] if isinstance(names, str | Run) else names)
            return [selection.require_comparable(run, self.problem) for run in runs]

        return self._mode.blend(name, select_runs, method, align_segments(by, self.tables), pinned)

    def blend_file(
        self, run: str | Run, path: str | Path, weight: float = 0.5, *, name: str = "with_file"
    ) -> Run:
        """Blend a run's test predictions with an external submission file.

        Parameters
        ----------
        run : str or Run
        path : str or Path
            The submission file.
        weight : float
            The file's weight, from 0 to 1.
        name : str
            The name of the resulting run.

        Returns
        -------
        Run
            It has no CV score, because the file has no out-of-fold predictions.
        """
        run = self._load_run(run)
        return self._mode.blend_file(name, run, Path(path), weight, self.submission_format)

    def write_submission(self, run: str | Run) -> Path | None:
        """Validate, write, archive and log the submission of a run.

        Parameters
        ----------
        run : str or Run

        Returns
        -------
        Path or None
            The submission file, or None without a test table or during an audit.
        """
        if self.tables.test is None:
            print("There is no test set, so there is nothing to submit.")
            return None
        run = self._load_run(run)
        return self._mode.write_submission(run, self.submission_format, self.log, self.demo)

    def check(self, path: str | Path | None = None) -> int:
        """Validate a submission file. Raises ValueError if it is invalid.

        Parameters
        ----------
        path : str or Path, optional
            By default, the current submission.

        Returns
        -------
        int
            The number of rows.
        """
        if path is None and not self.log.current.exists():
            raise FileNotFoundError(f"There is no {self.log.current} yet. Run: kit run {self.name}")
        return self.submission_format.validate(Path(path or self.log.current))

    def score(self, path: str | Path, truth: str | Path) -> dict[str, Any]:
        """Score a submission file against known targets.

        Parameters
        ----------
        path : str or Path
            The submission file.
        truth : str or Path
            A table of ids and true targets.

        Returns
        -------
        dict
            The value of the competition's metric is under "score".
        """
        return self.submission_format.score(Path(path), Path(truth))

    def outdated(self, run: Run) -> str:
        """Describe the changes to a run's data, folds, features or notebook since it was stored.

        Parameters
        ----------
        run : Run

        Returns
        -------
        str
            Empty if the run is up to date.
        """
        return selection.describe_basis_change(run, self.problem) or self.provenance.check_run(run)

    def _align_features(self, X: Inputs, X_test: Inputs | None) -> tuple[Inputs, Inputs | None]:
        X = align_rows(X, self.tables.ids, "X", self.tables.train)
        if X_test is None or all(value is None for value in as_input_mapping(X_test).values()):
            return X, None
        if self.tables.test_ids is None:
            raise ValueError(f"X_test was given, but there is no test table in {self.data_dir}.")
        test: Any = self.tables.test
        source = test if self._mode_class.validates_test_set else test[[]]
        X_test = align_rows(X_test, self.tables.test_ids, "X_test", source)
        return X, align_columns(X_test, X, "X_test")


def _copy_table(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.copy(deep=pd.__version__ < "3")  # pandas 3 copies on write
