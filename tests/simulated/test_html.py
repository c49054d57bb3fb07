"""`kerntally html` in headless Chromium, and folded stacks."""

import pytest
from harness.pages import BERT, frame, names
from harness.rig import parse_csv
from harness.scripted import HOSTILE, kernel, pause, ranged, record
from playwright.sync_api import expect


def test_the_flame_graph_is_to_scale_and_zooms(rig, opened):
    page = opened(BERT)
    rows = {it["path"]: it for it in parse_csv(rig.report(BERT, "--format", "csv"))}

    def share(name):
        return (
            frame(page, name).bounding_box()["width"]
            / page.locator("#flame").bounding_box()["width"]
        )

    whole = sum(it["self_gpu_ns"] for it in rows.values())
    assert share("backward") == pytest.approx(rows["backward"]["gpu_ns"] / whole, abs=0.001)
    frame(page, "layer.1").click()
    layer = "backward > BertForMaskedLM > bert > encoder > layer.1"
    part = rows[f"{layer} > attention"]["gpu_ns"] / rows[layer]["gpu_ns"]
    assert [share("layer.1"), share("attention")] == pytest.approx([1, part], abs=0.001)
    assert frame(page, "forward").count() == 0 < page.locator(".frame.kernel").count()
    expect(page.locator('[aria-selected="true"] .name')).to_have_text("layer.1")
    detail = page.locator("#detail")
    expect(detail).to_contain_text(f"Kernels{rows[layer]['kernels']:,}")
    expect(detail).to_contain_text("fmha_cutlassB")
    bars = detail.locator(".histogram.second div").evaluate_all("all => all.map(it => it.title)")
    assert sum(int(title.split()[0]) for title in bars) == rows[layer]["calls"]
    page.click("#reset")
    assert share("forward") == pytest.approx(rows["forward"]["gpu_ns"] / whole, abs=0.001)
    assert page.locator("#samples polyline").count() == 4 and page.locator("#energy .bar").count()
    assert page.locator("#banner").is_hidden() and page.locator("#ranks").count() == 0


def test_the_table_searches_and_sorts(rig, opened):
    page = opened(BERT)

    page.fill("#search", "ATTENTION")
    expect(page.locator("#matches")).to_contain_text("8 ranges and 2 kernels match")
    assert names(page).count("attention") == 8 and "cls" not in names(page)
    assert page.locator(".frame.range.hit").count() == 8
    page.fill("#search", "cls > pred")
    assert page.locator("#table tr.hit .name").all_text_contents() == ["predictions"] * 2
    page.fill("#search", "fmha_cutlassF")
    assert page.locator("#table tr.hit .name").all_text_contents() == ["self"] * 4
    page.fill("#search", "no such thing")
    expect(page.locator("#table")).to_contain_text("No range matches")

    page.fill("#search", "")
    page.click("#collapse")
    top = parse_csv(rig.report(BERT, "--format", "csv", "--depth", 1))
    for heading, column in {"Host total": "host_ns", "GPU total": "gpu_ns"}.items():
        page.get_by_role("button", name=heading, exact=True).click()
        assert names(page) == [it["name"] for it in sorted(top, key=lambda it: -(it[column] or 0))]
    page.get_by_role("button", name="GPU total", exact=True).click()
    assert names(page)[-2:] == ["forward", "backward"]


def test_the_keyboard_reaches_everything_in_both_themes(opened):
    page = opened(BERT)

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    expect(page.locator("#theme")).to_have_text("Light")
    assert background() != light
    press("/", "Tab", "Enter")
    assert background() == light
    press("Tab", "Tab", "ArrowDown", "ArrowRight", "Enter")
    expect(page.locator("#detail h2")).to_have_text("forward")
    headings = page.locator("#table th:visible").count()
    press("Escape", *["Tab"] * (3 + headings), "ArrowLeft", "ArrowDown")
    assert names(page)[:2] == ["backward", "forward"]
    expect(page.locator("#detail h2")).to_have_text("forward")


def test_names_stay_text(rig, opened):
    script = ranged(HOSTILE, ranged("<!--<script>", kernel(HOSTILE, 100))) * 3
    rig.run(rig.program("scripted"), HOSTILE, input=script, flags=["--hardware"])
    page = opened("out")

    assert names(page) == [HOSTILE, "<!--<script>"]
    page.locator(".frame.kernel").click()
    expect(page.locator(".frame.kernel")).to_contain_text("</script><img")
    expect(page.locator("#detail details code")).to_have_text(HOSTILE)
    for selector in [".frame >> nth=1", "#command", "#detail .path"]:
        expect(page.locator(selector)).to_contain_text(HOSTILE)
    assert page.locator("img").count() == 0


