"""Image files, with their depth and colour kept."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from natsort import natsorted, ns

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire import MAX_IMAGE_PX
from stripscan.stages.acquire.frames import Frame, Picture, damage, grey_or_rgb
from stripscan.stages.acquire.mapped import upright
from stripscan.stages.acquire.settings import Direction
from stripscan.stages.messages import Gap

IMAGE_SUFFIXES = {".bmp", ".jp2", ".jpeg", ".jpg", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"}
MAX_PNG_ROWS = 10**6  # libpng's limit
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
    parts = []
    for item in read_pages(Path(path), "down"):
        if isinstance(item, Gap):
            raise UserError(item.detail)
        if isinstance(item, Frame):
            parts.append(item.pixels)
    if len({(part.shape[1:], part.dtype) for part in parts}) != 1:
        raise UserError(f"{path} has no pages, or pages of different widths or depths; save them as separate files")
    return np.concatenate(parts)


def read_pages(path: Path, direction: Direction) -> Iterator[Picture | Frame | Gap]:
    """Yield the pages of an image file, and a gap for what cannot be decoded."""
    try:
        with path.open("rb") as file:
            is_tiff = file.read(4) in TIFF_MAGIC
        data = np.empty(0) if is_tiff else np.fromfile(path, np.uint8)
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
    pixels = _decode(data, path)
    if pixels is None:
        yield damage(1, f"{path} is empty, damaged or not an image")
    else:
        yield Frame(upright(pixels, direction))


def _decode(data: np.ndarray, path: Path) -> np.ndarray | None:
    too_large = UserError(
        f"{path} is too large to decode (the limit is {MAX_IMAGE_PX:,} pixels, and {MAX_PNG_ROWS:,} rows of PNG); "
        "save it as .npy, as uncompressed TIFF or as a folder of frames"
    )
    if data[12:16].tobytes() == b"IHDR" and int.from_bytes(data[20:24].tobytes()) > MAX_PNG_ROWS:
        raise too_large
    # Unlike imread, imdecode refuses half a JPEG.
    level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        pixels = cv2.imdecode(data, cv2.IMREAD_UNCHANGED) if data.size else None
    except cv2.error:
        raise too_large from None
    finally:
        cv2.utils.logging.setLogLevel(level)
    if pixels is None:
        return None
    pixels = grey_or_rgb(pixels, str(path))
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
