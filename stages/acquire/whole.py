"""Images that are decoded whole. A few bytes can stand for gigabytes, so the header is judged first."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from PIL import BmpImagePlugin, Jpeg2KImagePlugin, JpegImagePlugin, PngImagePlugin, PpmImagePlugin, WebPImagePlugin
from PIL.ImageFile import ImageFile

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire import MAX_IMAGE_VALUES
from stripscan.stages.acquire.frames import check_width, grey_or_rgb
from stripscan.stages.acquire.png import SIGNATURE, bare_png
from stripscan.stages.acquire.settings import Direction

MAX_FILE_BYTES = 2**31 - 1  # OpenCV's limit
MAX_PNG_ROWS = 10**6  # libpng's
MAX_JPEG_PX = 250_000_000  # FFmpeg's
_CURE = "save it as .npy, as uncompressed TIFF or as a folder of frames"
# By name, since `Image.open` has a size limit of its own, which is global and refuses a long strip.
_FORMATS = (
    JpegImagePlugin.JpegImageFile,
    BmpImagePlugin.BmpImageFile,
    PpmImagePlugin.PpmImageFile,
    Jpeg2KImagePlugin.Jpeg2KImageFile,
)
_UNREADABLE = (SyntaxError, ValueError, OSError, LookupError, OverflowError, AssertionError, struct.error)  # Pillow's


@contextmanager
def within_limits(path: Path, columns: int, rows: int, values: int, direction: Direction) -> Iterator[None]:
    """Refuse an image that is too large to decode: at once by its header, or when the memory cannot be had."""
    check_width(rows if direction in ("right", "left") else columns, str(path))
    if values > MAX_IMAGE_VALUES:
        raise _too_large(path, f"{MAX_IMAGE_VALUES:,} pixels × channels")
    try:
        yield
    except MemoryError:
        raise UserError(f"there is not enough memory to decode {path} ({columns}×{rows}); {_CURE}") from None


def decode(path: Path, direction: Direction) -> np.ndarray | None:
    """Any image but a TIFF, as grey or RGB; None if it is damaged."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise _too_large(path, "a file of 2 GB")
    if (header := _header(path)) is None:
        return None
    columns, rows = header.size
    if getattr(header, "is_animated", False):
        raise UserError(f"{path} is an animation, of which only the first frame would be inspected; {_CURE}")
    if header.format == "PNG" and rows > MAX_PNG_ROWS:
        raise _too_large(path, f"{MAX_PNG_ROWS:,} rows of PNG")
    if header.format == "JPEG" and rows * columns > MAX_JPEG_PX:
        raise _too_large(path, f"{MAX_JPEG_PX:,} pixels of JPEG")
    channels = 3 if header.mode == "P" else len(header.getbands())
    with within_limits(path, columns, rows, columns * rows * channels, direction):
        data = _content(path, header.format)
        return None if data is None else _pixels(data, path)


def _too_large(path: Path, limit: str) -> UserError:
    return UserError(f"{path} is too large to decode (the limit is {limit}); {_CURE}")


def _header(path: Path) -> ImageFile | None:
    with path.open("rb") as file:
        start = file.read(12)
        is_webp = start[8:] == b"WEBP"  # its reader takes in the whole file before it looks
        for kind in [WebPImagePlugin.WebPImageFile] if is_webp else [_png] if start[:8] == SIGNATURE else _FORMATS:
            file.seek(0)
            with suppress(MemoryError, *_UNREADABLE):
                return kind(file)
    return None


def _png(file: BinaryIO) -> ImageFile:
    return PngImagePlugin.PngImageFile(io.BytesIO(bare_png(file, header_only=True)))


def _content(path: Path, kind: str | None) -> bytes | None:
    """What OpenCV is to decode; None for damage that it would hide, or tell of on standard error."""
    if kind == "PNG":
        with path.open("rb") as file, suppress(ValueError):
            return bare_png(file)
        return None
    data = path.read_bytes()
    return None if kind == "JPEG" and not is_whole_jpeg(data) else data


def is_whole_jpeg(data: bytes) -> bool:
    """libjpeg paints what is missing an even grey, which would pass as clean steel. FFmpeg can be told to object."""
    import av  # slow to import

    for lowres in "3", "0":  # an eighth of the size is quicker, but not every kind of JPEG has it
        decoder = av.CodecContext.create("mjpeg", "r")
        decoder.thread_count, decoder.options = 1, {"err_detect": "explode", "lowres": lowres}
        try:
            return bool(decoder.decode(av.Packet(data)))
        except av.FFmpegError as error:
            if isinstance(error, MemoryError):
                raise
    return False


def _pixels(data: bytes, path: Path) -> np.ndarray | None:
    level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error as error:
        if error.code == cv2.Error.StsNoMem:
            raise MemoryError from None
        return None
    finally:
        cv2.utils.logging.setLogLevel(level)
    if pixels is None:
        return None
    pixels = grey_or_rgb(pixels, str(path))
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
