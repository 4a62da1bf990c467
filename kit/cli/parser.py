"""The arguments of every command. This module imports no third-party library."""

from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path
from typing import Any, NoReturn

from kit import __version__
from kit.workspace.task_schemas import TASK_SCHEMAS

# For each command: its handler in `kit.cli`, and its help text.
_COMMANDS = {
    "new": ("local_commands.create_competition", "create a competition from its files"),
    "run": ("notebook_commands.run_competition", "run the notebooks and write the submission"),
    "audit": ("notebook_commands.audit_competition", "detect leaks with shuffled labels"),
    "runs": ("local_commands.list_runs", "list the runs, best first"),
    "check": ("local_commands.check_submission", "validate a submission file"),
    "score": ("local_commands.score_submission", "score a submission against the true targets"),
    "simulate": ("local_commands.simulate_data", "write simulated data files and true targets"),
    "delete": ("local_commands.delete_runs", "delete runs, so that no later blend includes them"),
    "clean": ("local_commands.clean_store", "list caches and unused superseded runs"),
    "kmers": ("kmer_commands.count_files", "count the k-mers in FASTQ or FASTA files"),
    "download": ("kaggle_commands.download_files", "download the competition's files from Kaggle"),
    "push": ("kaggle_commands.push_notebooks", "run the notebooks on Kaggle"),
    "status": ("kaggle_commands.show_status", "show the status of the last pushed version"),
    "pull": ("kaggle_commands.pull_results", "download the last push's runs and submission"),
    "submit": ("kaggle_commands.submit_file", "validate a submission and upload it"),
    "submissions": ("kaggle_commands.list_submissions", "list submissions with their scores"),
}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See: {self.prog} --help\n")


