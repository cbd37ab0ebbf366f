"""A defect's pictures, put together for people to look at. Like the maps, they lie with the rows running right."""

from collections.abc import Sequence
from typing import Literal, get_args

import cv2
import numpy as np

from stripscan.stages.messages import Picture

Panel = Literal["grey", "outline", "mask", "saliency"]
PANELS: tuple[Panel, ...] = get_args(Panel)
_OUTLINE_BGR = (60, 220, 255)
_MAX_ZOOM = 6


def split(picture: Picture) -> np.ndarray | None:
    """Grey, saliency and mask as one array of three planes; None if the file was cut short."""
    image = cv2.imdecode(np.frombuffer(picture.png, np.uint8), cv2.IMREAD_GRAYSCALE) if picture.png else None
    return None if image is None else np.stack(np.hsplit(image, 3), axis=2)


def render(pictures: Sequence[Picture], panel: Panel, size_px: int, suffix: str = ".png") -> bytes | None:
    """One panel of all of a defect's pictures, at most ``size_px`` long; None if it has none."""
    parts = [(picture, planes) for picture in pictures if (planes := split(picture)) is not None]
    if not parts:
        return None
    grey, saliency, mask = cv2.split(cv2.transpose(_mosaic(parts, size_px)))
    image = {"mask": mask, "grey": grey}.get(panel)
    if panel == "saliency":
        image = cv2.applyColorMap(saliency, cv2.COLORMAP_INFERNO)
    elif image is None:
        image = cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)
        # Drawn a little way out, so that it hides none of the defect.
        grown = cv2.dilate((mask > 40).astype(np.uint8), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 9)))
        contours, _ = cv2.findContours(grown, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(image, contours, -1, _OUTLINE_BGR, 1, cv2.LINE_AA)
    return cv2.imencode(suffix, image)[1].tobytes()


def _mosaic(parts: list[tuple[Picture, np.ndarray]], size_px: int) -> np.ndarray:
    starts = np.array([(picture.row0, picture.col0) for picture, _ in parts])
    ends = starts + [np.multiply(planes.shape[:2], picture.step) for picture, planes in parts]
    origin, extent = starts.min(0), ends.max(0) - starts.min(0)
    zoom = min(_MAX_ZOOM, size_px / extent.max())
    mosaic = np.zeros((*np.ceil(extent * zoom).astype(int) + 1, 3), np.uint8)
    mosaic[..., 0] = np.median(parts[0][1][..., 0])
    reach = np.ones(2, int)
    for (picture, planes), start, end in zip(parts, starts, ends, strict=True):
        first = ((start - origin) * zoom).round().astype(int)
        last = np.maximum(first + 1, ((end - origin) * zoom).round().astype(int))
        method = cv2.INTER_AREA if zoom * picture.step < 1 else cv2.INTER_LINEAR
        size = (last - first)[::-1].tolist()
        mosaic[first[0] : last[0], first[1] : last[1]] = cv2.resize(planes, size, interpolation=method)
        reach = np.maximum(reach, last)
    return np.ascontiguousarray(mosaic[: reach[0], : reach[1]])
