"""The commands that run notebooks. Their imports overlap with those of the fork server."""

from argparse import Namespace
from contextlib import closing, nullcontext

from kit.execution.fork_server import KernelForkServer


def run_competition(args: Namespace) -> None:
    """Run the notebooks (`kit run`).

    Parameters
    ----------
    args : Namespace
        The parsed `name`, `data`, `demo`, `scheduler`, `first` and `only`.
    """
    with closing(KernelForkServer()) as fork_server:
        from kit import Competition, cluster
        from kit.execution.runner import run_notebooks

        comp = Competition.load(args.name, data=args.data, demo=bool(args.demo))
        with cluster.using(args.scheduler) if args.scheduler else nullcontext():
            comp.prepare(save_data_directory=args.data is not None)
            run_notebooks(comp, fork_server, args.first, args.only)


def audit_competition(args: Namespace) -> None:
    """Audit the notebooks for target leakage (`kit audit`).

    Parameters
    ----------
    args : Namespace
        The parsed `name` and `seed`.
    """
    with closing(KernelForkServer()) as fork_server:
        from kit.audit.runner import run_audit
        from kit.cli.local_commands import load_competition

        comp = load_competition(args)
        comp.prepare()
        if leaks := run_audit(comp, fork_server, args.seed):
            raise ValueError(f"The CV scores cannot be trusted: {'; '.join(leaks)}.")