def make_parser() -> ArgumentParser:
    """Create the parser of the `kit` command line.

    Returns
    -------
    ArgumentParser
        In its results, `command` names the function to call in the `kit.cli` module `module`.
    """
    parser = _Parser(prog="kit", description="From a competition's files to a checked submission.")
    parser.add_argument("--version", action="version", version=f"kit {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    commands: dict[str, ArgumentParser] = {}
    for name, (handler, summary) in _COMMANDS.items():
        module, function = handler.split(".")
        commands[name] = subparsers.add_parser(name, help=summary, description=summary)
        commands[name].set_defaults(module=module, command=function)
        if name != "kmers":
            commands[name].add_argument("name", metavar="NAME", help="the competition")
    _add_new_arguments(commands["new"])
    _add_local_arguments(commands)
    _add_kmer_arguments(commands["kmers"])
    _add_kaggle_arguments(commands)
    for name in ("check", "submit"):
        commands[name].add_argument(
            "file", nargs="?", type=Path, metavar="FILE", help="default: the current submission"
        )
    for name in ("runs", "score", "submissions"):
        commands[name].add_argument("--json", action="store_true", help="print JSON")
    return parser


def _add_local_arguments(commands: dict[str, ArgumentParser]) -> None:
    for name in ("run", "audit", "check", "score", "runs", "delete", "clean"):
        group = commands[name].add_mutually_exclusive_group()
        if name in ("run", "audit", "check", "score"):
            scope = "saved for later commands" if name == "run" else "for this command only"
            group.add_argument(
                "--data", type=Path, metavar="DIR", help=f"the data directory; {scope}"
            )
        group.add_argument("--demo", action="store_true", default=None, help="use the demo data")

    commands["run"].add_argument(
        "--scheduler", metavar="ADDRESS", help="train on this Dask cluster"
    )
    group = commands["run"].add_mutually_exclusive_group()
    group.add_argument("--from", dest="first", type=int, metavar="N", help="start at notebook N")
    group.add_argument("--only", type=int, metavar="N", help="run only notebook N")

    commands["audit"].add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    commands["runs"].add_argument("--all", action="store_true", help="include superseded versions")
    commands["clean"].add_argument("--yes", action="store_true", help="delete the listed paths")

    score = commands["score"]
    score.add_argument("file", type=Path, metavar="FILE")
    score.add_argument("--truth", type=Path, required=True, metavar="FILE", help="ids and targets")

    simulate = commands["simulate"]
    simulate.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    simulate.add_argument("--size", type=int, metavar="N", help="default: the real competition's")
    simulate.add_argument("--seed", type=int, metavar="N", help="default: 0")
    simulate.add_argument("--mode", help="for bacteria: kaggle (the default) or independent")

    delete = commands["delete"]
    delete.add_argument("runs", nargs="+", metavar="RUN", help="NAME@N, or NAME for all versions")


def _add_kmer_arguments(kmers: ArgumentParser) -> None:
    kmers.add_argument("files", nargs="+", type=Path, metavar="FILE", help="uncompressed or gzip")
    kmers.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.npz")
    for flag, default, summary in [
        ("-k", 8, "the k-mer length, 1 to 12 (default: 8)"),
        ("--min-quality", 20, "skip k-mers that have a base of lower quality (default: 20)"),
        ("--min-length", 50, "skip reads that have fewer valid bases (default: 50)"),
    ]:
        kmers.add_argument(flag, type=int, default=default, metavar="N", help=summary)
    kmers.add_argument("--canonical", action="store_true", help="merge reverse complements")
    kmers.add_argument("--jobs", type=int, metavar="N", help="cores to use (default: all)")
    kmers.add_argument("--cache", type=Path, metavar="DIR", help="default: .kmer-cache beside OUT")


def _add_kaggle_arguments(commands: dict[str, ArgumentParser]) -> None:
    push, submit = commands["push"], commands["submit"]
    group = push.add_mutually_exclusive_group()
    group.add_argument("--only", type=int, metavar="N", help="notebook N, using previous pushes")
    group.add_argument("--inference", action="store_true", help="predict with saved models")
    push.add_argument(
        "--upload-models",
        dest="models",
        action="store_true",
        help="for --inference, upload the local runs and models as a private dataset",
    )
    push.add_argument("--dry-run", action="store_true", help="write to -o DIR, and send nothing")
    push.add_argument("-o", "--output", type=Path, metavar="DIR", help="for --dry-run")

    for parser in (commands["status"], commands["pull"]):
        parser.add_argument("--only", type=int, metavar="N", help="the last push of notebook N")
    for parser in (push, commands["status"]):
        parser.add_argument("--wait", action="store_true", help="poll until the run ends")

    submit.add_argument("-m", "--message", metavar="TEXT", help="default: the run and its CV score")
    submit.add_argument(
        "--minutes", type=float, default=30, metavar="N", help="timeout (default: 30)"
    )


def _add_new_arguments(new: ArgumentParser) -> None:
    new.add_argument("--data", type=Path, metavar="DIR", help="the data directory or zip file")
    new.add_argument("--slug", help="its Kaggle slug or URL; without --data, download its files")
    new.add_argument("--from", dest="source", metavar="COMPETITION", help="a competition to copy")
    group = new.add_argument_group("settings", "Omitted settings are inferred from the files.")

    def add_setting(key: str, metavar: str | None, summary: str, **options: Any) -> None:
        flag = "--" + key.rpartition(".")[2].replace("_", "-")
        options |= {"metavar": metavar} if metavar else {}
        group.add_argument(flag, dest=f"set:{key}", help=summary, **options)

    variadic = {"nargs": "+", "action": "extend"}
    add_setting("metric", "M", "accuracy, auc, logloss, f1, qwk, map@K, rmse, rmsle, mae, ...")
    add_setting("metric_weight", "EXPR", "a column or an expression that weights the score")
    add_setting("id", "COL", "the id column")
    add_setting("target", "COL", "the column or columns to predict", **variadic)
    add_setting("task", "T", ", ".join(TASK_SCHEMAS), choices=TASK_SCHEMAS, type=str.lower)
    add_setting("classes", "LABEL", "the classes in order, the positive one last", **variadic)
    add_setting("drop", "COL", "columns that must not be features", **variadic)
    add_setting("folds.group", "COL", "assign rows with the same value to the same fold")
    add_setting("folds.time", "COL", "predict each fold only from earlier rows")
    for role in ("train", "test", "sample"):
        add_setting(f"data.{role}", "FILE", f"the {role} table in DIR, if its name is unusual")
    add_setting("data.labels", "FILE", "the file in DIR that has the training rows' targets")
    add_setting("data.id_format", "FORMAT", "the columns of a composite id, as '{Store}_{Date}'")
    add_setting("data.reader", "FILE.py:FUNCTION", "maps DIR to (train, test); FILE is copied")
    add_setting("data.text", "COL", "columns to read as text, without parsing", **variadic)
    add_setting("data.decimal", "SEPARATOR", "the decimal separator, . or ,", choices=(".", ","))
    add_setting("data.day_first", None, "read 02/04/2024 as 2 April", action=BooleanOptionalAction)
