"""Files as people have them, whole and damaged."""

import io
import os
from importlib import metadata

import cv2
import numpy as np
import psutil
import pytest
import tifffile
from PIL import Image

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire import video
from stripscan.stages.acquire.decoding import opened
from stripscan.stages.acquire.images import list_images, read_image
from stripscan.stages.acquire.stage import Acquire
from tests.stages.acquire.support import (
    assert_bands_show,
    bands,
    configure,
    gaps,
    joined,
    noise,
    read_all,
    total_rows,
    write_video,
)


def rgb(grey):
    return np.dstack([grey] * 3)


def pages(path, strip, **options):
    with tifffile.TiffWriter(path) as tiff:
        for page in np.split(strip, 7):
            tiff.write(page, **options)


def smooth(rows=2400, width=128):
    return cv2.normalize(cv2.GaussianBlur(noise(rows, width), (0, 0), 2), None, 10, 245, cv2.NORM_MINMAX)


EITHER_DEPTH = {
    "a.npy": np.save,
    "fortran.npy": lambda path, a: np.save(path, np.asfortranarray(a)),
    "big-endian.npy": lambda path, a: np.save(path, a.astype(a.dtype.newbyteorder(">"))),
    "stack.npy": lambda path, a: np.save(path, a.reshape(7, 100, -1)),
    "rgb.npy": lambda path, a: np.save(path, rgb(a)),
    "a.png": cv2.imwrite,
    "a.pgm": cv2.imwrite,
    "rgb.PNG": lambda path, a: cv2.imwrite(path, rgb(a)),
    "rgba.png": lambda path, a: cv2.imwrite(path, np.dstack([a, a, a, a[::-1]])),
    "plain.tif": tifffile.imwrite,
    "lzw.tif": cv2.imwrite,
    "big-endian.tif": lambda path, a: tifffile.imwrite(path, a, byteorder=">"),
    "tiled.tif": lambda path, a: tifffile.imwrite(path, a, tile=(32, 32), compression="zlib", bigtiff=True),
    "planar.tif": lambda path, a: tifffile.imwrite(path, np.stack([a] * 3), photometric="rgb", planarconfig="separate"),
    "inverted.tif": lambda path, a: tifffile.imwrite(path, ~a, photometric="miniswhite"),
    "pages.TIFF": pages,
}
EIGHT_BIT = {
    "a.bmp": cv2.imwrite,
    "rgba.bmp": lambda path, a: cv2.imwrite(path, np.dstack([a] * 4)),
    "a.webp": lambda path, a: Image.fromarray(a).save(path, lossless=True),
    "a.jp2": lambda path, a: Image.fromarray(a).save(path),
    "alpha.png": lambda path, a: Image.fromarray(a).convert("LA").save(path),
    "palette.png": lambda path, a: Image.fromarray(a).convert("P").save(path),
    "palette.tif": lambda path, a: Image.fromarray(a).convert("P").save(path),
    "png-inside.jpg": lambda path, a: Image.fromarray(a).save(path, "PNG"),
    "ffv1.mkv": lambda path, a: write_video(path, a, 70),
    "ffv1.avi": lambda path, a: write_video(path, a, 70),
    "raw.avi": lambda path, a: write_video(path, a, 70, "rawvideo"),
    "rgb.mkv": lambda path, a: write_video(path, rgb(a), 70, "ffv1", "bgr0", "rgb24"),
}
TWELVE_BIT = {
    "in16.mkv": lambda path, a: write_video(path, a, 70, "ffv1", "gray16le", "gray16le"),
    "declared.mkv": lambda path, a: write_video(path, a, 70, "ffv1", "gray12le", "gray12le"),
}
FORMS = [(255, *form) for form in (EITHER_DEPTH | EIGHT_BIT).items()]
FORMS += [(4095, *form) for form in (EITHER_DEPTH | TWELVE_BIT).items()]


