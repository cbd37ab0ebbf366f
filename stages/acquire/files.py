"""Opens any kind of file as one stream of coils, frames and gaps."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire.frames import Frame, Pause, Picture, damage, grey_or_rgb
from stripscan.stages.acquire.images import IMAGE_SUFFIXES, list_images, read_pages
from stripscan.stages.acquire.mapped import read_npy, upright
from stripscan.stages.acquire.recording import is_recording, read_recording
from stripscan.stages.acquire.settings import Direction
from stripscan.stages.config import Config
from stripscan.stages.messages import CoilEnd, CoilStart, Gap
from stripscan.stages.naming import unnamed_coil
from stripscan.stages.text import as_text

Item = CoilStart | CoilEnd | Frame | Gap | Pause | None  # None: busy, with nothing to show yet


def open_file(config: Config) -> Iterator[Item]:
    """Open ``source.path``. The first item is a CoilStart."""
    source = config.source
    path = Path(source.path)
    if not source.path:
        raise UserError("there is no source; give a file, a folder of frames or genicam:[SERIAL]")
    if not os.access(path, os.R_OK) or not (path.is_file() or path.is_dir()):
        raise UserError(f"{path} does not exist, or is not a readable file or folder; check the path")
    pictures: Iterator[Picture | Frame | Gap | None]
    if path.is_dir() and is_recording(path):
        return read_recording(path, source.coil, config.recipe)
    if path.is_dir():
        if not (paths := list_images(path)):
            raise UserError(f"{path} holds no images; give a folder of PNG, BMP, TIFF or JPEG frames")
        pictures = _read_folder(paths, source.direction, {} if source.separate_frames else _missing_frames(paths))
    elif path.suffix.lower() == ".npy":
        pictures = read_npy(path, source.direction)
    elif path.suffix.lower() in IMAGE_SUFFIXES:
        pictures = read_pages(path, source.direction)
    else:
        from stripscan.stages.acquire.video import read_video  # slow to import

        pictures = read_video(path, source.direction, colour=config.detector.wants_colour)
    return _as_coils(pictures, path.resolve().name if path.is_dir() else path.stem, config)


def open_arrays(frames: Iterable[np.ndarray], config: Config) -> Iterator[Item]:
    """The same for a caller's arrays."""

    def pictures() -> Iterator[Picture | Frame]:
        for number, frame in enumerate([frames] if isinstance(frames, np.ndarray) and frames.ndim == 2 else frames, 1):
            yield Picture(str(number))
            pixels = grey_or_rgb(np.asarray(frame), f"frame {number}")
            yield Frame(upright(pixels, config.source.direction).copy())  # the caller may reuse its buffer

    return _as_coils(pictures(), unnamed_coil(), config)


def _read_folder(paths: list[Path], direction: Direction, missing: dict[Path, int]) -> Iterator[Picture | Frame | Gap]:
    rows = 1  # a missing or unreadable frame was probably as tall as the one before
    for path in paths:
        if path in missing:
            yield damage(rows * missing[path], f"the frame before {path} is missing")
        for item in read_pages(path, direction):
            if isinstance(item, Frame):
                rows = len(item.pixels)
            yield replace(item, rows=rows) if isinstance(item, Gap) and item.estimated else item


def _missing_frames(paths: list[Path]) -> dict[Path, int]:
    """How many frames are missing before each, if the names count up by one with at most a tenth left out."""
    names = [re.fullmatch(r"(.*?)(\d+)(\D*)", path.stem.lower()) for path in paths]
    if not all(names) or len({name.group(1, 3) for name in names if name}) > 1:
        return {}
    numbers = [int(name[2]) for name in names if name]
    missing = {path: b - a - 1 for path, (a, b) in zip(paths[1:], pairwise(numbers), strict=True) if b > a + 1}
    return missing if sum(missing.values()) <= len(paths) / 10 else {}


def _as_coils(pictures: Iterator[Picture | Frame | Gap | None], name: str, config: Config) -> Iterator[Item]:
    source = config.source
    started = False
    for item in pictures:
        if source.separate_frames and isinstance(item, Picture):
            coil = f"{source.coil}/{item.name}" if source.coil else item.name
            yield CoilStart(coil=as_text(coil), recipe=config.recipe)
        elif not started:
            rows = item.rows if isinstance(item, Picture) else None
            yield CoilStart(coil=as_text(source.coil or name), recipe=config.recipe, rows_expected=rows)
        started = True
        if isinstance(item, Gap):
            yield replace(item, detail=as_text(item.detail))
        elif not isinstance(item, Picture):
            yield item
