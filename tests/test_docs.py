"""The manual's examples run, and its generated parts are current."""

import re
import runpy
from pathlib import Path

import pytest

import pm_conjugate as pmc
from pm_conjugate.graph.distributions import ADDED_KINDS
from pm_conjugate.terms.table import TERMS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)


@pytest.fixture
def own_tables():
    """Forget the likelihoods that an example adds."""
    terms = dict(TERMS)
    yield
    TERMS.clear()
    TERMS.update(terms)
    ADDED_KINDS.clear()


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples_run_and_print_what_they_show(page, tmp_path, monkeypatch, capsys, own_tables):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code, shown in BLOCK.findall(page.read_text("utf-8")):
        exec(code, names)
        assert shown in capsys.readouterr().out


def test_the_table_of_pairs_is_current():
    generator = runpy.run_path(str(ROOT / "docs" / "generate_pairs.py"))
    assert generator["page"]() == generator["PAGE"].read_text("utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_is_documented():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    public = [name for name in pmc.__all__ if not name.startswith("_")]
    assert [name for name in public if name not in manual or not getattr(pmc, name).__doc__] == []
