"""Image files, with their depth and colour kept."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from natsort import natsorted, ns

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire.bands import least_white
from stripscan.stages.acquire.frames import Frame, Picture, damage
from stripscan.stages.acquire.mapped import upright
from stripscan.stages.acquire.settings import Direction
from stripscan.stages.acquire.whole import decode
from stripscan.stages.messages import Gap

IMAGE_SUFFIXES = {".bmp", ".jp2", ".jpeg", ".jpg", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"}
MAX_PICTURE_PX = 500_000_000  # of one that is worked on whole, not as a strip
TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def list_images(folder: Path | str) -> list[Path]:
    """The images in a folder in natural order (2 before 10), without hidden and stray files."""
    try:
        paths = [path for path in Path(folder).iterdir() if path.suffix.lower() in IMAGE_SUFFIXES]
    except OSError as error:
        raise UserError(f"cannot list {folder}: {error.strerror}; check the path") from None
    paths = sorted(path for path in paths if not path.name.startswith(".") and not path.is_dir())
    return natsorted(paths, key=lambda path: path.stem, alg=ns.IGNORECASE)


def read_image(path: Path | str) -> np.ndarray:
    """Read a grey (rows, columns) or RGB (rows, columns, 3) image of uint8 or uint16. TIFF pages are joined."""
    parts, size_px = [], 0
    for item in read_pages(Path(path), "down"):
        if isinstance(item, Gap):
            raise UserError(item.detail)
        if isinstance(item, Frame):
            parts.append(item.pixels)
            size_px += item.pixels.shape[0] * item.pixels.shape[1]
        if size_px > MAX_PICTURE_PX:
            raise UserError(f"{path} has over {MAX_PICTURE_PX:,} pixels; cut it up, or inspect it with `stripscan run`")
    if len({(part.shape[1:], part.dtype) for part in parts}) != 1:
        raise UserError(f"{path} has no pages, or pages of different widths or depths; save them as separate files")
    return np.concatenate(parts)


def white_of(pixels: np.ndarray) -> int:
    """The level of saturation that a run would infer for this picture."""
    return 255 if pixels.itemsize == 1 else least_white(pixels.max())


def read_pages(path: Path, direction: Direction) -> Iterator[Picture | Frame | Gap]:
    """Yield the pages of an image file, and a gap for what cannot be decoded."""
    try:
        with path.open("rb") as file:
            is_tiff = file.read(4) in TIFF_MAGIC
        pixels = None if is_tiff else decode(path, direction)
    except OSError as error:
        yield Picture(path.stem)
        detail = f"cannot read {path}: {error.strerror}; check the path and its permissions"
        yield Gap(row0=0, rows=1, cause="damaged_input", detail=detail, estimated=True)
        return
    if is_tiff:
        from stripscan.stages.acquire.tiff import read_tiff  # slow to import

        yield from read_tiff(path, direction)
        return
    yield Picture(path.stem)
    if pixels is None:
        yield damage(1, f"{path} is empty, damaged or not an image")
    else:
        yield Frame(upright(pixels, direction))
