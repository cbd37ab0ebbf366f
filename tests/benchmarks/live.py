"""The test camera in real time: ``python -m tests.benchmarks.live [--seconds N] [--overload]``.

It runs at 80 tiles per yardstick with 3% of tiles suspect, and reports gaps, degraded rows, the time from frame to
alarm, and memory and open files. With --overload every tile of the strip is suspect, and the rate is twice what the
detector was first measured to take.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from stripscan.stages.messages import MARGIN, TILE
from stripscan.tools.api import Client
from stripscan.tools.endless import looping_coil
from stripscan.tools.generate import Planted, match
from tests.benchmarks.measure import sampling, save_looped, timed_run
from tests.benchmarks.yardstick import yardstick_s
from tests.camera import Camera
from tests.system.running import PATIENCE_S, free_endpoint, started

WIDTH = 4096


def watch(coil, rate_hz, seconds, folder):
    camera = Camera(folder / "SN1", np.vstack(list(coil.frames())), line_rate_hz=rate_hz, height=TILE, loop=True)
    endpoint, delays_s, boxes = free_endpoint(), [], []
    options = "--bind", endpoint, "--wait-for-subscriber", "--out", folder / "store", "--duration", seconds
    with (
        started("run", *camera.arguments, *options, stdout=subprocess.DEVNULL) as run,
        sampling(run, seconds / 40) as samples,
        Client(endpoint) as client,
    ):
        for event in client.events(timeout_s=PATIENCE_S):
            if event["type"] == "alarm":
                last_needed = -(-event["rows"][1] // TILE) * TILE + MARGIN - 1
                delays_s.append((time.monotonic_ns() - camera.row_sent_ns(last_needed)) / 1e9)
            elif event["type"] == "defect":
                boxes.append((*event["rows"], *event["cols"]))
            elif event["type"] == "gap":
                print("gap", event["cause"], event["rows"])
            elif event["type"] == "coil_end":
                break
        assert run.wait() == 0
    return event, delays_s, np.array(boxes), samples


def count_found(coil, boxes, rows):
    """Found once, planted and false, over the whole loops."""
    once = false = 0
    for start in range(0, rows - coil.rows + 1, coil.rows):
        inside = boxes[(boxes[:, 0] >= start) & (boxes[:, 0] < start + coil.rows)] - (start, start, 0, 0)
        result = match(coil.defects, inside.reshape(-1, 2, 2))
        once, false = once + len(result.once), false + len(result.false)
    return once, rows // coil.rows * len(coil.defects), false


def crowded_coil(seed):
    """Pits in 3% of tiles, and a scratch down every column of tiles, so that all are suspect but few events arise."""
    coil = looping_coil(WIDTH, 0.03, seed=seed)
    lines = [Planted("scratch", (100, coil.rows - 100), (col + 12, col + 15)) for col in range(400, WIDTH - 400, TILE)]
    return replace(coil, defects=(*coil.defects, *lines))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--overload", action="store_true")
    parser.add_argument("--tiles", type=float, default=80, help="the rate, in tiles per yardstick")
    parser.add_argument("--seed", type=int, default=102)
    args = parser.parse_args()
    yardstick = yardstick_s()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if args.overload:
            coil = crowded_coil(args.seed)
            replay = timed_run(save_looped(folder / "strip.npy", coil, 2), folder)
            rate_hz = 2 * replay["rows_total"] / replay["seconds"]
        else:
            coil, rate_hz = looping_coil(WIDTH, 0.03, seed=args.seed), args.tiles / yardstick * TILE**2 / WIDTH
        end, delays_s, boxes, samples = watch(coil, rate_hz, args.seconds, folder)
    print(f"yardstick {yardstick * 1000:.1f} ms; {rate_hz * WIDTH / 1e6:.0f} Mpx/s for {args.seconds:g} s")
    print("{rows_total} rows, {rows_uninspected} uninspected, {rows_degraded} degraded".format(**end))
    print("{} of {} planted defects found once, {} false".format(*count_found(coil, boxes, end["rows_total"])))
    p50, p99, worst = np.percentile(delays_s, [50, 99, 100]) * 1000
    print(
        f"frame to alarm, ms: p50 {p50:.1f}, p99 {p99:.1f} ({p99 / 1e3 / yardstick:.2f} yardsticks), most {worst:.0f}"
    )
    for label, part in ("second tenth", samples[4:8]), ("last tenth", samples[-5:-1]):
        pss_mb, files = (statistics.median(column) for column in zip(*part, strict=True))
        print(f"{label}: {pss_mb:.0f} MB PSS, {files:.0f} open files")


if __name__ == "__main__":
    main()
