import doctest
import re

import pytest

from tests.support import ROOT, run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S
    )


def pages_with(language):
    pages = [page for page in PAGES if samples(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


@pytest.mark.slow
@pages_with("python")
def test_a_pages_samples_run_in_order(page, tmp_path):
    (tmp_path / "data").symlink_to(ROOT / "data")
    start = f"import forest, os; os.chdir({str(tmp_path)!r})"
    code = "\n".join([start, *samples(page, "python"), "print('The end')"])
    assert run_python(code).endswith("The end")


@pages_with("pycon")
def test_a_pages_sessions_print_what_it_shows(page):
    text = "\n".join(samples(page, "pycon"))
    session = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), 0)
    results = doctest.DocTestRunner().run(session)
    assert results.attempted
    assert not results.failed


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_links_lead_somewhere(page):
    for name, anchor in re.findall(
        r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")
    ):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)
