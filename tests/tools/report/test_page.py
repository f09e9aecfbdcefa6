"""The page in Chromium, driven as a person would drive it."""

import shutil

import pytest

from opsmith.tools.report.page import write_report
from tests.tools.report.traces import chain, event, inference, sample, span

TYPES, NAMES = ["Conv", "Relu", "Conv"], ["stem", "act", "head"]
# Two inferences in 1000 us: stem, act and head take 100, 50 and 250 us of each.
SMALL = [chain(TYPES, NAMES), *inference(0, TYPES, [100, 50, 250]), *inference(600, TYPES, [100, 50, 250])]
ROWS = (52, 73)  # pixels from a chart's top to the middle of its first thread's rows
ARENA = 130


@pytest.fixture(scope="module")
def tab():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        flags = ["--disable-background-networking", "--disable-gpu"]
        browser = driver.chromium.launch(executable_path=chromium, args=flags)
        yield browser.new_page(viewport={"width": 1280, "height": 720}, offline=True)
        browser.close()


@pytest.fixture
def show(tab, tmp_path):
    """Open the report of some events. It must not complain, or ask for anything."""
    path, mishaps = tmp_path / "report.html", []
    listeners = {
        "console": lambda message: mishaps.append(message.text),
        "pageerror": lambda error: mishaps.append(error),
        "request": lambda request: request.url == path.as_uri() or mishaps.append(request.url),
    }
    for name, listener in listeners.items():
        tab.on(name, listener)

    def show(events, title="trace", **options):
        write_report(path, title, events, **options)
        tab.goto(path.as_uri())
        tab.wait_for_selector("body[data-ready]", state="attached")
        return tab

    yield show
    for name, listener in listeners.items():
        tab.remove_listener(name, listener)
    assert not mishaps