@pytest.mark.parametrize(("white", "name", "write"), FORMS, ids=[f"{white}-{name}" for white, name, _ in FORMS])
def test_lossless_forms_give_the_same_bands(tmp_path, white, name, write):
    strip = noise(white=white)
    write(tmp_path / name, strip)
    messages = read_all(tmp_path / name)
    assert_bands_show(messages, strip)
    assert (total_rows(messages), gaps(messages)) == (700, [])
    assert {(band.white, band.pixels.dtype) for band in bands(messages)} == {(white, strip.dtype)}


LOSSY = {
    "h264.mp4": ("libx264", "yuv420p", {"crf": "12", "g": "6"}),
    "h264.mkv": ("libx264", "yuv420p", {"crf": "12", "g": "6"}),
    "h264.ts": ("libx264", "yuv420p", {"crf": "12", "g": "6"}),
    "h264.avi": ("libx264", "yuv420p", {"crf": "12", "g": "6"}),
    "mjpeg.avi": ("mjpeg", "yuvj420p", {"qmax": "2"}),
    "mpeg4.avi": ("mpeg4", "yuv420p", {"qmax": "2"}),
}
CODECS = LOSSY | {"ffv1.mkv": ("ffv1", "gray", {"level": "3", "g": "1"}), "ffv1.avi": ("ffv1", "gray", {"level": "3"})}


def encode(folder, name):
    codec, pix_fmt, options = CODECS[name]
    return write_video(folder / name, smooth(), 80, codec, pix_fmt, **options)


@pytest.mark.parametrize("name", LOSSY)
def test_lossy_video_keeps_its_levels_and_has_no_gap(tmp_path, name):
    messages = read_all(encode(tmp_path, name))
    assert gaps(messages) == []
    assert np.abs(joined(messages) - smooth().astype(int)).mean() < 2.5


@pytest.mark.parametrize("name", ["h264.mkv", "mjpeg.avi", "ffv1.mkv", "ffv1.avi"])
@pytest.mark.parametrize("kept", [0.4, 0.9])
def test_truncated_video_ends_in_a_gap_of_the_missing_length(tmp_path, name, kept):
    path = encode(tmp_path, name)
    whole = joined(read_all(path))
    os.truncate(path, int(path.stat().st_size * kept))
    messages = read_all(path)
    assert messages[-2].cause == "damaged_input"
    assert total_rows(messages) == 2400
    assert_bands_show(messages, whole)


@pytest.mark.parametrize("name", ["h264.mp4", "h264.mkv", "mjpeg.avi", "ffv1.mkv", "ffv1.avi"])
def test_corrupt_video_has_a_gap_and_the_rest_in_place(tmp_path, name):
    path = encode(tmp_path, name)
    whole, data = joined(read_all(path)), bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 600] = noise(1, 600).tobytes()
    path.write_bytes(data)
    messages = read_all(path)
    assert {gap.cause for gap in gaps(messages)} == {"damaged_input"}
    assert total_rows(messages) == 2400
    assert bands(messages)[-1].row0 > 2000
    assert_bands_show(messages, whole)


