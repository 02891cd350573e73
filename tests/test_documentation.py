"""The links of the Markdown pages."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
INDEX = ROOT / "docs" / "README.md"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def list_anchors(page):
    """Return the anchors that GitHub derives from the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def list_links(page):
    """Return the path and the anchor, or "", of each relative link and image of `page`."""
    targets = [target.partition("#") for target in re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(page))]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in targets]


def test_every_link_resolves():
    broken_links = [
        f"{page.relative_to(ROOT)}: {path.name}#{anchor}"
        for page in PAGES
        for path, anchor in list_links(page)
        if not path.exists() or (anchor and anchor not in list_anchors(path))
    ]
    assert broken_links == []


def test_index_lists_every_page():
    listed_paths = {path for path, _ in list_links(INDEX)}
    assert set((ROOT / "docs").rglob("*.md")) - listed_paths == {INDEX}


def test_every_image_is_shown():
    linked_paths = {path for page in PAGES for path, _ in list_links(page)}
    assert set((ROOT / "docs" / "images").iterdir()) <= linked_paths
