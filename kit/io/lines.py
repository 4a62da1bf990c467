"""Cut text into lines and words without making a Python object of each."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kit.io.archives import Content

MAX_LINES = 20_000_000  # the Gene Ontology has about 600,000


def plain_breaks(data: Content) -> Content:
    """End every line with a line feed alone."""
    return data if data.find(b"\r") < 0 else data[:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def cut(text: Any, bounds: np.ndarray) -> pa.Array:
    """View the bytes between each bound and the next."""
    buffers = [None, pa.py_buffer(bounds.astype(np.int64)), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)


class Lines:
    """Lines of bytes, which `starts`, `ends` and `initials` describe. An end is a line feed."""

    def __init__(self, text: np.ndarray, path: Path) -> None:
        if np.count_nonzero(breaks := text == ord("\n")) > MAX_LINES:
            raise ValueError(f"{path} has over {MAX_LINES:,} lines in one ontology or record.")
        self._text, ends = text, np.flatnonzero(breaks)
        self.ends = ends if text[-1] == ord("\n") else np.append(ends, len(text))
        self.starts = np.append(0, self.ends[:-1] + 1)
        self.initials = text[self.starts]

    def take(self, rows: np.ndarray, skip: int = 0) -> pa.Array:
        """Copy these lines, in their order in the text, less the first `skip` bytes of each."""
        bounds = np.zeros(2 * len(rows) + 1, np.int64)
        bounds[1::2], bounds[2::2] = self.starts[rows] + skip, self.ends[rows]
        return cut(self._text, bounds).take(np.arange(1, 2 * len(rows), 2))


def split_once(texts: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return each text's first word and the rest, both trimmed."""
    # A last word makes two halves of every text, and keeps Arrow from looking past a final space.
    last, space = pa.scalar(".", texts.type), pa.scalar(" ", texts.type)
    ended = pc.binary_join_element_wise(pc.utf8_trim_whitespace(texts), last, space)
    halves = pc.utf8_split_whitespace(ended, max_splits=1)
    rest = pc.ascii_rtrim(pc.list_element(halves, 1), ".")
    return pc.list_element(halves, 0), pc.ascii_rtrim(rest, " ")
