"""The quick ways through a video give the pixels of the plain way."""

import io
import re
from fractions import Fraction

import av
import numpy as np
import pytest
from av.video.reformatter import ColorRange
from PIL import Image

from stripscan.stages.acquire.decoding import decode, opened
from stripscan.stages.acquire.video import PLANAR
from tests.stages.acquire.support import gaps, joined, noise, read_all, write_video


def plainly(path):
    with av.open(path) as container:
        frames = container.decode(video=0)
        return np.vstack(
            [frame.reformat(format="gray", dst_color_range=ColorRange.JPEG).to_ndarray() for frame in frames]
        )


def assert_read_plainly(path):
    messages = read_all(path)
    assert gaps(messages) == []
    np.testing.assert_array_equal(joined(messages), plainly(path), strict=True)


def write_jpegs(path, packets, size):
    with av.open(path, "w") as container:
        stream = container.add_stream("mjpeg", rate=25, width=size[0], height=size[1], pix_fmt="yuvj420p")
        for number, data in enumerate(packets):
            packet = av.Packet(data)
            packet.stream, packet.pts, packet.dts, packet.time_base = stream, number, number, Fraction(1, 25)
            packet.is_keyframe = True
            container.mux(packet)
    return path


def jpeg(frame, without=None, **options):
    Image.fromarray(frame).convert("RGB").save(file := io.BytesIO(), "JPEG", **options)
    data = file.getvalue()
    while without and (found := re.search(without + b"(..)", data, re.DOTALL)):
        data = data[: found.start()] + data[found.start() + 2 + int.from_bytes(found[1]) :]
    return data


@pytest.mark.parametrize("pix_fmt", sorted(PLANAR))
def test_grey_is_what_ffmpeg_would_make_it(tmp_path, pix_fmt):
    assert_read_plainly(write_video(tmp_path / "a.mkv", noise(700, 102), 70, "libx264", pix_fmt, crf="30"))


def test_a_full_range_that_only_a_tag_declares(tmp_path):
    assert_read_plainly(write_video(tmp_path / "a.mkv", noise(700, 102), 70, "ffv1", "yuv420p", color_range="pc"))


def test_frames_stored_bottom_up(tmp_path):
    frames = [jpeg(frame, comment="Intel(R) JPEG Library, version 1") for frame in np.split(noise(640, 96), 10)]
    path = write_jpegs(tmp_path / "a.avi", frames, (96, 64))
    with av.open(path) as container:
        assert next(container.decode(video=0)).planes[0].line_size < 0
    assert_read_plainly(path)


@pytest.mark.parametrize("table", [b"\xff\xdb", b"\xff\xc4"], ids=["quantisers", "codes"])
def test_jpeg_frames_that_borrow_the_tables_of_the_one_before(tmp_path, table):
    frames = []
    for number, frame in enumerate(np.split(noise(700, 96), 10)):
        options = {"quality": 90 - 5 * number, "optimize": True}
        frames += [jpeg(frame, **options), jpeg(frame, table, **options)]
    assert_read_plainly(write_jpegs(tmp_path / "a.avi", frames, (96, 70)))


@pytest.mark.parametrize("table", [None, b"\xff\xc4"], ids=["own codes", "standard codes"])
def test_jpeg_frames_that_stand_alone_keep_their_threads(tmp_path, table):
    frames = [jpeg(frame, table) for frame in np.split(noise(700, 96), 20)]
    path = write_jpegs(tmp_path / "a.avi", frames, (96, 35))
    with opened(path) as video:
        assert [(len(frames), failed) for _, frames, failed in decode(video, threaded=True)] == 20 * [(1, False)]
    assert_read_plainly(path)


def test_a_jpeg_frame_with_no_scan_is_a_gap_and_not_an_earlier_frame(tmp_path):
    frames = [jpeg(frame) for frame in np.split(noise(700, 96), 10)]
    frames[6] = frames[6].replace(b"\xff\xda", b"\xee\xda")
    (gap,) = gaps(read_all(write_jpegs(tmp_path / "a.avi", frames, (96, 70))))
    assert (gap.row0, gap.rows, gap.cause) == (420, 70, "damaged_input")
