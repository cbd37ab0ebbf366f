"""Drives a source as the runtime does, and writes strips in many forms."""

import av
import msgspec
import numpy as np

from stripscan.stages.acquire.stage import Acquire
from stripscan.stages.config import Config
from stripscan.stages.messages import Band, CoilEnd, CoilStart, Gap


def configure(path="", *, camera=None, sections=None, **source):
    return msgspec.convert(
        {"source": {"path": str(path), **source}, "camera": camera or {}, **(sections or {})}, Config
    )


def noise(rows=700, width=64, white=255, seed=0):
    return np.random.default_rng(seed).integers(0, white + 1, (rows, width)).astype("u1" if white < 256 else "u2")


def drain(source):
    messages = []
    try:
        while True:
            if (message := source.read()) is not None:
                messages.append(message)
    except StopIteration:
        source.close()
    return messages


def read_all(path, **settings):
    messages = drain(Acquire(configure(path, **settings)))
    assert_tiled(messages)
    return messages


def assert_tiled(messages):
    row = None
    for message in messages:
        if isinstance(message, CoilStart):
            assert row is None
            row = 0
        elif isinstance(message, CoilEnd):
            assert row is not None
            row = None
        else:
            assert message.row0 == row
            row += message.rows
    assert row is None


def bands(messages):
    return [message for message in messages if isinstance(message, Band)]


def gaps(messages):
    return [message for message in messages if isinstance(message, Gap) and message.rows]


def total_rows(messages):
    return sum(span.rows for span in bands(messages) + gaps(messages))


def own_rows(band):
    return band.pixels[band.above : band.above + band.rows]


def joined(messages):
    return np.concatenate([own_rows(band) for band in bands(messages)])


def assert_bands_show(messages, strip):
    """Every band, context included, holds the rows of the (looping) strip that its position says."""
    for band in bands(messages):
        rows = np.arange(band.row0 - band.above, band.row0 + band.rows + band.below)
        np.testing.assert_array_equal(band.pixels, strip[rows % len(strip)])


def essence(messages):
    """What must be the same however the rows came."""
    return [
        (m.row0, m.rows, m.above, m.below, m.white, m.pixels.shape, m.pixels.tobytes())
        if isinstance(m, Band)
        else (m.row0, m.rows, m.cause, m.estimated)
        if isinstance(m, Gap)
        else type(m)
        for m in messages
    ]


def write_video(path, strip, height, codec="ffv1", pix_fmt="gray", source_format="gray", **options):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=25, options=options)
        stream.width, stream.height, stream.pix_fmt = strip.shape[1], height, pix_fmt
        for start in range(0, len(strip), height):
            frame = av.VideoFrame.from_ndarray(
                np.ascontiguousarray(strip[start : start + height]), format=source_format
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
