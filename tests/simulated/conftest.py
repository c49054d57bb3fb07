import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    # A machine that runs only the GPU tests need not have it.
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or "chromium")


@pytest.fixture
def opened(rig, browser):
    """Opens a folder's report, or the page that `html` is. A console message, a dialog or a
    request fails the test."""
    report, trouble = rig.folder / "report.html", []
    page = browser.new_page(viewport={"width": 1400, "height": 900}, offline=True)
    for event in ["console", "pageerror", "dialog"]:
        page.on(event, lambda it: trouble.append(it))
    page.on("request", lambda it: it.url == report.as_uri() or trouble.append(it))

    def open_report(*folders, html=None):
        report.write_text(html) if html else rig.kerntally("html", *folders)
        page.goto("about:blank")
        page.goto(report.as_uri())
        return page

    yield open_report
    page.close()
    assert trouble == []
