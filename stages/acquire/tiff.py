"""TIFF files, page by page."""

import math
import struct
from collections.abc import Iterator
from logging import getLogger
from pathlib import Path

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire.frames import Frame, Picture, damage, grey_or_rgb
from stripscan.stages.acquire.mapped import RawImage, upright
from stripscan.stages.acquire.settings import Direction
from stripscan.stages.acquire.whole import is_whole_jpeg, within_limits
from stripscan.stages.messages import Gap

# What tifffile and its codecs raise on a damaged file.
DAMAGE = (ValueError, RuntimeError, LookupError, TypeError, ArithmeticError, OSError, struct.error)

getLogger("tifffile").setLevel("CRITICAL")  # damage is reported as a gap


def read_tiff(path: Path, direction: Direction) -> Iterator[Picture | Frame | Gap]:
    """Yield each page but thumbnails, and a gap for each that is damaged or missing."""
    try:
        with TiffFile(path) as tiff:
            count = len(tiff.pages)
            for index in range(count):
                page = tiff.pages[index].aspage()
                if not page.is_reduced:
                    yield Picture(path.stem if count == 1 else f"{path.stem}#{index + 1}")
                    yield from _read_page(path, page, direction)
            if count and _is_whole(tiff):
                return
    except DAMAGE:
        pass
    yield damage(1, f"{path} is cut short or damaged")


def _is_whole(tiff: TiffFile) -> bool:
    """tifffile stops in silence at a link to a page that is not there; the last link of a whole file is zero."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    size = tiff.tiff.offsetsize
    promised = (tiff.imagej_metadata or {}).get("images", 0)
    return tiff.filehandle.read(size) == bytes(size) and len(tiff.pages) >= promised


def _read_page(path: Path, page: TiffPage, direction: Direction) -> Iterator[Frame | Gap]:
    plain = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
    if plain and page.is_final and page.axes in ("YX", "YXS") and page.dtype and _has_all_bytes(page):
        dtype = page.dtype.newbyteorder(page.parent.byteorder)
        yield from RawImage(path, page.dataoffsets[0], page.shape, dtype).frames(direction)
        return
    jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    if not (plain or jpeg or page.photometric in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE)):
        raise UserError(f"{path} is neither grey nor RGB; save it as one of them")
    values = max(page.size, math.prod(page.chunks))  # a tile may be larger than its page
    try:
        with within_limits(path, page.imagewidth, page.imagelength, values, direction):
            pixels = _decode(page)
    except DAMAGE:
        rows = page.imagewidth if direction in ("right", "left") else page.imagelength
        yield damage(rows, f"{path} has a damaged page", estimated=False)
        return
    white = 2**page.bitspersample - 1 if 8 < page.bitspersample < 16 else None
    yield Frame(upright(grey_or_rgb(pixels, str(path)), direction), white)


def _has_all_bytes(page: TiffPage) -> bool:
    """Otherwise a map would take whatever follows the page for pixels."""
    return sum(page.databytecounts) >= page.nbytes and all(page.dataoffsets)


def _jpegs(page: TiffPage) -> Iterator[bytes]:
    """Each strip or tile as a file of its own. Shared tables are one too, with a start and an end marker."""
    file = page.parent.filehandle
    for offset, count in zip(page.dataoffsets, page.databytecounts, strict=True):
        file.seek(offset)
        yield page.jpegtables[:-2] + file.read(count)[2:] if page.jpegtables else file.read(count)


def _decode(page: TiffPage) -> np.ndarray:
    ends = (offset + count for offset, count in zip(page.dataoffsets, page.databytecounts, strict=True))
    listed = len(page.dataoffsets) >= math.prod(page.chunked) and all(page.dataoffsets) and all(page.databytecounts)
    if not listed or max(ends) > page.parent.filehandle.size:
        raise ValueError("tifffile would fill the missing strips with zeros")
    if page.compression == COMPRESSION.NONE and 8 * sum(page.databytecounts) < page.size * page.bitspersample:
        raise ValueError("tifffile would read on past the page's end")
    if page.compression == COMPRESSION.JPEG and not all(map(is_whole_jpeg, _jpegs(page))):
        raise ValueError("libjpeg would paint the missing part grey")
    pixels = page.asarray(maxworkers=1)
    if page.axes == "SYX":
        return np.moveaxis(pixels, 0, 2)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        return np.asarray(2**page.bitspersample - 1 - pixels)
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        return np.asarray((page.colormap.T >> 8).astype(np.uint8)[pixels])
    return pixels
