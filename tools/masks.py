"""Mask files, in the ways that labelling tools and paint programs save them."""

import io
from pathlib import Path
from warnings import catch_warnings

import cv2
import numpy as np
from PIL import Image

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire.png import SIGNATURE, bare_png

PAINTED = 255  # the label of a defect whose mask does not number its class
_LOW = 32  # values up to this look black, so they were meant as numbers
_SOFT_EDGE = np.ones((9, 9), np.uint8)  # how far anti-aliasing reaches from a painted area


def read_mask(path: Path, classes: int) -> np.ndarray:
    """Return uint8 labels: 0 for clean, a class number, or PAINTED. ``classes`` is how many classes.txt names."""
    try:
        # Pillow refuses a mask past the limit, and warns at half of it.
        with catch_warnings(action="ignore", category=Image.DecompressionBombWarning), _opened(path) as image:
            lossy = image.format == "JPEG"
            values, numbered = _values(image, classes)
    except Image.DecompressionBombError:
        raise UserError(f"the mask {path} is too large; cut it and its image into frames") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise UserError(f"cannot read the mask {path} ({error}); save it again as a PNG") from None
    top = int(values.max())
    if lossy and 0 < top <= _LOW:
        raise UserError(f"the mask {path} holds class numbers, which JPEG has blurred; export it as a PNG")
    if not lossy and (numbered or top <= max(_LOW, classes)):
        return values.astype(np.uint8)
    painted = values > top / 2
    beside = cv2.dilate(painted.view(np.uint8), _SOFT_EDGE) > 0
    if not lossy and values[~beside].any():  # the fainter values are areas of their own, not a soft edge
        return np.where(values > max(_LOW, classes), PAINTED, values).astype(np.uint8)
    return painted * np.uint8(PAINTED)


def _opened(path: Path) -> Image.Image:
    with path.open("rb") as file:
        return Image.open(io.BytesIO(bare_png(file)) if file.peek().startswith(SIGNATURE) else path)


def _values(image: Image.Image, classes: int) -> tuple[np.ndarray, bool]:
    """One number for each pixel, and whether these are certainly class numbers."""
    if image.mode == "P":
        indices = np.asarray(image)
        used = np.flatnonzero(np.bincount(indices.reshape(-1)))
        palette = np.zeros((256, 3), int)
        entries = np.reshape(image.getpalette() or [], (-1, 3))
        palette[: len(entries)] = entries
        colours = palette[used]
        # An optimiser turns a grey mask into a palette of greys, in any order; a labelling tool numbers the classes.
        black_is_not_first = bool((colours[used > 0].max(1, initial=0) == 0).any() and palette[0].any())
        greys = bool((colours == colours[:, :1]).all())
        named = used[-1] <= classes and colours.max() > _LOW
        if not black_is_not_first and (named or not greys):
            return indices, True
    if image.mode in ("1", "L", "F") or image.mode.startswith("I"):
        values = np.asarray(image.convert("L") if image.mode == "1" else image)
        if not (values >= 0).all():
            raise ValueError("it has negative or missing values")
        return (values * 255 if image.mode == "F" and (values % 1).any() else values), False
    pixels = np.asarray(image.convert("RGBA"))
    paint, alpha = pixels[..., :3].max(2), pixels[..., 3]
    values = (paint.astype(np.uint16) * alpha // 255).astype(np.uint8)
    return (values if values.any() or alpha.min() == alpha.max() else alpha), False  # else black on a clear layer
