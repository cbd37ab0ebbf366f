"""Each way in, on a small input and on one ten times larger: ``python -m tests.benchmarks.interfaces``."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import av
import cv2
import numpy as np

from stripscan.tools import api
from stripscan.tools.endless import looping_coil
from stripscan.tools.generate import Coil
from tests.benchmarks.measure import timed_run
from tests.benchmarks.yardstick import steel_tiles, yardstick_s
from tests.system.running import started, stripscan

SEED = 103
VIDEOS = [
    ("h264", "yuv420p", {"crf": "18", "preset": "veryfast"}),
    ("ffv1", "gray", {}),
    ("mjpeg", "yuvj420p", {"qmin": "1", "qmax": "1"}),
    ("mjpeg", "yuvj420p", {"qmin": "3", "qmax": "3"}),
]


def seconds(function, *arguments, **options):
    start_s = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start_s


def write_data_set(folder, count):
    coil = Coil(200, 200 * count, SEED, margins=(0, 0)).with_suspect_share(0.7)
    for kind, draw in ("images", coil.render), ("masks", coil.mask):
        (folder / kind).mkdir(parents=True)
        for index in range(count):
            cv2.imwrite(str(folder / kind / f"{index}.png"), draw(200 * index, 200 * index + 200))
    return folder


def interfaces(folder, scale):
    """Seconds, by name."""
    coil = Coil(2048, 4000 * scale, SEED).with_suspect_share(0.03)
    strip, data = coil.save(folder / "strip.npy"), write_data_set(folder / "data", 40 * scale)
    picture, tiles = np.load(strip), steel_tiles(40 * scale, SEED)
    return {
        "api.segment, 40 tiles": seconds(lambda: [api.segment(tile) for tile in tiles]),
        "api.segment, 2048 × 400": seconds(api.segment, picture[: 400 * scale]),
        "api.inspect, 2048 × 4000 array": seconds(lambda: list(api.inspect(picture))),
        "run, 2048 × 4000": seconds(stripscan, "run", strip, "--bind="),
        "segment, 40 tiles": seconds(stripscan, "segment", data / "images", "--out", folder / "out"),
        "calibrate, 2048 × 4000": seconds(stripscan, "calibrate", strip, "--out", folder / "line.toml"),
        "train sun, 40 tiles": seconds(stripscan, "train", data, "--detector=sun", "--out", folder / "sun.model"),
        "evaluate, 40 tiles": seconds(stripscan, "evaluate", data),
    }


def first_row_s(strip, **options):
    start_s = time.perf_counter()
    with started(
        "run", strip, "--bind=", "--events=-", stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, **options
    ) as run:
        assert "coil_start" in run.stdout.readline()
        elapsed_s = time.perf_counter() - start_s
        run.communicate()
    return elapsed_s


def video_rates(folder, width, codec, pixel_format, options):
    """Mpx/s of `run`, and of decoding alone to grey on one core and on all. Each is the median of three runs."""
    coil, path = looping_coil(width, 0.03, seed=SEED), folder / f"{codec}.mkv"
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate=25, width=coil.width, height=400, pix_fmt=pixel_format)
        stream.options = options
        for frame in [frame for frame in coil.frames(400) if len(frame) == 400] * 12:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="gray")))
        container.mux(stream.encode())

    def decode(threads):
        with av.open(path) as container:
            container.streams.video[0].thread_type = threads
            for frame in container.decode(video=0):
                frame.to_ndarray(format="gray")

    rates = []
    for _ in range(3):
        run = timed_run(path, Path(tempfile.mkdtemp(dir=folder)))
        times_s = run["seconds"], seconds(decode, "NONE"), seconds(decode, "AUTO")
        rates.append(run["rows_total"] * coil.width / 1e6 / np.array(times_s))
    return np.median(rates, axis=0)


def main():
    yardstick = yardstick_s()
    print(f"yardstick {yardstick * 1000:.1f} ms; wall times, start-up included")
    api.segment(steel_tiles(1)[0])
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as ten:
        folder = Path(one)
        small, large = interfaces(folder, 1), interfaces(Path(ten), 10)
        for name in small:
            print(f"{name:32} {small[name]:6.2f} s; ten times the size {large[name]:6.2f} s")
        cold = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
        for name, env in ("first run, compiling", cold), ("later runs", cold):
            start_s = first_row_s(folder / "strip.npy", env=env)
            print(f"start-up, {name}: {start_s:.1f} s, {start_s / yardstick:.0f} yardsticks")
        for video in VIDEOS:
            run, one, both = video_rates(folder, 4096, *video)
            print(*video, f"run {run:.0f} Mpx/s; decoding alone {one:.0f} on one core, {both:.0f} on all")


if __name__ == "__main__":
    main()
