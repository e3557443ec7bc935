import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_page_and_its_heading(page):
    for name, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        text = (page.parent / name if name else page).read_text("utf-8", "replace")
        headings = [re.sub(r"[^\w -]", "", line).lower() for line in re.findall(r"#+ (.*)", text)]
        assert not anchor or anchor in [heading.replace(" ", "-") for heading in headings]


def test_the_api_reference_is_current():
    writer = runpy.run_path(str(ROOT / "docs" / "write_api.py"))
    assert writer["PAGE"].read_text("utf-8") == writer["page"](), "Run python docs/write_api.py."


@pytest.mark.parametrize("page", ["papers.md", "architecture.md"])
def test_the_maps_name_code_that_exists(page):
    named = re.findall(r"`([\w/]+/\w+\.py):(\w+)`", (ROOT / "docs" / page).read_text("utf-8"))
    assert len(named) > 10
    for file, name in named:
        assert re.search(rf"(def|class) {name}\b", (ROOT / "nwsil" / file).read_text("utf-8"))
