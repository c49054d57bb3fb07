"""Finds things on kerntally's pages in a browser."""

from . import build

# `examples/train.py` on an H100, with `--annotate torch --hardware`.
BERT = build.TESTS / "data" / "recorded" / "bert"


def names(page):
    return page.locator("#table .name").all_text_contents()


def frame(page, name):
    return page.locator(f'.frame[aria-label$=": {name}"]').first


def row(page, name):
    return page.locator("#table .name").get_by_text(name, exact=True).first
