"""CPU time of each source for one band of 4096 × 200 pixels: `python -m tests.benchmarks.sources`."""

import tempfile
import time
from pathlib import Path

import av
import cv2
import numpy as np

from stripscan.stages.acquire.stage import Acquire
from stripscan.stages.messages import Band, Gap
from tests.camera import Camera
from tests.stages.acquire.support import configure, noise, write_video

WIDTH, ROWS = 4096, 8000
CAMERA_HZ = 40_000  # 164 Mpx/s


def consume(config):
    """Copy each band out, as the runtime does. Return the process's CPU ms a band, and the rows in gaps."""
    source, slot = Acquire(config), np.ones((264, WIDTH), np.uint16)
    source.read()
    start_s, rows, lost = time.process_time(), 0, 0
    try:
        while True:
            message = source.read()
            if isinstance(message, Band):
                slot.ravel().view(message.pixels.dtype)[: message.pixels.size] = message.pixels.ravel()
                rows += message.rows
            elif isinstance(message, Gap):
                lost += message.rows
            if message is not None:
                source.checkpoint()
    except StopIteration:
        spent_s = time.process_time() - start_s
    source.close()
    return 1000 * spent_s / (rows / 200), lost


def decode_alone(path):
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        start_s = time.process_time()
        frames = sum(1 for _ in container.decode(video=0))
    return 1000 * (time.process_time() - start_s) / frames


def main(folder):
    cv2.setNumThreads(1)
    strip = 100 + noise(ROWS, WIDTH, 15)
    long = np.tile(strip, (10, 1))
    np.save(folder / "raw.npy", long)
    start_s, slot = time.process_time(), strip[:264].copy()
    for row in range(0, len(long) - 264, 200):
        slot[:] = long[row : row + 264]
    print(f"{'bare copy':24}{1000 * (time.process_time() - start_s) / (len(long) / 200):7.2f} ms")
    print(f"{'.npy':24}{consume(configure(folder / 'raw.npy'))[0]:7.2f} ms")

    for name, form in {"mjpeg.avi": ("mjpeg", "yuvj420p"), "h264.mp4": ("libx264", "yuv420p"), "ffv1.mkv": ()}.items():
        options = {"mjpeg.avi": {"qmax": "3"}, "h264.mp4": {"preset": "veryfast", "crf": "18"}}.get(name, {})
        path = write_video(folder / name, strip, 200, *form, **options)
        # The source decodes its first frame when it is built, before the clock starts.
        ours = min(consume(configure(path))[0] for _ in range(3)) * ROWS / (ROWS - 200)
        alone = min(decode_alone(path) for _ in range(3))
        print(f"{name:24}{ours:7.2f} ms, {alone / ours:.0%} of the speed of decoding alone")

    for pixel_format, record in [("Mono8", False), ("Mono8", True), ("Mono12p", False), ("Mono12Packed", False)]:
        name = pixel_format + "-recorded" * record
        image = strip[:1000].astype(np.uint16)
        camera = Camera(folder / name, image, pixel_format=pixel_format, line_rate_hz=CAMERA_HZ, height=200, loop=True)
        store = {"store": {"dir": str(folder / "store")}}
        spent_ms, lost = consume(
            configure(camera.source, camera=camera.settings, sections=store, record=record, duration_s=5)
        )
        print(f"{'camera ' + name:24}{spent_ms:7.2f} ms, {lost} rows lost")
    (recording,) = (folder / "store" / "recordings").iterdir()
    spent_ms, lost = consume(configure(recording))
    print(f"{'recording':24}{spent_ms:7.2f} ms, {lost} rows lost")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
