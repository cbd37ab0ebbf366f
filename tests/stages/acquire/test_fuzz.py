"""Damaged files give right pixels, a gap or a refusal. `python -m tests.stages.acquire.test_fuzz N` tries N of each."""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from stripscan.pipeline.errors import UserError
from stripscan.pipeline.wire import pack
from tests.stages.acquire.support import bands, gaps, joined, noise, read_all

STRIP = noise(48, 32)


def pages(path, strip, **options):
    with tifffile.TiffWriter(path) as tiff:
        for page in np.split(strip, 3):
            tiff.write(page, rowsperstrip=8, **options)


FORMS = {
    "a.npy": np.save,
    "stack.npy": lambda path, a: np.save(path, a.reshape(3, 16, 32).astype(">u2")),
    "plain.tif": pages,
    "zip.tif": lambda path, a: pages(path, a, compression="zlib"),
    "lzw.tif": cv2.imwrite,
    "tiled.tif": lambda path, a: tifffile.imwrite(path, a, tile=(16, 16), compression="zlib", bigtiff=True),
    "palette.tif": lambda path, a: Image.fromarray(a).convert("P").save(path),
    **dict.fromkeys(["a.png", "a.bmp", "a.pgm", "a.jpg", "a.jp2", "a.webp"], cv2.imwrite),
}


def mutated(data, random):
    """Cut short, or with a few bytes changed, mostly at either end, where the headers are. Also whether it was cut."""
    data = bytearray(data)
    if random.random() < 0.15:
        return data[: random.integers(len(data))], True
    for _ in range(random.integers(1, 4)):
        at = random.choice([random.integers(200), -random.integers(200), random.integers(len(data))])
        data[at] = random.choice([0, 1, 127, 255, random.integers(256), random.choice(list(b"0123456789,-"))])
    return data, False


def fuzz(path, trials):
    FORMS[path.name](path, STRIP)
    whole, clean, random, outcomes = path.read_bytes(), joined(read_all(path)), np.random.default_rng(0), Counter()
    for _ in range(trials):
        data, cut = mutated(whole, random)
        path.write_bytes(data)
        try:
            messages = read_all(path)
        except UserError:
            outcomes["refused"] += 1
            continue
        pack(messages)  # every number fits the wire
        outcomes["gap" if gaps(messages) else "read"] += 1
        # Other damage can leave a valid file of another picture, unless a checksum covers all of it.
        if cut or path.suffix == ".png":
            pixels = joined(messages) if bands(messages) else clean[:0]
            np.testing.assert_array_equal(pixels, clean[: len(pixels)])
            assert len(pixels) == len(clean) or gaps(messages)
    return outcomes


@pytest.mark.parametrize("name", FORMS)
def test_no_damage_crashes_a_reader_or_shortens_the_strip_in_silence(tmp_path, name):
    assert fuzz(tmp_path / name, 150)["refused"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name in FORMS:
            print(name, dict(fuzz(Path(folder, name), int(sys.argv[1]))), flush=True)
