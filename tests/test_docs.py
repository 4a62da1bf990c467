"""The docs' examples run, their commands parse, and their links resolve."""

import re
import shlex
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import tomlkit
from helpers import make_table, write_files

import kit
from kit.cli.parser import make_parser

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# The one other example installs kit in Kaggle's editor. Its commands are only parsed.
EXECUTED_PAGES = ("starting.md", "tuning.md", "protein_function.md")


def find_code_blocks(page):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(r'(?ms)^```(\w+)(?: title="(.+?)")?\n(.*?)^```', text)


def run_doc_examples(page, name, cli, namespace):
    """Execute the page's code blocks, in order."""
    directory = Path("notebooks", name).resolve()
    for language, title, code in find_code_blocks(page):
        if title:
            (directory / title).write_text(code)
        elif language == "toml":
            settings = tomlkit.parse((directory / "competition.toml").read_text())
            settings.update(tomlkit.parse(code))
            (directory / "competition.toml").write_text(tomlkit.dumps(settings))
        elif language == "python":
            with chdir(directory):
                exec(code, namespace)
        else:
            for line in code.splitlines():
                status, printed = cli(*shlex.split(line)[1:])
                assert status == 0, printed


@pytest.mark.notebooks
def test_starting_and_tuning_examples(cli, monkeypatch, workspace):
    monkeypatch.setenv("HOME", str(workspace))
    Path("Downloads").mkdir()
    frame = make_table("regression", 150).rename(columns={"a": "1stFlrSF", "b": "2ndFlrSF"})
    write_files(frame, {"y": 20.5}, directory="Downloads/house-prices")
    run_doc_examples("starting.md", "house", cli, namespace := {})
    comp = kit.Competition.load("house")
    assert {"with_area", "svr"} < set(comp.run("ensemble").details["runs"])
    mape = abs(comp.run("lightgbm").oof / comp.y - 1).mean()
    assert comp.run("lightgbm").cv == pytest.approx(mape) and not comp.task.metric.maximize
    run_doc_examples("tuning.md", "house", cli, namespace)
    assert len(namespace["run"].details["searches"]) == 2


def compute_naive_fmax(ontology, y, scores):
    """Compute the mean weighted Fmax on dense arrays, one threshold at a time."""
    y, scores, previous = y.toarray() > 0, np.array(scores, float), None
    is_unscored = scores == 0
    while not np.array_equal(scores, previous):  # An unscored term takes its children's maximum.
        previous = scores.copy()
        scores[is_unscored] = 0
        for child, parent in zip(*ontology.parents.nonzero(), strict=True):
            rows = is_unscored[:, parent]
            scores[rows, parent] = np.maximum(scores[rows, parent], previous[rows, child])
    maxima = []
    for columns in map(list, ontology.aspects.values()):
        rows, weights, f_scores = y[:, columns].any(axis=1), ontology.weights[columns], [0]
        truth, aspect_scores = y[rows][:, columns], scores[rows][:, columns]
        for threshold in np.arange(0.001, 1, 0.001):
            predicted = aspect_scores >= threshold
            correct, total = (predicted & truth) @ weights, predicted @ weights
            if correct.any():
                precision = np.mean(correct[total > 0] / total[total > 0])
                recall = np.mean(correct / np.maximum(truth @ weights, 1e-99))
                f_scores.append(2 * precision * recall / (precision + recall))
        maxima.append(max(f_scores))
    return np.mean(maxima)


@pytest.mark.notebooks
def test_a_model_for_an_ontology(cli):
    assert cli("run", "protein_function", "--demo", "--only", 2)[0] == 0
    namespace = {"kit": kit, "comp": kit.Competition.load("protein_function", demo=True)}
    run_doc_examples("protein_function.md", "protein_function", cli, namespace)
    comp, run = namespace["comp"], namespace["run"]
    expected = compute_naive_fmax(comp.task.ontology, comp.problem.y, run.oof.toarray())
    assert run.cv == pytest.approx(expected)


def test_no_page_has_examples_that_are_left_out():
    assert {page.name for page in PAGES[1:] if find_code_blocks(page.name)} == {
        *EXECUTED_PAGES,
        "kaggle.md",
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_resolve(page):
    text = page.read_text(encoding="utf-8")
    for line in re.findall(r"(?m)^(?: {4}|!|(?=kit \w+ \w+ --))kit (.*)", text):
        arguments = re.sub(r" \| [^\]]*|[\[\]]|\.\.\.", "", line).replace(" N", " 1")
        assert make_parser().parse_args(shlex.split(arguments, comments=True)).command
    for target, _, anchor in re.findall(r"\]\((?!http)([^)#]*)(#([^)]*))?\)", text):
        path = page.parent / target if target else page
        assert path.exists()
        titles = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8")) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