def test_losses_estimates_and_ranks_are_shown(rig, opened):
    for rank, time in enumerate([100, 300, 200]):
        script = ranged("step", kernel("gemm", time), kernel("ncclAllReduce", 400 - time))
        script += kernel("zero_times", 1) * (rank == 0)
        record(rig, f"rank-{rank}", script, env={"RANK": rank}, complete=None)
    page = opened("rank-0", "rank-1", "rank-2")

    expect(page.locator("#banner")).to_contain_text("INCOMPLETE: 1 kernel not timed")
    expect(page.locator("#ranks")).to_contain_text("rank 1, with 300 µs")
    frame(page, "step").click()
    expect(page.locator("#detail")).to_contain_text("Compute100 µs200 µs300 µs")

    rig.run(rig.program("switching"), 1, 0, 8000, flags=["--budget", "0.5%"])
    expect(opened("out").locator("#banner")).to_contain_text("ESTIMATED")
    expect(page.locator("#table")).to_contain_text("~")


def test_a_range_that_mostly_waits_stands_out(rig, opened):
    rig.run(rig.program("scripted"), input=ranged("busy", kernel("gemm", 50_000)) * 5)
    script = ranged("idle", kernel("gemm", 1), ranged("nothing") * 1000) * 5
    record(rig, "more", script)
    page = opened("out", "more")

    assert page.locator("#table tr:has(.starved) .name").all_text_contents() == ["idle"]
    assert page.locator("#busy .bars .starved").count() == 1


def test_a_large_profile_is_drawn_in_part_and_searched_whole(rig, opened):
    leaves = "".join(ranged(f"leaf {n}", kernel("gemm", 1 + n)) for n in range(100))
    script = "".join(ranged(f"block {n}", leaves) for n in range(200))
    record(rig, "out", script + ranged("last", ranged("needle")), flags=["--keep-counters"])
    page = opened("out")

    page.click("#expand")
    expect(page.locator("#more")).to_contain_text("20,202 rows")
    page.fill("#search", "needle")
    assert names(page) == ["last", "needle"]


def test_a_run_without_kernels_and_bad_paths(rig, opened):
    record(rig, "out", ranged("host only"))
    (rig.folder / "empty").mkdir()

    expect(opened("out").locator("#measure")).to_have_text("Host time")
    assert (
        rig.kerntally("html", "out", "-o", "-").stdout == (rig.folder / "report.html").read_text()
    )
    for arguments, reason in [
        (["empty"], "no profile.tally in empty"),
        (["missing"], "cannot read missing"),
        (["out", "-o", "out/ranges.csv"], "not a file of this kind that kerntally wrote"),
        (["out", "-o", "no/such.html"], "cannot write no/such.html"),
    ]:
        assert reason in rig.kerntally("html", *arguments, status=2).stderr


def test_folded_stacks_add_up(rig):
    record(rig, "out", ranged("a;b", kernel("k", 5), ranged("c", kernel("k", 7))) + kernel("k", 1))

    def folded(*flags):
        return rig.report("out", "--format", "folded", *flags).splitlines()

    assert folded() == ["(no range);k 1000", "a:b;c;k 7000", "a:b;k 5000"]
    assert folded("--depth", 1, "--filter", "^a") == ["a:b;k 12000"]
    refusal = rig.kerntally("report", "out", "--format", "folded", "--by", "kernel", status=2)
    assert "whole tree" in refusal.stderr


def test_a_range_lists_its_lines_longest_first_with_their_source(bare_python, opened):
    program = """
        import gpu

        def work():
            gpu.library.launch(10)
            gpu.library.launch(90 if 1 < 2 > 0 else 0)

        gpu.start()
        work()
        gpu.library.finish()
    """
    bare_python.launched(program, flags=["--annotate", "python"])

    page = opened("out")
    frame(page, "work").click()
    expect(page.locator("table.lines code")).to_have_text(
        ["gpu.library.launch(90 if 1 < 2 > 0 else 0)", "gpu.library.launch(10)"]
    )
    expect(page.locator("table.lines tr").nth(1)).to_contain_text("program.py:6 work")


