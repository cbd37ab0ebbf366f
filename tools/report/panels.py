"""A defect's pictures, put together for people to look at. Like the maps, they lie with the rows running right."""

from collections.abc import Sequence
from typing import Literal

import cv2
import numpy as np

from stripscan.stages.messages import Picture

Panel = Literal["outline", "card", "mask", "saliency"]  # a card is the outline, but only the middle of a long defect
_OUTLINE_BGR = (60, 220, 255)
_UNKEPT_BGR = (112, 92, 76)  # steel is grey, so a colour shows where no picture was kept
_MAX_ZOOM = 6
_CARD_ASPECT = 3


def split(picture: Picture) -> np.ndarray | None:
    """Grey, saliency and mask as one array of three planes; None if the file was cut short."""
    image = cv2.imdecode(np.frombuffer(picture.png, np.uint8), cv2.IMREAD_GRAYSCALE) if picture.png else None
    return None if image is None else np.stack(np.hsplit(image, 3), axis=2)


def render(pictures: Sequence[Picture], panel: Panel, size_px: int, suffix: str = ".png") -> bytes | None:
    """One panel of all of a defect's pictures, at most ``size_px`` long; None if it has none."""
    parts = [(picture, planes) for picture in pictures if (planes := split(picture)) is not None]
    if not parts:
        return None
    mosaic, kept = _mosaic(parts, size_px, _CARD_ASPECT if panel == "card" else np.inf)
    grey, saliency, mask = cv2.split(mosaic)
    if panel == "mask":
        image = mask
    elif panel == "saliency":
        image = cv2.applyColorMap(saliency, cv2.COLORMAP_INFERNO)
    else:
        image = cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)
        image[~kept] = _UNKEPT_BGR
        # Drawn a little way out, so that it hides none of the defect.
        pen = max(1, round(max(mask.shape) / 300))
        reach = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (6 * pen + 3, 6 * pen + 3))
        grown = cv2.dilate((mask > 40).astype(np.uint8), reach)
        contours, _ = cv2.findContours(grown, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(image, contours, -1, _OUTLINE_BGR, pen, cv2.LINE_AA)
    return cv2.imencode(suffix, cv2.transpose(image))[1].tobytes()


def _mosaic(parts: list[tuple[Picture, np.ndarray]], size_px: int, aspect: float) -> tuple[np.ndarray, np.ndarray]:
    """The planes, and where any picture covers them. What is longer than ``aspect`` is cut to its middle."""
    starts = np.array([(picture.row0, picture.col0) for picture, _ in parts])
    ends = starts + np.array([np.multiply(planes.shape[:2], picture.step) for picture, planes in parts])
    whole = ends.max(0) - starts.min(0)
    extent = np.minimum(whole, aspect * whole.min())
    origin = starts.min(0) + (whole - extent) / 2
    zoom = min(_MAX_ZOOM, size_px / extent.max())
    shape = np.maximum(1, (extent * zoom).round().astype(int))
    mosaic, kept = np.zeros((*shape, 3), np.uint8), np.zeros(shape, bool)
    for (picture, planes), start, end in zip(parts, starts, ends, strict=True):
        first = ((start - origin) * zoom).round().astype(int)
        last = np.maximum(first + 1, ((end - origin) * zoom).round().astype(int))
        method = cv2.INTER_AREA if zoom * picture.step < 1 else cv2.INTER_LINEAR
        scaled = cv2.resize(planes, (last - first)[::-1].tolist(), interpolation=method)
        low, high = first.clip(0, shape), last.clip(0, shape)
        if (high > low).all():
            place = tuple(map(slice, low, high))
            mosaic[place], kept[place] = scaled[tuple(map(slice, low - first, high - first))], True
    return mosaic, kept
