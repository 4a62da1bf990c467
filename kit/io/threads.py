"""Parallelize Arrow and NumPy work, which releases the global interpreter lock."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa


def map_in_threads[A, B](
    function: Callable[[A], B], items: Iterable[A], parallel: bool = True
) -> list[B]:
    """Map a function over items in a thread pool.

    Parameters
    ----------
    function : callable
    items : iterable
    parallel : bool
        False runs serially, which is faster for small items.

    Returns
    -------
    list
        The results, in the order of `items`.
    """
    items = list(items)
    if len(items) < 2 or not parallel:
        return list(map(function, items))
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(function, items))
