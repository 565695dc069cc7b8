"""The manual's links lead somewhere, and its generated pages are current."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted(page for folder in (".", "docs/**", "examples/**", "tests/**") for page in ROOT.glob(f"{folder}/*.md"))


def prose_of(page):
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page):
    """The anchors that GitHub makes of the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    destination = page.parent / path if path else page
    return destination.exists() and (not anchor or anchor in anchors_of(destination))


def broken_links(page):
    links = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose_of(page)))
    return [link for link in links if "://" not in link and not resolves(link, page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_and_anchors_resolve(page):
    assert broken_links(page) == []


def test_missing_page_and_missing_anchor_are_both_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# What `run` does\n[a](#what-run-does) [b](page.md#gone) [c](gone.md)\n```sh\n# gone\n```\n")
    assert broken_links(page) == ["page.md#gone", "gone.md"]


def test_pages_that_the_code_names_exist():
    files = [path for folder in ("src", "envs", "images", "benchmarks") for path in (ROOT / folder).rglob("*")]
    named = {
        (str(path.relative_to(ROOT)), link)
        for path in files
        if path.is_file() and path.suffix != ".pyc"
        for link in re.findall(r"(?<![\w/])docs/[\w/-]+\.md(?:#[\w-]+)?", path.read_text(errors="replace"))
    }
    assert named
    assert sorted((source, link) for source, link in named if not resolves(link, ROOT / "README.md")) == []


def test_readme_links_to_every_page_of_the_manual():
    readme = (ROOT / "README.md").read_text()
    pages = [str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md")]
    assert [page for page in pages if f"({page})" not in readme] == []


def reference(*options):
    command = [sys.executable, ROOT / "scripts/reference.py", *options]
    return subprocess.run(command, capture_output=True, text=True)


def test_generated_pages_are_current():
    finished = reference("--check")
    assert finished.returncode == 0, finished.stderr


def test_check_names_an_edited_page_and_leaves_it_alone(tmp_path):
    assert reference("--folder", tmp_path).returncode == 0
    (tmp_path / "settings.md").write_text("edited")
    finished = reference("--folder", tmp_path, "--check")
    assert finished.returncode == 1
    assert re.findall(r"\w+\.md", finished.stderr) == ["settings.md"]
    assert (tmp_path / "settings.md").read_text() == "edited"
