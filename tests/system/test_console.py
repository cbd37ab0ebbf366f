"""The console beside real runs, and in a real browser."""

import re
import signal
import subprocess
import time
from contextlib import closing

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect

from stripscan.stages.messages import CoilStart
from stripscan.stages.publish.client import Client
from stripscan.stages.publish.database import connect, transaction
from stripscan.tools.console.launch import Options
from stripscan.tools.console.server import serving
from stripscan.tools.dataset import open_dataset
from stripscan.tools.generate import Coil, Planted
from tests.stages.merge.marks import bands
from tests.system.running import PATIENCE_S, free_port, is_gone, started, stripscan, wait_until
from tests.tools.console.web import ask, chromium, with_console
from tests.tools.report.stores import AWKWARD_IDS, BOTH_SIDES, SCALED, Writer, add_coil, crowded_spans, sample_spans

expect.set_options(timeout=60_000)
DEFECTS = (
    Planted("hole", (250, 310), (200, 260)),
    Planted("inclusion", (450, 520), (400, 416), -0.3),
    Planted("pit", (690, 702), (300, 312), -0.35),
)
LEAN = "--set=recipe.mm_per_row=0.5", "--set=recipe.mm_per_col=0.5", "--set=runtime.workers=1"
# As on a busy computer, so that a test that acts before a canvas is repainted fails every time.
SLOW_FRAMES = "{ const soon = requestAnimationFrame; window.requestAnimationFrame = (f) => setTimeout(soon, 80, f); }"


@pytest.fixture(scope="module")
def strip(tmp_path_factory):
    """At 400 rows a second it outlasts any test, with its defects in the first two seconds."""
    return Coil(width=640, rows=60_000, seed=3, defects=DEFECTS).save(tmp_path_factory.mktemp("strip") / "coil.npy")


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    errors = []
    with closing(browser.new_page(viewport={"width": 1366, "height": 768})) as page:
        page.set_default_timeout(60_000)
        page.add_init_script(SLOW_FRAMES)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog.message))
        page.on("request", lambda r: r.url.startswith(("http://127.0.0.1:", "data:")) or errors.append(r.url))
        yield page
    assert not errors


def run(strip, store, *options):
    return "run", strip, f"--out={store}", "--bind=tcp://127.0.0.1:*", "--line-rate=400", *LEAN, *options


def figure(page, name):
    return page.locator(f"[data-figure={name}] dd").first


def painted(page, label, colour):
    """The shares of a canvas's width, from its axis, between which it has pixels of one of the console's colours."""
    return page.get_by_label(label, exact=True).evaluate(
        """(canvas, name) => {
            const style = getComputedStyle(document.documentElement);
            const want = style.getPropertyValue(`--${name}`).match(/\\w\\w/g).map((hex) => parseInt(hex, 16));
            const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            const left = Math.round(3.4 * parseFloat(style.fontSize));
            let [first, last] = [Infinity, -1];
            for (let i = 0; i < data.length; i += 4) {
                if (!want.every((value, k) => Math.abs(data[i + k] - value) < 24)) continue;
                [first, last] = [Math.min(first, (i / 4) % width), Math.max(last, (i / 4) % width)];
            }
            return last < 0 ? null : [first, last].map((x) => (x - left) / (width - left));
        }""",
        colour,
    )


def consoles_of(process):
    return [child for child in psutil.Process(process.pid).children() if "console" in " ".join(child.cmdline()[3:5])]


def test_a_failing_store_does_not_show_its_last_grade(page, tmp_path):
    clean = Coil(width=320, rows=30_000, seed=3).save(tmp_path / "clean.npy")
    with with_console(*run(clean, tmp_path, "--console=0", "--set=runtime.hang_s=4")) as (_, url):
        page.goto(url)
        expect(figure(page, "Grade")).to_have_text("PASS so far")
        with closing(connect(tmp_path)) as db, transaction(db):
            expect(figure(page, "Grade")).to_have_text("Not known")