def painted(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def window(page, chart="#timeline .chart"):
    """The microseconds in view."""
    painted(page)
    return [float(page.get_attribute(chart, f"data-{end}")) / 1000 for end in ("from", "to")]


def point(page, microseconds, y, chart="#timeline .chart"):
    start, end = window(page, chart)
    box = page.locator(f"{chart} canvas").bounding_box()
    return box["x"] + box["width"] * (microseconds - start) / (end - start), box["y"] + y


def pixel(page, microseconds, y):
    script = """([x, y]) => {
        const canvas = document.querySelector("#timeline canvas"), box = canvas.getBoundingClientRect();
        const copy = new OffscreenCanvas(1, 1).getContext("2d");
        copy.drawImage(canvas, Math.round(box.x - x), Math.round(box.y - y));
        return [...copy.getImageData(0, 0, 1, 1).data];
    }"""
    return page.evaluate(script, point(page, microseconds, y))


def details(page):
    return dict(zip(*(page.locator(f"#details {tag}").all_text_contents() for tag in ("dt", "dd")), strict=True))


def table(page, name):
    return [row.replace("\n", "").split("\t") for row in page.locator(f"#{name} tbody tr").all_inner_texts()]


def test_the_timeline_zooms_and_pans(show):
    page = show(SMALL)
    assert window(page) == [0, 1000]
    x, y = map(round, point(page, 250, ROWS[0]))
    page.mouse.move(x, y)
    left, right = (point(page, time, 0)[0] for time in (0, 1000))
    under = 1000 * (x - left) / (right - left)
    page.mouse.wheel(0, -400)
    painted(page)
    start, end = window(page)
    assert end - start < 500
    assert point(page, under, 0)[0] == pytest.approx(x, abs=1)

    page.mouse.down()
    page.mouse.move(*point(page, under - 50, ROWS[0]))
    page.mouse.up()
    assert window(page) == pytest.approx([start + 50, end + 50], abs=1)
    assert not details(page)  # a drag is not a click

    page.keyboard.press("w")
    closer = window(page)
    assert closer[1] - closer[0] == pytest.approx((end - start) / 1.5)
    page.keyboard.press("d")
    assert window(page)[0] > closer[0]
    page.keyboard.press("0")
    assert window(page) == [0, 1000]


def test_a_profile_opens_on_its_median_inference(show):
    events = [it for start, length in ((0, 900), (1000, 100), (2000, 50)) for it in inference(start, ["A"], [length])]
    events += inference(3000, ["A", "B"], [100, 400]) + inference(4000, ["A"], [10])
    page = show(events, is_repeated=True)
    assert window(page) == pytest.approx([998, 1102])
    assert [row[4] for row in table(page, "operators")] == ["55.6%", "44.4%"]  # five calls of 100, and one of 400


def test_a_click_in_any_view_shows_in_all(show):
    page = show(SMALL)

    def chosen():
        places = "#details h3", "#operators .chosen .name", "#graph .node.chosen text:nth-of-type(2)"
        [name] = {page.text_content(place) for place in places}
        return name

    page.mouse.click(*point(page, 900, ROWS[1]))
    assert chosen() == "head"
    wanted = {"start": "750.000 µs", "duration": "250 µs", "head.w": "300 B", "t3": "float32 1\u00d74, 16 B"}
    assert details(page).items() >= wanted.items()
    page.keyboard.press("f")
    assert window(page) == pytest.approx([740, 1000])
    page.keyboard.press(",")
    assert chosen() == "act"
    page.click("#graph .node:has-text('stem')")
    assert chosen() == "stem"
    start, end = window(page)
    assert start < 100 and end < 600  # the timeline went to a call of it
    page.click("#operators td:text-is('act')")
    assert chosen() == "act"
    page.keyboard.press("Escape")
    assert not details(page)


def test_tables_sort_and_search(show):
    page = show(SMALL)
    assert table(page, "operators")[0] == [
        "2", "head", "Conv", "2", "250 µs", "500 µs", "62.5%", "300 B", "16 B", "2.93 KiB"
    ]  # fmt: skip
    for order in ["head", "act", "stem"], ["stem", "act", "head"]:
        page.click("#operators button:text-is('Weights')")
        assert [row[1] for row in table(page, "operators")] == order
    stem, act, head = (pixel(page, time, ROWS[1] - 8) for time in (60, 130, 300))
    assert stem == head != act and stem[3] == 255
    page.fill("#search", "HEA")
    assert [row[1] for row in table(page, "operators")] == ["head"]
    assert pixel(page, 60, ROWS[1] - 8)[3] < 100
    page.fill("#search", "")
    page.click("#types-tab")
    assert table(page, "types")[0] == ["Conv", "2", "4", "700 µs", "87.5%", "400 B", "24 B"]


def test_the_arena_over_time(show):
    page = show(SMALL)
    for time, used in (50, "1,000 B"), (300, "3,000 B"):
        page.mouse.click(*point(page, time, ARENA))
        assert details(page)["value"] == used
    assert pixel(page, 50, ARENA)[3] == 0 < pixel(page, 310, ARENA)[3]


def test_a_trace_of_functions_opens_on_its_flame_graph(show):
    calls = span("instr::main", 0, 100, span("instr::g", 0, 30), span("instr::f", 30, 50), span("instr::f", 60, 90))
    page = show([*calls, event("instr::h", "E", 100)], losses=lambda: ["bytes 3 to 9: boot text"])
    page.mouse.click(*point(page, 10, ROWS[1], "#flame"))
    assert page.text_content("#details h3") == "f"
    assert details(page).items() >= {"calls": "2", "share of the thread": "50.0%"}.items()
    assert page.is_hidden("#graph") and page.is_hidden("#operators-tab")
    page.click("#problems summary")
    lost = ["bytes 3 to 9: boot text", "On thread 1, 1 event ended without a begin: instr::h"]
    assert page.locator("#problems li").all_inner_texts() == lost


def test_the_graph_follows_the_model_of_what_is_chosen(show):
    page = show(sample("made/two_models.tef.json"))
    assert page.locator("#graph .type").all_text_contents() == ["x", "FULLY_CONNECTED", "y"]
    page.mouse.click(*point(page, 1400, ROWS[1]))
    assert page.locator("#graph .type").all_text_contents() == ["x", "BATCH_MATMUL", "y"]
    assert details(page)["w"] == "float32 32\u00d732, 4.00 KiB"
    before = page.locator("#graph .node.chosen").bounding_box()["width"]
    page.hover("#graph .node.chosen")
    page.mouse.wheel(0, 200)
    painted(page)
    assert page.locator("#graph .node.chosen").bounding_box()["width"] < 0.7 * before


def test_names_stay_text(show):
    names = ["</script><b id=made>", "<!--<script>", "\"'><i id=made>&amp;\u202e\ud800"]
    seen = [*names[:2], "\"'><i id=made>&amp;\\u202e\\ud800"]
    whole = "".join(names)
    events = [chain(names, names), *inference(0, names, [3, 2, 1]), event(whole, "E", 1)]
    events += [event("thread_name", "M", 0) | {"args": {"name": whole}}, event(whole, "C", 0, **{whole: 1})]
    events[0]["args"]["name"] = whole
    page = show(events, whole, notes=[whole])
    assert page.title() == page.text_content("h1") == "".join(seen)
    assert [row[1] for row in table(page, "operators")] == seen
    page.mouse.click(*point(page, 1, ROWS[1]))
    assert page.text_content("#details h3") == page.text_content("#tip b") == details(page)["tag"] == names[0]
    assert page.locator("#made").count() == 0


def test_dark_and_light(show):
    page, corners = show(SMALL), []
    for scheme in "dark", "light":
        page.emulate_media(color_scheme=scheme)
        corners.append(max(pixel(page, 990, 2)[:3]))
    assert corners[0] < 64 and corners[1] > 192


def test_a_hundred_thousand_events(show, tmp_path):
    types = [f"Type{n % 7}" for n in range(499)]
    events = [chain(types, [f"layer{n}" for n in range(499)])]
    events += [it for run in range(100) for it in inference(run * 1000, types, [2] * 499)]
    page = show(events)
    assert (tmp_path / "report.html").stat().st_size < 1_000_000
    assert "100,001" in page.text_content("#figures")
    page.evaluate("""() => {
        const { prototype } = CanvasRenderingContext2D, { fillRect } = prototype;
        prototype.fillRect = function (...box) { window.drawn++; fillRect.apply(this, box); };
        window.drawn = 0;
    }""")
    page.keyboard.press("0")
    painted(page)
    assert 500 < page.evaluate("window.drawn") < 2000  # about a bar for each pixel, of 50,000
    page.mouse.move(*point(page, 50_601, ROWS[1]))
    page.mouse.wheel(0, -1800)
    painted(page)
    page.mouse.click(*point(page, 50_601, ROWS[1]))
    assert page.text_content("#details h3") == "layer300"
    node, graph = (page.locator(it).bounding_box() for it in ("#graph .node.chosen", "#graph svg"))
    assert graph["y"] < node["y"] < graph["y"] + graph["height"]


@pytest.mark.sampled(0.25)
@pytest.mark.parametrize(
    "name", ["advanced", "cpu_load", "marking_code_scopes", "memory_profiling", "tvm_profiler", ""]
)
def test_every_tab_of_zephelins_samples(name, show):
    events = sample(f"tef/{name}.json") if name else []
    page = show(events)
    for button in page.locator("[role=tab]:visible").all():
        button.click()
    page.click("#timeline .enlarge")
    page.click("#timeline .chart")
    page.keyboard.type("w.fd")
    painted(page)
    assert page.locator("#figures dd").last.text_content() == f"{len(events):,}"


def test_a_root_that_layers_share_is_left_out(show):
    names = [f"Net/block{number}/conv" for number in range(4)]
    page = show([chain(["Add"] * 4, names), *inference(0, ["Add"] * 4, [40, 30, 20, 10])])
    assert [row[1] for row in table(page, "operators")] == [name.removeprefix("Net/") for name in names]
