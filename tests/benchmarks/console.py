"""The console, reports and roll marks: ``python -m tests.benchmarks.console [PART...]``.

The parts are ``crowded`` and ``throughput``, which run by default, and ``reports`` and ``marks``.
"""

import math
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, deque
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import psutil

from stripscan.stages.config import Config
from stripscan.stages.events import Periodic
from stripscan.stages.merge.stage import Merge
from stripscan.stages.messages import TILE, CoilStart
from stripscan.stages.recipe import Recipe
from stripscan.tools.background import in_background
from stripscan.tools.config_file import load_config
from stripscan.tools.endless import EndlessSession, looping_coil
from tests.benchmarks.measure import save_looped
from tests.stages.merge.marks import bands, inspect, roll_mark, scattered
from tests.system.running import free_endpoint, free_port, stripscan
from tests.tools.console.web import OFFLINE, ask, chromium, fetch, with_console
from tests.tools.report.stores import add_coil, crowded_spans

DEFECTS, ROWS = 200_000, 4_000_000
SCREEN = {"width": 1920, "height": 1080}
TURNS, RUN_S, BROWSER_START_S = 3, 4, 3
# Clicks the first coil, and returns the seconds until its map, its list and its worst defect have been drawn.
OPEN = """async () => {
    const start = performance.now();
    document.querySelector("tbody tr").click();
    while (!document.querySelector(".detail h3")) await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
    return (performance.now() - start) / 1000;
}"""
# Presses an arrow key in every frame, and returns the times between frames.
PAN = """async (canvas) => {
    const times = [];
    for (let frame = 0; frame <= 60; frame++) {
        canvas.dispatchEvent(new KeyboardEvent("keydown", { key: frame % 4 < 2 ? "ArrowRight" : "ArrowLeft" }));
        times.push(await new Promise(requestAnimationFrame));
    }
    return times.slice(1).map((time, index) => time - times[index]);
}"""


def crowded(folder):
    store = folder / "crowded"
    add_coil(store, crowded_spans(DEFECTS, ROWS))
    with with_console("console", store, "--listen=0") as (_, url), chromium() as browser:
        page = browser.new_page(viewport=SCREEN)
        ask(url, "acknowledge", {"camera": "camera", "up_to_seq": 2**40})  # or its alarms would load it in advance
        page.goto(f"{url}#/history")
        for state in "cold", "again":
            page.locator(".history tbody tr").wait_for()
            print(f"{DEFECTS:,} defects open in {page.evaluate(OPEN):.2f} s ({state})")
            page.get_by_text(f"{DEFECTS:,} in view").wait_for()
            if state == "cold":
                page.go_back()
        for zoom in 2, 16, 128, 1024:
            page.get_by_label("Whole coil").click()
            for _ in range(round(math.log2(zoom))):
                page.get_by_label("Coil map").press("+")
            median_ms, slow_ms = np.percentile(page.get_by_label("Coil map").evaluate(PAN), [50, 95])
            print(f"  panning at ×{zoom}: {median_ms:.0f} ms a frame, p95 {slow_ms:.0f} ms")


def reports(folder):
    store = folder / "reports"
    for seed in 0, 1:
        add_coil(store, crowded_spans(DEFECTS, ROWS, seed))
    print(f"reports of {DEFECTS:,} defects")
    for name, *options in ["r.html"], ["r.csv"], ["r.json"], ["compared.html", "--compare"]:
        start_s = time.perf_counter()
        stripscan("report", store, "--out", folder / name, *options)
        print(f"  {name}: {(folder / name).stat().st_size / 1e6:.2f} MB in {time.perf_counter() - start_s:.1f} s")


def throughput(folder):
    """Endless strip at full speed, in turn with no console, with a browser's requests only, and with a browser."""
    strip = save_looped(folder / "strip.npy", looping_coil(4096, 0.03, seed=101), 1)
    watchers = {"server and a page's requests": _requests, "no console": None, "server and Chromium": _page}
    runs = {name: [] for name in watchers}
    for turn in range(TURNS):
        for name, watcher in list(watchers.items())[:: -1 if turn % 2 else 1]:  # so that drift favours neither
            runs[name].append(_timed(strip, folder / f"{name} {turn}", watcher))
    for name, found in runs.items():
        rates, shares = np.transpose(found)
        ratio = np.median(rates / np.transpose(runs["no console"])[0])
        print(
            f"{name}: {np.median(rates):.0f} Mpx/s ({rates.min():.0f} to {rates.max():.0f}), {ratio:.1%}; "
            f"onlookers take {np.median(shares):.1%} of a core"
        )