def test_follow_a_run_acknowledge_review_and_export(page, strip, tmp_path):
    with with_console(*run(strip, tmp_path, "--console=0", "--coil=K7", "--line-rate=200")) as (process, url):
        page.goto(url)
        expect(page.locator("#health")).to_have_text("Inspecting", timeout=PATIENCE_S * 1000)
        expect(figure(page, "Coil")).to_have_text("K7")
        expect(figure(page, "Defects")).to_have_text("3")
        expect(figure(page, "Grade")).to_have_text("REJECT so far")
        wait_until(lambda: painted(page, "The strip as the camera sees it", "minor"), 30)
        assert painted(page, "Coil map", "critical")
        expect(figure(page, "Length")).not_to_have_text(figure(page, "Length").inner_text())
        expect(page.locator(".latency")).to_contain_text("segment")
        expect(page.locator(".card img")).to_have_count(3)
        wait_until(lambda: page.evaluate("[...document.images].every((image) => image.naturalWidth)"), 30)

        page.get_by_label("Acknowledge: Critical defect").click()
        expect(page.locator("#alarm-badge")).to_have_text("2")
        page.reload()
        expect(page.locator(".alarms a")).to_have_count(2)
        page.get_by_role("button", name="Acknowledge all").click()
        expect(page.locator(".alarms")).to_have_text("No unacknowledged alarms")

        page.get_by_role("link", name="Set-up").click()
        expect(figure(page, "Edges")).to_have_text(re.compile("28[0-3] mm apart"))  # 88% of 640 px at 0.5 mm
        expect(figure(page, "Saturated")).to_have_text("0.00%")

        page.get_by_role("link", name="Review").click()
        expect(page.locator(".detail h3")).to_have_text("Critical defect #1")
        page.get_by_label("Class").fill("hole")
        page.get_by_role("button", name="Set class").click()
        expect(page.locator(".detail h3")).to_have_text("Minor defect #2")
        page.get_by_role("button", name="Real", exact=True).click()
        expect(page.locator(".detail h3")).to_have_text("Minor defect #3")
        page.keyboard.press("n")
        expect(page.get_by_text("3 of 3 reviewed")).to_be_visible()
        page.get_by_role("button", name="Export data set").click()
        _, command, folder, *_ = page.locator("code").inner_text().split()

        (console,) = consoles_of(process)
        assert console.nice() > psutil.Process(process.pid).nice()
        process.kill()
        wait_until(lambda: is_gone(console), 30)
    dataset = open_dataset(folder)
    assert (dataset.class_names, [entry.main_label for entry in dataset.entries]) == (("hole", "defect"), [1, 2, 0])
    stripscan(command, folder, "--detector=sun", f"--out={tmp_path / 'reviewed.model'}")


def test_reconnect_after_the_run_and_the_console_restart(page, strip, tmp_path):
    add_coil(tmp_path, bands([], 200), coil="K0")
    serve = "console", tmp_path, f"--listen={free_port()}"
    health = page.locator("#health")
    with with_console(*serve) as (console, url):
        page.goto(url)
        expect(health).to_have_text("Not running")
        with started(*run(strip, tmp_path, "--coil=K1"), stderr=subprocess.DEVNULL):
            expect(figure(page, "Defects")).to_have_text("3", timeout=PATIENCE_S * 1000)
            expect(health).to_have_text("Inspecting")
            expect(page.locator("#alarm-badge")).to_have_text("3")  # it acknowledges only what it has shown
            page.get_by_role("button", name="Acknowledge all").click()
            expect(page.locator("#alarm-badge")).to_be_hidden()
        expect(health).to_have_text("No signal")
        expect(page.locator(".figures")).to_have_css("filter", "grayscale(1)")
        expect(page.get_by_text(re.compile(r"This picture is \d+ s old"))).to_be_visible()
        with started(*run(strip, tmp_path, "--coil=K2"), stderr=subprocess.DEVNULL) as second:  # on another port
            expect(figure(page, "Coil")).to_have_text("K2")
            expect(health).to_have_text("Inspecting")
            expect(page.locator(".alarms .gap")).to_contain_text("Coil K1 · Crash")
            console.terminate()
            assert console.wait() == 0
            expect(health).to_have_text("No connection")
            with with_console(*serve):
                expect(health).to_have_text("Inspecting")
                expect(page.locator(".figures")).to_have_css("filter", "none")
                expect(page.locator("#alarm-badge")).to_have_text("4")
                second.terminate()
                expect(health).to_have_text("Stopped")


def test_the_maps_show_either_side(page, tmp_path):
    inspection = add_coil(tmp_path, sample_spans(), lanes=BOTH_SIDES)
    with serving(Options(str(tmp_path), "0")) as url:
        for view in "live", f"coil/{inspection}":
            page.goto(f"{url}#/{view}")
            page.get_by_text("Latest defects" if view == "live" else "8 in view").wait_for()
            wait_until(lambda: painted(page, "Coil map", "critical") and painted(page, "Coil map", "minor"), 30)
            for side, hidden in ("Top", "minor"), ("Bottom", "critical"):
                page.get_by_role("button", name=side).click()
                wait_until(lambda hidden=hidden: not painted(page, "Coil map", hidden), 30)
        expect(page.get_by_text("6 in view")).to_be_visible()


