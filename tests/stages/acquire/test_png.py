"""PNG files with as much metadata as Photoshop writes."""

import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire.images import read_image
from stripscan.tools.masks import PAINTED, read_mask
from tests.stages.acquire.support import noise

SIZE = 20 << 20  # past the limits of Pillow, libpng and OpenCV
AFTER_HEADER, BEFORE_END = 33, -12
METADATA = {
    "profile": (b"iCCP", b"Photoshop ICC profile\0\0", zlib.compress),
    "text": (b"zTXt", b"Raw profile type 8bim\0\0", zlib.compress),
    "xmp": (b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0", zlib.compress),
    "plain xmp": (b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0", bytes),
}


def add_metadata(path, name, at=AFTER_HEADER):
    kind, lead, pack = METADATA[name]
    body, data = kind + lead + pack(b" " * SIZE), path.read_bytes()
    chunk = struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
    path.write_bytes(data[:at] + chunk + data[at:])


@pytest.fixture
def path(tmp_path):
    Image.fromarray(noise()).save(tmp_path / "a.png")
    return tmp_path / "a.png"


@pytest.mark.parametrize("at", [AFTER_HEADER, BEFORE_END])
@pytest.mark.parametrize("name", METADATA)
def test_metadata_changes_nothing_and_is_not_held_in_memory(path, capfd, monkeypatch, name, at):
    add_metadata(path, name, at)
    monkeypatch.setattr(PngImagePlugin, "MAX_TEXT_CHUNK", 7)  # a caller's own setting
    tracemalloc.start()
    try:
        pixels, (_, peak_bytes) = read_image(path), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(pixels, noise(), strict=True)
    assert (capfd.readouterr().err, PngImagePlugin.MAX_TEXT_CHUNK) == ("", 7)
    assert peak_bytes < SIZE / 2


@pytest.mark.parametrize("cut", [False, True], ids=["changed", "cut"])
@pytest.mark.parametrize("at", [AFTER_HEADER, 1000, -1000, -1], ids=["length", "metadata", "pixels", "end"])
def test_damage_anywhere_is_refused_in_silence(path, capfd, at, cut):
    add_metadata(path, "xmp")
    data = bytearray(path.read_bytes())
    data[at] ^= 0x7F
    path.write_bytes(data[:at] if cut else data)
    with pytest.raises(UserError, match="damaged"):
        read_image(path)
    assert capfd.readouterr().err == ""


def test_a_mask_may_have_it_too(path):
    Image.fromarray(painted := (noise() > 99) * np.uint8(PAINTED)).save(path)
    add_metadata(path, "xmp")
    np.testing.assert_array_equal(read_mask(path, 1), painted)


def test_an_animation_is_known_behind_its_metadata(path):
    first, second = map(Image.fromarray, np.split(noise(), 2))
    first.save(path, save_all=True, append_images=[second])
    add_metadata(path, "xmp")
    with pytest.raises(UserError, match="is an animation"):
        read_image(path)
