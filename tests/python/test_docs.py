"""Runs the Python in the docs, page by page. The C++ is built by the `package` test."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)
PAGES = [page for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")] if BLOCK.search(page.read_text())]


def test_there_is_code_to_run():
    assert ROOT / "README.md" in PAGES


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in BLOCK.findall(page.read_text()):
        exec(compile(block, str(page), "exec"), names)


def test_the_reference_is_current():
    expected = runpy.run_path(ROOT / "tools/write_reference.py")["page"]()
    assert (ROOT / "docs/reference.md").read_text() == expected, "run `make reference`"


def test_the_table_of_operators_is_current():
    expected = runpy.run_path(ROOT / "tools/write_operators.py")["page"]()
    assert (ROOT / "docs/operators.md").read_text() == expected, "run `make reference`"
