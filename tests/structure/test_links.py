"""The manual's links, and the pages that the source names."""

import re
import subprocess

from harness.build import ROOT
from harness.manual import PAGES, prose


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose(path), re.M)
    return {re.sub(r"[^\w -]", "", it).replace(" ", "-").lower() for it in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES.values():
        for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, name, anchor))

    assert broken == []


def test_the_readme_lists_every_page_and_the_source_names_no_other():
    words = ["git", "grep", "--only-matching", "-h", r"docs/[a-z-]*\.md"]
    named = subprocess.check_output(words, cwd=ROOT, text=True).split()
    listed = re.findall(r"^\| \[.*?\]\((docs/[\w-]+\.md)\)", prose(PAGES["README"]), re.M)

    assert set(named) == set(listed) == {f"docs/{it}.md" for it in PAGES if it != "README"}
