"""The `kit` command line."""

import io
import sys
import warnings
from importlib import import_module

from kit.cli.parser import make_parser


def main(argv: list[str] | None = None) -> int:
    """Run a command. An error in the user's input is printed without a traceback.

    Parameters
    ----------
    argv : list of str, optional
        The command-line arguments; by default, `sys.argv[1:]`.

    Returns
    -------
    int
        The exit status: 0 on success, 1 after an error, and 130 after an interrupt.
    """
    args = make_parser().parse_args(argv)
    # Imported after parsing, so that --help loads no library.
    commands = import_module(f"kit.cli.{args.module}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(f"kit: {message}", file=sys.stderr)
        try:
            getattr(commands, args.command)(args)
        except (ValueError, OSError, ImportError) as error:
            print(f"kit: {error}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print("kit: Interrupted. Run the command again to resume.", file=sys.stderr)
            return 130
    return 0