def _timed(strip, store, watcher):
    """Megapixels a second, and the share of a core that went to anything but the pipeline."""
    port = free_port()
    settings = {"source.path": strip, "source.duration_s": RUN_S, "store.dir": store, "output.bind": free_endpoint()}
    config = load_config(overrides=settings | {"output.console": watcher and str(port)})
    with EndlessSession(config) as session, watcher(f"http://127.0.0.1:{port}/") if watcher else nullcontext():
        onlookers, batches = psutil.Process().children(recursive=True), iter(session)
        next(batches)
        before_s = _cpu_s(onlookers)
        deque(batches, maxlen=0)
        summary = session.summary()
        spent_s = _cpu_s(onlookers) - before_s
    return summary["rows_inspected"] * 4096 / summary["seconds"] / 1e6, spent_s / summary["seconds"]


def _cpu_s(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes if process.is_running())


@contextmanager
def _page(url):
    # As a program, not through Playwright, which would copy every response.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        options = ["--headless", "--window-size=1920,1080", "--no-first-run", f"--user-data-dir={profile}", *OFFLINE]
        options += ["--no-sandbox"] * (os.geteuid() == 0)
        with subprocess.Popen(["chromium", *options, url], stderr=subprocess.DEVNULL) as browser:
            try:
                time.sleep(BROWSER_START_S)  # its start is not what is measured
                assert browser.poll() is None
                yield
            finally:
                browser.terminate()


def _requests(url):
    """What the live page asks for, as often as it does."""

    def poll(done):
        seq, turn = 0, 0
        while not done.wait(0.5):
            state = ask(url, "live")
            ask(url, "preview?camera=camera")
            if coil := state["coil"]:
                ask(url, f"coils/{coil['id']}/defects?after={seq}")
                seq, turn = state["seq"], turn + 1
                for number in range(coil["totals"]["defects"], 0, -1)[: 0 if turn % 3 else 8]:
                    fetch(url, f"api/coils/{coil['id']}/defects/{number}/card.png")

    return in_background("page", poll)


def marks(_):
    print("unrelated a band  repeats seen when found, of 200 marks  first period within 1%")
    for per_band in 0, 0.1, 1:
        needed, right = Counter(), 0
        for seed in range(200):
            random = np.random.default_rng([7, seed])
            period = math.exp(random.uniform(math.log(300), math.log(6000)))
            rows = round(17 * period) + 5500
            planted = roll_mark(random, period, 16, first_row=5000)
            events = inspect(bands(planted + scattered(random, round(per_band * rows / TILE), rows), rows))
            found = next((event for event in events if isinstance(event, Periodic)), None)
            needed[sum(mark.rows[0] < found.rows[1] for mark in planted) if found else math.inf] += 1
            right += bool(found and abs(found.period_rows / period - 1) <= 0.01)
        print(f"{per_band:16}  {dict(sorted(needed.items()))}  {right}")
    for count, coils in (300, 100), (2000, 100), (50_000, 2):
        raised, spent_s, largest = 0, 0.0, 0
        for seed in range(coils):
            merge = Merge(Config())
            merge.process(CoilStart(coil="C", recipe=Recipe()))
            spans = list(bands(scattered(np.random.default_rng([8, seed]), count, 200_000), 200_000))
            start_s = time.thread_time()
            for span in spans:
                so_far = merge.process(span).so_far
                largest = max(largest, len(merge.checkpoint()))
            spent_s += time.thread_time() - start_s
            raised += len(so_far.roll_marks)
        print(
            f"{coils} coils of {count:,} random defects in 1,000 bands: {raised} roll marks; "
            f"the whole merge stage takes {spent_s / coils * 1000:.0f} µs a band, with {largest / 1000:.1f} kB of state"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or ["crowded", "throughput"]:
            {"crowded": crowded, "throughput": throughput, "reports": reports, "marks": marks}[part](Path(scratch))
