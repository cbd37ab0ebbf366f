"""Pixel formats against bytes worked out by hand, and against the oracle."""

import numpy as np
import pytest

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire.camera.formats import FORMATS, Decoder
from tests.reference.pixel_formats import bayer_channels, pack_rows, parse
from tests.stages.acquire.support import noise


def decode(name, data, padding=0, width=None):
    return Decoder(name, width).decode(data.ravel(), len(data), padding)


@pytest.mark.parametrize(
    ("name", "data", "pixels"),
    [
        ("Mono12p", "bc3a12 ff0f00", [0xABC, 0x123, 0xFFF, 0]),
        ("Mono12Packed", "ab3c12 ff0f00", [0xABC, 0x123, 0xFFF, 0]),
        ("Mono10p", "01 08 30 c0 ff", [1, 2, 3, 0x3FF]),
        ("Mono10Packed", "802100 ff0300", [0x201, 2, 0x3FF, 0]),
        ("Mono14p", "01 80 00 30 00 fc ff", [1, 2, 3, 0x3FFF]),
        ("Mono12", "bc0a 2301 ff0f 0000", [0xABC, 0x123, 0xFFF, 0]),
    ],
)
def test_known_bytes(name, data, pixels):
    row = np.frombuffer(bytes.fromhex(data), np.uint8)[None]
    assert decode(name, row, width=4).pixels.tolist() == [pixels]
    np.testing.assert_array_equal(pack_rows(np.array([pixels]), name), row)


@pytest.mark.parametrize("name", [name for name in FORMATS if name.startswith("Bayer")])
def test_bayer_keeps_each_site_and_the_colour_and_ignores_frame_cuts(name):
    layout, bits, _ = parse(name)
    image = np.dstack([noise(11, 16, 2**bits - 1, seed) for seed in range(3)])
    data = pack_rows(image, name)
    pixels, sites = decode(name, data, width=16).pixels, bayer_channels(layout, 11, 16)[..., None]
    np.testing.assert_array_equal(np.take_along_axis(pixels, sites, 2), np.take_along_axis(image, sites, 2))
    np.testing.assert_array_equal(
        np.vstack([decode(name, part, width=16).pixels for part in np.split(data, [4])]), pixels
    )
    flat = np.full((5, 16, 3), (200, 90, 20), image.dtype)
    np.testing.assert_array_equal(decode(name, pack_rows(flat, name), width=16).pixels, flat)


def test_any_bytes_decode_within_bounds_or_are_refused():
    random = np.random.default_rng(0)
    decoded = 0
    for name in random.choice(list(FORMATS), 1500):
        width, rows, padding = 4 * int(random.integers(1, 20)), int(random.integers(-1, 6)), int(random.integers(-1, 9))
        decoder = Decoder(name, width)
        needed = rows * (decoder.row_bytes + padding) - padding
        size = max(needed + int(random.integers(-2, 3)), 0)
        data = random.integers(0, 256, size + 64, np.uint8)
        frame = decoder.decode(data[:size], rows, padding)
        assert (frame is None) == (rows < 1 or padding < 0 or size < needed)
        if frame is not None:
            decoded += 1
            assert frame.pixels.shape[:2] == (rows, width)
            assert not FORMATS[name].packing or frame.pixels.max() <= frame.white
            data[needed:] ^= 0xFF  # a kernel that read past the last row would now give something else
            np.testing.assert_array_equal(decoder.decode(data[:size], rows, padding).pixels, frame.pixels)
            assert not np.shares_memory(frame.pixels, data)
    assert decoded > 400


@pytest.mark.parametrize(("name", "width"), [("YUV422_8", 64), ("Mono10p", 66), ("BayerRG8", 63)])
def test_what_cannot_be_decoded_is_refused(name, width):
    with pytest.raises(UserError, match="not supported; set"):
        Decoder(name, width)