def test_history(page, tmp_path):
    add_coil(tmp_path, sample_spans(), coil=AWKWARD_IDS[0])
    add_coil(tmp_path, crowded_spans(3000, 500_000), coil="Other")
    with serving(Options(str(tmp_path), "0")) as url:
        page.goto(f"{url}#/history")
        rows = page.locator("tbody tr")
        expect(rows).to_have_count(2)
        page.get_by_label("To", exact=True).fill("2001-01-01")
        expect(page.get_by_text("No coil matches")).to_be_visible()
        page.get_by_label("To", exact=True).fill(time.strftime("%Y-%m-%d"))
        page.get_by_placeholder("Any part of its ID").fill("<IMG")
        expect(rows).to_have_text([re.compile("onerror")])
        rows.click()
        expect(page.locator("h1")).to_have_text(AWKWARD_IDS[0])
        expect(page.locator(".detail")).to_contain_text(re.compile("From head0.215 m.*From tail4.765 m"))
        wait_until(lambda: page.evaluate("[...document.images].filter((image) => image.naturalWidth).length") == 4, 30)

        def gap_lies_at(share):
            ends = painted(page, "Coil map", "gap")
            return ends and sum(ends) / 2 == pytest.approx(share, abs=0.005)

        wait_until(lambda: gap_lies_at(0.42), 30)
        page.get_by_role("button", name="From tail").click()
        expect(rows.first).to_contain_text("4.765 m")
        wait_until(lambda: gap_lies_at(0.58), 30)
        page.get_by_role("button", name="From head").click()
        wait_until(lambda: gap_lies_at(0.42), 30)

        box = page.get_by_label("Coil map").bounding_box()
        page.mouse.click(box["x"] + 44 + 0.128 * (box["width"] - 44), box["y"] + 7 + 0.745 * (box["height"] - 26))
        expect(page.locator(".detail h3")).to_have_text("Major defect #2")
        page.mouse.wheel(0, -500)  # four times, about that defect
        expect(page.get_by_text("2 in view")).to_be_visible()
        page.get_by_label("Whole coil").click()
        page.get_by_role("button", name="6 minor").click()
        page.get_by_label("Area from").fill("700")
        expect(rows).to_have_text([re.compile("Major")])
        with page.expect_download() as download:
            page.get_by_role("link", name="CSV").click()
        assert download.value.suggested_filename.startswith("img-src-x-onerror")

        page.goto(f"{url}#/live")
        expect(figure(page, "Defects")).to_have_text("3,000")
        assert page.title() != "1"


def test_a_camera_with_no_heartbeat_here_is_never_called_healthy(page, tmp_path):
    add_coil(tmp_path, sample_spans(), camera="here")
    with closing(Writer(tmp_path, "remote")) as writer, serving(Options(str(tmp_path), "0")) as url:
        writer.send(CoilStart(coil="R1", recipe=SCALED))
        page.goto(url)
        expect(page.locator("#health")).to_have_text("No signal")
        spans = bands([], 10**7)
        wait_until(lambda: writer.send(next(spans)) or page.locator("#health").inner_text() == "Receiving", 30)
        page.get_by_role("button", name="here").click()
        expect(figure(page, "Coverage")).to_have_text("96.00%")


def test_the_console_has_keys_is_no_subscriber_and_may_die(strip, tmp_path):
    keys, store = tmp_path / "keys", tmp_path / "store"
    stripscan("keys", keys, "--client=plc")
    options = "--console=0", f"--set=output.keys={keys}", "--wait-for-subscriber", f"--bind=ipc://{tmp_path}/events"
    assert "--client console" in stripscan(*run(strip, store, *options), status=1).stderr
    stripscan("keys", keys, "--client=console")
    with with_console(*run(strip, store, *options)) as (process, url):
        wait_until(lambda: ask(url, "live")["cameras"]["camera"]["beat"])
        with pytest.raises(AssertionError, match="timed out"):
            wait_until(lambda: ask(url, "live")["coil"], 6)
        consoles_of(process)[0].kill()
        with Client(f"ipc://{tmp_path}/events", keys=keys / "for-plc") as client:
            assert any(event["type"] == "defect" for event in client.events(timeout_s=PATIENCE_S))
        process.terminate()
        assert process.wait() == 0


def test_a_line_s_cameras_take_their_health_from_its_heartbeat(strip, tmp_path):
    np.save(tmp_path / "dark.npy", np.zeros((20_000, 640), np.uint8))
    lanes = [("top", strip), ("bottom", tmp_path / "dark.npy")]
    tables = [f'[[lanes]]\nname = "{side}"\nside = "{side}"\nsource.path = "{path}"\n' for side, path in lanes]
    (tmp_path / "line.toml").write_text("".join(tables))
    with with_console(*run(f"--config={tmp_path / 'line.toml'}", tmp_path / "store", "--console=0")) as (_, url):

        def healthy():
            return {name: one["beat"] and one["beat"]["healthy"] for name, one in ask(url, "live")["cameras"].items()}

        wait_until(lambda: healthy() == {"camera": False, "top": True, "bottom": False})
        assert ask(url, "live")["camera"] == "camera"
        assert wait_until(lambda: ask(url, "preview?camera=top"), 30)["still"]["width"] == 640


def test_the_demo_serves_until_interrupted(tmp_path):
    arguments = "demo", "--console=0", "--bind=tcp://127.0.0.1:*", "--line-rate=100000"
    with with_console(*arguments, cwd=tmp_path, stdout=subprocess.DEVNULL) as (process, url):
        assert any("Ctrl-C" in line for line in process.stderr)
        assert ask(url, "live")["coil"]["ended"]
        assert ask(url, "preview?camera=camera")["coil"] == "DEMO"
        (console,) = consoles_of(process)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
        assert is_gone(console)