@pytest.mark.parametrize("name", ["h264.mp4", "h264.mkv", "mjpeg.avi", "ffv1.mkv"])
def test_damage_is_placed_as_one_thread_would_place_it(tmp_path, name):
    def seen(items):
        return [item if isinstance(item, int) else item.to_ndarray().tobytes() for item in items if item is not None]

    path, random = encode(tmp_path, name), np.random.default_rng(0)
    whole = path.read_bytes()
    for _ in range(5):
        data, size = bytearray(whole), int(random.choice([1, 30, 900]))
        start = random.integers(len(data) // 10, len(data) * 9 // 10 - size)
        data[start : start + size] = random.bytes(size)
        path.write_bytes(data)
        with opened(path) as one, opened(path) as other:
            expected = seen(video._frames_and_losses(one, threaded=False))
            assert seen(video._quickly_while_sound(other)) == expected, (start, size)


def test_truncated_mp4_is_refused(tmp_path):
    path = encode(tmp_path, "h264.mp4")
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(UserError, match="cut-off MP4"):
        Acquire(configure(path))


@pytest.mark.parametrize("name", ["a.npy", "stack.npy", "plain.tif", "pages.TIFF"])
def test_truncated_raw_pixels_are_read_up_to_a_gap(tmp_path, name):
    EITHER_DEPTH[name](tmp_path / name, noise())
    os.truncate(tmp_path / name, 30_000)
    messages = read_all(tmp_path / name)
    assert len(joined(messages)) > 400
    assert_bands_show(messages, noise())
    assert messages[-2].cause == "damaged_input"


def test_tiff_cut_between_pages_is_not_taken_for_whole(tmp_path):
    pages(tmp_path / "a.tif", noise())
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        os.truncate(tmp_path / "a.tif", tiff.pages[4].offset)
    assert [(gap.row0, gap.cause) for gap in gaps(read_all(tmp_path / "a.tif"))] == [(400, "damaged_input")]


def test_folder_is_read_in_natural_order_without_strays(tmp_path):
    names = ["Bänd 1.PNG", "bänd 2.bmp", "Bänd 3.tif", "Bänd 9.png", "Bänd 10.Png", "Bänd 011.png", "Bänd 100.png"]
    for name, frame in zip(names, np.split(noise(), 7), strict=True):
        Image.fromarray(frame).save(tmp_path / name)
    for stray in ("Thumbs.db", "._Bänd 1.PNG", "notes.txt", "manifest.json"):
        (tmp_path / stray).write_text("stray")
    (tmp_path / "old.png").mkdir()
    assert [path.name for path in list_images(tmp_path)] == names
    np.testing.assert_array_equal(joined(read_all(tmp_path)), noise())


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".tif"])
def test_half_an_image_is_a_gap_in_a_folder_and_an_error_alone(tmp_path, suffix):
    for index, frame in enumerate(np.split(noise(), 7)):
        cv2.imwrite(tmp_path / f"{index}{suffix}", frame)
    half = tmp_path / f"3{suffix}"
    os.truncate(half, half.stat().st_size // 2)
    (gap,) = gaps(read_all(tmp_path))
    assert (gap.row0, gap.rows, gap.cause, gap.estimated) == (300, 100, "damaged_input", True)
    assert half.name in gap.detail
    for read in (read_image, read_all):
        with pytest.raises(UserError, match="damaged"):
            read(half)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_with_a_hole_is_not_painted_over(tmp_path, progressive):
    Image.fromarray(smooth()).save(path := tmp_path / "a.jpg", progressive=progressive)
    whole = path.read_bytes()
    path.write_bytes(whole + bytes(99))  # as a camera pads it
    assert np.abs(read_image(path) - smooth().astype(int)).mean() < 2.5
    half = len(whole) // 2
    for damaged in whole[:half] + whole[-2:], whole[:half] + whole[half + 4096 :]:
        path.write_bytes(damaged)
        with pytest.raises(UserError, match="damaged"):
            read_all(path)


@pytest.mark.parametrize("writer", ["tifffile", "tiled", "libtiff"])
def test_nor_is_one_inside_a_tiff(tmp_path, writer):
    path = tmp_path / "a.tif"
    if writer == "libtiff":  # which shares the tables among its strips
        Image.fromarray(smooth()).save(path, compression="jpeg", quality=95)
    else:
        tifffile.imwrite(path, smooth(), compression="jpeg", tile=(256, 256) if writer == "tiled" else None)
    assert np.abs(read_image(path) - smooth().astype(int)).mean() < 2.5
    with tifffile.TiffFile(path) as tiff:
        middle = tiff.pages[0].dataoffsets[0] + tiff.pages[0].databytecounts[0] // 2
    data = bytearray(path.read_bytes())
    data[middle : middle + 2] = b"\xff\xd9"
    path.write_bytes(data)
    with pytest.raises(UserError, match="damaged"):
        read_image(path)


@pytest.mark.parametrize("name", ["a.png", "a.webp"])
def test_an_animation_is_not_taken_for_its_first_frame(tmp_path, name):
    first, *others = map(Image.fromarray, np.split(noise(), 7))
    first.save(tmp_path / name, save_all=True, append_images=others)
    with pytest.raises(UserError, match="is an animation"):
        read_all(tmp_path / name)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize(("tag", "value"), [("ImageLength", 120), ("StripOffsets", (0, 0))])
def test_a_tiff_page_that_lacks_pixels_is_not_filled_in(tmp_path, compression, tag, value):
    pages(tmp_path / "a.tif", noise(), compression=compression, rowsperstrip=50)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        tiff.pages[2].tags[tag].overwrite(value)
    assert [(gap.row0, gap.cause) for gap in gaps(read_all(tmp_path / "a.tif"))] == [(200, "damaged_input")]


def test_read_image_keeps_depth_and_gives_rgb(tmp_path):
    image = np.dstack([noise(20, 30, 4095, seed) for seed in range(3)])
    cv2.imwrite(tmp_path / "a.png", image[..., ::-1])
    tifffile.imwrite(tmp_path / "a.tif", image, photometric="rgb")
    for name in ("a.png", "a.tif"):
        np.testing.assert_array_equal(read_image(tmp_path / name), image, strict=True)


def npy_bytes(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


BAD = {
    "missing.png": (None, "does not exist"),
    "empty.png": (b"", "empty"),
    "empty.npy": (b"", "not a NumPy"),
    "empty.mkv": (b"", "not a readable video"),
    "text.png": (b"steel\n" * 99, "not an image"),
    "notes.txt": (b"steel\n" * 999, "not a readable video"),
    "float.npy": (npy_bytes(np.zeros((9, 9))), "float64"),
    "objects.npy": (npy_bytes(np.full((9, 9), None)), "object"),
    "line.npy": (npy_bytes(np.zeros(9, "u1")), "shape"),
    "appended.npy": (npy_bytes(np.zeros((9, 9), "u1")) * 2, "more data than its header"),
    "endless.npy": (
        npy_bytes(np.zeros((9, 9), "u1")).replace(b"(9, 9), }" + b" " * 24, b"(999999999999, 999999999999, 9)} "),
        "shape",
    ),
    "rowless.npy": (npy_bytes(np.zeros((0, 9), "u1")), "shape"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_is_refused_at_once_in_one_line(tmp_path, name):
    content, cause = BAD[name]
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=cause) as error:
        Acquire(configure(tmp_path / name))
    assert "\n" not in str(error.value)


def test_only_the_headless_opencv_is_required():
    names = [line.split(">")[0] for line in metadata.requires("stripscan") if "opencv" in line or "pysod" in line]
    assert names == ["opencv-python-headless"]  # its wheels overwrite each other


def test_empty_folder_is_refused(tmp_path):
    with pytest.raises(UserError, match="no images"):
        Acquire(configure(tmp_path))


@pytest.mark.parametrize("name", ["long.npy", "long.tif"])
def test_memory_stays_flat_on_a_very_long_strip(tmp_path, name):
    path, shape = tmp_path / name, (270_000, 4096)  # sparse, so it takes no disk
    if name == "long.npy":
        np.lib.format.open_memmap(path, "w+", np.uint8, shape)
    else:
        tifffile.imwrite(path, shape=shape, dtype=np.uint8)
    source, process = Acquire(configure(path)), psutil.Process()
    before, rows, views = process.memory_info().rss, 0, 0
    while rows < shape[0]:
        for band in bands([source.read()]):
            assert not band.pixels[:, 0].any()  # touches every page
            rows += band.rows
            views += not band.pixels.flags.owndata
            assert process.memory_info().rss - before < 80e6
    assert views > 0.9 * shape[0] / 200
