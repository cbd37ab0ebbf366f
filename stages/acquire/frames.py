"""What every input yields, before it is cut into bands."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from stripscan.pipeline.errors import UserError
from stripscan.stages.messages import MAX_WIDTH, Gap


class Frame(Struct, tag=True):
    """Consecutive rows. Nobody writes to them afterwards, so bands may be views of them."""

    pixels: np.ndarray  # (rows, width) grey or (rows, width, 3) RGB; uint8 or uint16
    white: int | None = None  # if the format declares it


class Pause(Struct, tag=True):
    """The line has stopped, so the rows that wait for a full band are inspected now."""


class Picture(NamedTuple):
    """The frames that follow are one image, page or video frame."""

    name: str
    rows: int | None = None  # of the whole file, if its header tells


def damage(rows: int, detail: str, *, estimated: bool = True) -> Gap:
    """The gap that stands for an unreadable part of a file. It is placed when the bands are cut."""
    detail = f"{detail}; copy or record it again"
    return Gap(row0=0, rows=max(rows, 1), cause="damaged_input", detail=detail, estimated=estimated)


def check_width(width: int, name: str) -> None:
    if not 0 < width <= MAX_WIDTH:
        raise UserError(
            f"{name} is {width} pixels wide, and the limit is {MAX_WIDTH}; "
            "crop it or, if it travels sideways, run it with source.direction set to right or left"
        )


def grey_or_rgb(pixels: np.ndarray, name: str) -> np.ndarray:
    """View an image as grey or RGB, without its alpha."""
    if pixels.dtype.kind != "u" or pixels.itemsize > 2:
        raise UserError(f"{name} holds {pixels.dtype} pixels; save it with unsigned 8 or 16-bit ones")
    if pixels.ndim == 3 and 1 <= pixels.shape[2] <= 4:
        pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    elif pixels.ndim != 2:
        raise UserError(f"{name} has the shape {pixels.shape}; give rows × columns, with up to 4 channels last")
    return pixels if pixels.dtype.isnative else pixels.astype(np.uint16)
