"""One strip gives the same defects however it was saved."""

import dataclasses
import os

import cv2
import numpy as np
import pytest
import tifffile

from stripscan.pipeline.errors import UserError
from stripscan.tools.api import inspect, load_config
from stripscan.tools.generate import Coil, Planted, match
from tests.stages.acquire.support import write_video

COIL = Coil(width=800, rows=2400, seed=11).with_defects(6, ("pit", "scratch", "patch"))
STRIP = COIL.render(0, COIL.rows)
STRIP_12 = STRIP.astype(np.uint16) * 16 + STRIP // 16
RGB = np.dstack([STRIP] * 3)


def events_of(source, **settings):
    overrides = {"runtime.placement": "inline"} | {f"source.{key}": value for key, value in settings.items()}
    return inspect(source, load_config(overrides=overrides))


def defects_in(source, **settings):
    events = list(events_of(source, **settings))
    assert [event for event in events if event["type"] == "gap"] == []
    return sorted((event["rows"], event["cols"]) for event in events if event["type"] == "defect")


@pytest.fixture(scope="module")
def expected():
    defects = defects_in(STRIP)
    assert (len(match(COIL.defects, defects).once), len(defects)) == (6, 6)
    return defects


def untidy_folder(path):
    path.mkdir()
    (path / "Thumbs.db").write_bytes(b"\xd0\xcf")
    for number, frame in enumerate(np.array_split(STRIP, 13), 1):
        cv2.imwrite(path / f"Kaltband Süd {number}.{'PNG' if number % 2 else 'bmp'}", frame)


LOSSLESS = {
    "a.png": lambda path: cv2.imwrite(path, STRIP),
    "a.bmp": lambda path: cv2.imwrite(path, STRIP),
    "12-bit.png": lambda path: cv2.imwrite(path, STRIP_12),
    "12-bit.tif": lambda path: cv2.imwrite(path, STRIP_12),
    "pages.tif": lambda path: tifffile.imwrite(path, STRIP.reshape(8, 300, -1)),
    "rgb.png": lambda path: cv2.imwrite(path, RGB),
    "alpha.png": lambda path: cv2.imwrite(path, np.dstack([RGB, np.full_like(STRIP, 255)])),
    "ffv1.mkv": lambda path: write_video(path, STRIP, 96),
    "12-bit.mkv": lambda path: write_video(path, STRIP_12, 480, "ffv1", "gray16le", "gray16le"),
    "frames über": untidy_folder,
}
LOSSY = {
    "h264.mp4": lambda path: write_video(path, STRIP, 240, "libx264", "yuv420p", preset="veryfast"),
    "mjpeg.avi": lambda path: write_video(path, STRIP, 240, "mjpeg", "yuvj420p", qmin="5", qmax="5"),
    "a.jpg": lambda path: cv2.imwrite(path, STRIP, [cv2.IMWRITE_JPEG_QUALITY, 75]),
}


@pytest.mark.parametrize("name", LOSSLESS)
def test_lossless_forms_give_the_same_defects(tmp_path, expected, name):
    LOSSLESS[name](tmp_path / name)
    assert defects_in(tmp_path / name) == expected


@pytest.mark.parametrize("name", LOSSY)
def test_lossy_forms_give_nearly_the_same_and_no_more(tmp_path, expected, name):
    LOSSY[name](tmp_path / name)
    result = match(COIL.defects, defects_in(tmp_path / name))
    assert (len(result.once), result.false) == (len(expected), [])


def test_sideways_strip(tmp_path, expected):
    cv2.imwrite(tmp_path / "a.png", STRIP.T)
    assert defects_in(tmp_path / "a.png", direction="right") == expected


def test_separate_pictures_are_inspected_as_if_alone(tmp_path):
    pictures = [STRIP[:600], STRIP[1200:1800, ::-1] // 3 * 2]
    path = write_video(tmp_path / "a.mkv", np.vstack(pictures), 600)
    assert defects_in(path, separate_frames=True) == sorted(box for each in pictures for box in defects_in(each))


def test_a_dim_12_bit_strip_whose_depth_shows_late(tmp_path):
    glint = Planted("pit", (1500, 1512), (400, 412), contrast=1.5)
    strip = dataclasses.replace(COIL, bits=12, level=0.15, background=0.02, defects=(*COIL.defects, glint)).render(
        0, 2400
    )
    assert strip[:1400].max() < 1024 < strip.max()
    np.save(tmp_path / "a.npy", strip)
    assert defects_in(tmp_path / "a.npy") == defects_in(tmp_path / "a.npy", bits=12)


def test_a_truncated_video_is_never_a_clean_coil(tmp_path):
    path, events = write_video(tmp_path / "a.mkv", STRIP, 200), []
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(UserError, match="cut short"):
        events.extend(events_of(path))
    (gap,) = (event for event in events if event["type"] == "gap")
    assert (gap["cause"], gap["rows"][1]) == ("damaged_input", 2400)
