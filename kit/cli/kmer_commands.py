"""`kit kmers`, in a separate module so that it starts without importing pandas."""

from argparse import Namespace

import numpy as np

from kit.features.kmer_table import TOTALS, count_samples
from kit.io.files import atomic


def count_files(args: Namespace) -> None:
    """Count the k-mers of each file, and write them to an .npz file with one row per file.

    Parameters
    ----------
    args : Namespace
        `files`, `output`, `cache`, `jobs` and the options of `count_kmers`.
    """
    files, output = list(dict.fromkeys(args.files)), args.output
    if output.suffix != ".npz":
        raise ValueError(f"-o must name a .npz file, got {output}.")
    has_unique_names = len({path.name for path in files}) == len(files)
    table = count_samples(
        {path.name if has_unique_names else str(path): [path] for path in files},
        args.cache or output.with_name(".kmer-cache"),
        args.jobs,
        **{key: vars(args)[key] for key in ("k", "min_quality", "min_length", "canonical")},
    )
    if table.names:
        output = output.with_suffix(".partial.npz") if table.errors else output
        with atomic(output) as temporary_path:
            np.savez(temporary_path, names=table.names, counts=table.counts, totals=table.totals)
        print(*(f"{name:>14}" for name in TOTALS), " file")
        for name, totals in zip(table.names, table.totals, strict=True):
            print(*(f"{total:14,}" for total in totals), "", name)
        print(f"Wrote {output}: {len(table.names)} x {table.counts.shape[1]:,} counts.")
    if table.errors:
        raise ValueError("\n".join(table.errors))