def test_the_page_begins_with_what_to_fix(rig, opened):
    layers = "".join(
        ranged(f"{HOSTILE}.{n}", kernel("k", 9000 if n == 2 else 1000)) for n in range(4)
    )
    record(rig, "out", ranged("step", layers) * 6)

    diagnosis = opened("out").locator("#diagnosis")
    expect(diagnosis).to_contain_text("A step takes")
    expect(diagnosis).to_contain_text(f"slower than its siblings in step > {HOSTILE}.2: up to")


def test_a_loader_that_launches_nothing_is_in_sight(rig, opened):
    step = ranged("step", ranged("data loading", pause(30_000)), ranged("gemm", kernel("k", 900)))
    results = record(rig, "out", step * 6)
    page = opened("out")

    whole = page.locator("#flame").bounding_box()["width"]
    for name in ["data loading", "idle: data loading"]:
        assert frame(page, name).bounding_box()["width"] > whole / 2
    assert "data loading" in names(page)
    expect(page.locator("#idle .bars > *").first).to_contain_text("data loading")
    page.locator("#diagnosis .link").first.click()
    expect(page.locator("#detail h2")).to_have_text("data loading")
    milliseconds = results.ranges["step > data loading"]["idle_ns"] / 1e6
    expect(page.locator("#detail")).to_contain_text(f"Idle time{milliseconds:.0f} ms")


def test_copies_cuda_calls_and_counters_are_shown(rig, opened):
    results = rig.run(rig.program("details"), flags=["--api"])
    page = opened("out")
    for file, column, kind in [("memory", "operation", "copies"), ("api", "function", "calls")]:
        for button in page.locator("#detail .more").all()[::-1]:
            button.click()
        shown = page.locator(f"table.{kind} td:first-child").all_text_contents()
        assert sorted(shown) == sorted({it[column] for it in results.table(f"{file}.csv")})
    assert page.locator("#roofline").count() == 0

    flags = ["--metrics", "roofline", "--metrics-range", "step"]
    rig.run(rig.program("replayed"), "steps", flags=flags, out="counted")
    expect(opened("counted").locator("table.counters")).to_contain_text("dram__bytes.sum")
    expect(page.locator("#roofline circle").first).to_contain_text("at 0.25 op/byte")


def test_what_is_unknown_is_not_stated(rig, opened):
    rig.run(rig.program("steps"), 2, env={"SIM_CUPTI_REFUSES": 15}, complete=False)
    page = opened("out")

    frame(page, "forward").click()
    expect(page.locator("#detail")).to_contain_text("unknown, since CUPTI could not be used")
    expect(page.locator("#detail dl")).to_contain_text("GPU time\N{EN DASH}")
    expect(page.locator("#detail dl")).to_contain_text("Kernels\N{EN DASH}")
    expect(page.locator("#banner")).to_contain_text("INCOMPLETE")

    record(rig, "empty", "")
    expect(opened("empty").locator("#flame")).to_have_text("Nothing was timed.")
    expect(page.locator("#table")).to_contain_text("No range was recorded.")


def test_two_runs_are_compared(rig, opened):
    for out, time in {"old": 1000, "new": 2000}.items():
        others = (ranged(f"part {name}", kernel("k", 500)) for name in "abcdefghijklmnopqrst")
        record(rig, out, ranged("step", ranged(HOSTILE, kernel("gemm", time)), *others) * 8)
    flags = ["--format", "html", "--gpu-only", "--fail-above", "20%"]
    page = opened(html=rig.kerntally("diff", "old", "new", *flags, status=1).stdout)

    expect(page.locator("#diagnosis")).to_contain_text("FAILED")
    failed = page.locator("tr.failed").first
    expect(failed).to_contain_text(f"step > {HOSTILE}")
    expect(failed).to_contain_text("1.00 ms2.00 ms+100.0%")
    old, new = (bar.bounding_box()["width"] for bar in failed.locator(".bar").all())
    assert new == pytest.approx(2 * old, abs=1)
    page.get_by_role("button", name="Show all 22").press("Enter")
    assert page.locator("tr:focus").count() == 1
    assert page.locator(".changes").first.locator(".name").count() == 22
    page.fill("#search", "part t")
    assert page.locator(".changes .name").all_text_contents() == ["step > part t"]
