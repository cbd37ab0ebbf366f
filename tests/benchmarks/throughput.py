"""`stripscan run` on raw strip, with a store and a subscriber: ``python -m tests.benchmarks.throughput [SEED]``."""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from stripscan.stages.graph import GRAPH
from stripscan.stages.messages import TILE
from stripscan.tools.endless import looping_coil
from tests.benchmarks.measure import save_looped, timed_run
from tests.benchmarks.yardstick import yardstick_s

# width, bits, share of tiles with a defect, loops of 64 Mpx, options
CASES = [
    (4096, 8, 0.03, 20, ()),
    (4096, 8, 0.0, 20, ()),
    (4096, 8, 0.3, 5, ()),
    (4096, 8, 1.0, 2, ()),
    (4096, 8, 0.03, 2, ("--no-screen",)),
    (4096, 12, 0.03, 12, ()),
    (2048, 8, 0.03, 16, ()),
    (16384, 8, 0.03, 20, ()),
    (16384, 12, 0.03, 12, ()),
    (4096, 8, 0.03, 8, ("--config=one-process",)),
    (4096, 8, 0.03, 8, ("--config=process-per-stage",)),
]


def copy_mb_s():
    source, target = np.ones((2, 256 << 20), np.uint8)
    start_s = time.perf_counter()
    target[:] = source
    return source.nbytes / 1e6 / (time.perf_counter() - start_s)


def main(seed=101):
    yardstick = yardstick_s()
    print(f"yardstick {yardstick * 1000:.1f} ms; memory copy {copy_mb_s():,.0f} MB/s; median of 3 runs")
    print("width  bits  suspect  Mpx/s  tiles/yardstick  options")
    with tempfile.TemporaryDirectory() as name:
        strip = Path(name) / "strip.npy"
        for width, bits, share, loops, options in CASES:
            # No store is deleted before the end: ext4 is slow to create files just after many were deleted.
            folder = Path(tempfile.mkdtemp(dir=name))
            save_looped(strip, looping_coil(width, share, bits=bits, seed=seed), loops)
            os.sync()  # or the kernel would write out the last case's pictures during this one
            runs = [timed_run(strip, folder, *options) for _ in range(3)]
            rate = statistics.median(run["rows_inspected"] * width / run["seconds"] for run in runs)
            # With the screen off, only the tiles that the detector saw count; those beside the strip do not.
            tiles_s = rate / TILE**2
            if "--no-screen" in options:
                tiles_s = statistics.median(run["tiles_analysed"] / run["seconds"] for run in runs)
            print(f"{width:5} {bits:5} {share:8.0%} {rate / 1e6:6.0f} {tiles_s * yardstick:16.1f}  {' '.join(options)}")

        folder, coil = Path(name), looping_coil(4096, 0.03, seed=seed)
        short, long = (timed_run(save_looped(strip, coil, n), folder, sample_s=0.2) for n in (6, 60))
        print(f"memory, all processes (PSS): {short['pss_mb']:.0f} MB; at ten times the length {long['pss_mb']:.0f} MB")
        # In one process the stages do not contend for the cores, so their times are their own.
        alone = timed_run(save_looped(strip, coil, 6), folder, "--config=one-process")["stages"]
        total_s = sum(stage["busy_s"] for stage in alone.values())
        print("stage     ms a band  share")
        for node in GRAPH.nodes:
            busy_s, bands = alone[node.name]["busy_s"], alone["track"]["messages"]
            print(f"{node.name:9} {busy_s / bands * 1000:9.3f} {busy_s / total_s:6.0%}  {'serial' * node.stateful}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
