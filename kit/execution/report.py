"""The HTML report: a page for each executed notebook, and an index. It works offline."""

import logging
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import nbformat
from jinja2 import Environment

from kit.competition.facade import Competition
from kit.io.files import atomic
from kit.simulation import MARKER_FILE_NAME

_PAGE_TEMPLATE = Environment(autoescape=True).from_string(
    Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
)


class Report:
    """The files in a competition's `reports/` directory.

    Parameters
    ----------
    comp : Competition
        The competition whose runs and submissions the index lists.
    notebook_paths : list of Path
        The notebooks that the navigation links to.
    """

    def __init__(self, comp: Competition, notebook_paths: list[Path]) -> None:
        self.comp, self.directory = comp, comp.paths.output_directory / "reports"
        self.index_path = self.directory / "index.html"
        self._pages = [path.stem for path in notebook_paths]
        self._statuses: dict[str, str] = {}
        # nbconvert is imported while the first notebook runs.
        self._exporter = ThreadPoolExecutor(1).submit(_create_exporter)

    def add_notebook(self, path: Path, notebook: Any) -> None:
        """Write an executed notebook in both .ipynb and HTML format.

        Parameters
        ----------
        path : Path
            The notebook's source file, which names the outputs.
        notebook : NotebookNode
            The notebook with its outputs.
        """
        cells = [
            cell for cell in notebook.cells if cell.cell_type == "code" and cell.source.strip()
        ]
        failed = any(output.output_type == "error" for cell in cells for output in cell.outputs)
        unfinished = any(cell.execution_count is None for cell in cells)
        self._statuses[path.stem] = "(failed)" if failed else "(unfinished)" if unfinished else ""
        self._write_file(path.name, nbformat.writes(notebook))
        body = self._exporter.result().from_notebook_node(notebook)[0]
        self._write_file(f"{path.stem}.html", self._render_page(path.stem, self._pages, body=body))

    def write_index(self) -> None:
        """Write the index page, which lists the notebooks, the runs and the submissions."""
        pages = [page for page in self._pages if (self.directory / f"{page}.html").exists()]
        runs = self.comp.runs().round({"cv": 5, "fold_std": 5, "seconds": 1}).to_html(index=False)
        self._write_file(
            self.index_path.name,
            self._render_page("report", pages, runs=runs, statuses=self._statuses),
        )

    def _render_page(self, title: str, pages: list[str], **content: Any) -> str:
        content["simulated"] = (self.comp.data_dir / MARKER_FILE_NAME).exists()
        return _PAGE_TEMPLATE.render(comp=self.comp, title=title, pages=pages, **content)

    def _write_file(self, name: str, text: str) -> None:
        with atomic(self.directory / name, durable=False) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")


def _create_exporter() -> Any:
    # nbconvert 6 imports mistune 0.8, whose source has invalid escape sequences.
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        from nbconvert import HTMLExporter

    return HTMLExporter(template_name="basic", log=logging.Logger("quiet", logging.ERROR))
