"""Selecting, searching and reading names in the HTML report."""

import pytest
from harness.pages import BERT, frame, names, row
from harness.rig import parse_csv
from harness.scripted import kernel, ranged, record
from playwright.sync_api import expect

# The names that do not lie whole inside their cell, and inside the window.
CUT = """all => all.filter((it) => {
    const [name, cell] = [it, it.closest("td")].map((box) => box.getBoundingClientRect());
    return name.left < Math.max(0, cell.left) || name.right > Math.min(innerWidth, cell.right + 1)
        || name.height > cell.height || name.width < Math.min(100, 4 * it.textContent.length);
}).map((it) => it.textContent)"""


def test_all_views_show_one_selection(opened):
    page = opened(BERT)
    selected, marked = page.locator('[aria-selected="true"] .name'), page.locator("[aria-current]")

    frame(page, "layer.1").click()
    page.locator("#detail").evaluate("it => it.scrollTop = 200")
    assert page.locator("#detail").evaluate("it => it.scrollTop") > 0
    # It is outside the zoom, and too narrow to see without one.
    row(page, "clip gradients").click()
    expect(marked).to_have_text("clip gradients")
    expect(page.locator("#detail h2")).to_have_text("clip gradients")
    assert page.locator("#detail").evaluate("it => it.scrollTop") == 0

    page.click("#collapse")
    row(page, "forward").dblclick()
    before = names(page)
    page.fill("#search", "LayerNorm")
    page.fill("#search", "")
    assert names(page) == before and selected.text_content() == "forward"

    page.fill("#search", "word_emb")
    row(page, "word_embeddings").click()
    page.fill("#search", "")
    for view in [selected, marked, page.locator("#detail h2")]:
        expect(view).to_have_text("word_embeddings")


def test_back_restores_the_search_the_theme_and_the_selection(opened):
    page = opened(BERT)
    page.fill("#search", "attention")
    page.click("#theme")
    row(page, "attention").click()
    before = names(page)

    page.goto("about:blank")
    page.go_back()
    expect(page.locator("#search")).to_have_value("attention")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    expect(page.locator("#detail h2")).to_have_text("attention")
    assert names(page) == before


def test_search_finds_full_names_and_paths_half_typed(rig, opened):
    page = opened(BERT)
    kernels = parse_csv(rig.report(BERT, "--by", "kernel", "--format", "csv"))

    for query in ["adam", "at::native"]:
        count = sum(query in it["full_name"].lower() for it in kernels)
        page.fill("#search", query)
        expect(page.locator("#matches")).to_contain_text(f"0 ranges and {count} kernel")
        assert count and "optimizer" in names(page)
    path = "encoder > layer.2 > attention"
    for end in range(1, len(path) + 1):
        page.fill("#search", path[:end])
        assert page.locator("#table tr.hit").count(), path[:end]
    assert page.locator("#table tr.hit .name").all_text_contents() == ["attention"] * 2


def test_every_kernel_is_listed_and_its_full_name_copied_by_keyboard(rig, opened):
    record(rig, "out", ranged("many", *(kernel(f"_Z4gemmILi{n}EEvv", 100 - n) for n in range(60))))
    page = opened("out")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    listed = page.locator("table.kernels summary")

    assert listed.count() == 50
    page.get_by_role("button", name="Show all 60").press("Enter")
    assert listed.count() == 60
    for key in ["Tab", "Enter", "Tab", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator(":focus")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "void gemm<50>()"


@pytest.mark.parametrize("is_deep", [False, True])
def test_names_are_whole_at_any_depth_and_width(rig, opened, is_deep):
    script = kernel("gemm", 10)
    for depth in range(100):
        script = ranged(f"post_attention_layernorm.{depth}", script)
    page = opened(record(rig, "out", script).folder if is_deep else BERT)
    page.click("#expand")

    for width in [420, 800, 1280]:
        page.set_viewport_size({"width": width, "height": 900})
        page.focus("#collapse")
        for key in ["Tab"] * 10 + ["End"]:
            page.keyboard.press(key)
        assert len(names(page)) >= 100
        assert page.locator("#table .name").evaluate_all(CUT) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
