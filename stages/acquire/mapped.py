"""Uncompressed pixels, read through memory maps: ``.npy`` files and plain TIFF pages."""

import io
import math
import mmap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire.frames import Frame, Picture, damage, grey_or_rgb
from stripscan.stages.acquire.settings import Direction
from stripscan.stages.messages import Gap

WINDOW_BYTES = 16 * 2**20
MAX_HEADER_BYTES = 2**16  # NumPy would read as much as the header says it has


def upright(pixels: np.ndarray, direction: Direction) -> np.ndarray:
    """View a picture so that later steel lies in later rows."""
    if direction in ("right", "left"):
        pixels = pixels.swapaxes(0, 1)
    return pixels[::-1] if direction in ("up", "left") else pixels


@dataclass
class RawImage:
    """An image stored as a plain array somewhere in a file."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran: bool = False

    def frames(self, direction: Direction) -> Iterator[Frame | Gap]:
        """Yield it in windows. Each has a map of its own, whose pages leave memory with the window's last band."""
        grey_or_rgb(np.empty((0, *self.shape[1:]), self.dtype), str(self.path))
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        if not row_bytes or not self.shape[0]:
            return
        rows = min(self.shape[0], max(self.path.stat().st_size - self.offset, 0) // row_bytes)
        length = self.shape[direction in ("right", "left")]
        if rows < self.shape[0] and (self.fortran or direction != "down"):
            rows = 0  # what is left is not the start of the strip
        present = length if rows == self.shape[0] else rows
        step = max(WINDOW_BYTES * length // (row_bytes * self.shape[0]), 1)
        for start in range(0, present, step):
            if direction == "down" and not self.fortran:  # the window alone, as address space may be capped
                window = self._map(min(step, rows - start), self.offset + start * row_bytes)
            else:
                window = upright(self._map(rows, self.offset), direction)[start : start + step]
            yield Frame(grey_or_rgb(window, str(self.path)))
        if present < length:
            yield damage(length - present, f"{self.path} is cut short", estimated=False)

    def _map(self, rows: int, offset: int) -> np.ndarray:
        shape, before = (rows, *self.shape[1:]), offset % mmap.ALLOCATIONGRANULARITY
        size = before + math.prod(shape) * self.dtype.itemsize
        with self.path.open("rb") as file:
            memory = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ, offset=offset - before)
        pixels = np.frombuffer(memory, self.dtype, math.prod(shape), before)
        return pixels.reshape(shape, order="F" if self.fortran else "C")


def read_npy(path: Path, direction: Direction) -> Iterator[Picture | Frame | Gap]:
    """Yield a strip, or a stack of frames."""
    try:
        with path.open("rb") as whole, io.BytesIO(whole.read(MAX_HEADER_BYTES)) as file:
            read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            shape, fortran, dtype = read_header(file)
            offset = file.tell()
    except (ValueError, SyntaxError, TokenError, TypeError):
        raise UserError(f"{path} is not a NumPy array file; write it with numpy.save") from None
    stacked = len(shape) == 4 or (len(shape) == 3 and shape[2] > 4)
    if dtype.shape or len(shape) < 2 or min(shape) < 1 or math.prod(shape) >= 2**50:
        raise UserError(f"{path} has the shape {shape}; save an array of rows × columns")
    if offset + math.prod(shape) * dtype.itemsize < path.stat().st_size and not dtype.hasobject:
        raise UserError(f"{path} has more data than its header's shape {shape}; save the whole strip as one array")
    if not stacked:
        yield Picture(path.stem, shape[direction in ("right", "left")])
        yield from RawImage(path, offset, shape, dtype, fortran).frames(direction)
        return
    if fortran:
        raise UserError(f"{path} is a stack of frames in Fortran order; save numpy.ascontiguousarray of it")
    frame_bytes = math.prod(shape[1:]) * dtype.itemsize
    length = shape[1 + (direction in ("right", "left"))]
    for index in range(shape[0]):
        yield Picture(f"{path.stem}#{index + 1}", shape[0] * length)
        if offset + index * frame_bytes >= path.stat().st_size:
            yield damage((shape[0] - index) * length, f"{path} is cut short", estimated=False)
            return
        yield from RawImage(path, offset + index * frame_bytes, shape[1:], dtype).frames(direction)
