"""The verdict on a run of neighbouring tiles: which pixels are defects, and how they group into pieces."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from stripscan.stages.detect.interface import Detector, Maps
from stripscan.stages.messages import TILE
from stripscan.stages.segment.kernels import draw_outline, keep_labels, label_sums
from stripscan.stages.segment.threshold import otsu_mask
from stripscan.stages.tile.messages import SPOT, Cutouts

CERTAIN = 1.5  # evidence this strong stands even if the detector looks elsewhere, as beside a stronger defect
_CONTEXT = 32  # pixels around the screen's evidence in which the detector may extend a defect
_LEAST_MASS = 1.5  # area × contrast; less than this is a speck of noise at a defect's fringe
_SALIENT = 1.5  # times the saliency of the surroundings


class Region(NamedTuple):
    """A rectangle of a band, with the verdict on each of its pixels."""

    row0: int
    col0: int
    grey: np.ndarray
    contrast: np.ndarray
    saliency: np.ndarray
    mask: np.ndarray  # uint8: 0 or 1
    score: np.ndarray  # float32 for each SPOT: strength against the threshold
    confirmed: np.ndarray  # uint8: the part of the mask that may alarm
    classes: np.ndarray | None


def judge(cutouts: Cutouts, maps: Maps | None, detector: Detector, degraded: bool) -> Iterator[Region]:
    """The verdict on each run of neighbouring tiles that may hold a defect."""
    threshold = None if degraded else detector.threshold
    saliency, salient = np.zeros((2, *cutouts.grey.shape), np.uint8)
    classes = None if maps is None or maps.classes is None else np.zeros_like(saliency)
    for index, position in enumerate(cutouts.analysed):
        assert maps is not None
        cols = slice(position * TILE, (position + 1) * TILE)
        tile = saliency[:, cols] = maps.saliency[index]
        salient[:, cols] = otsu_mask(tile) if threshold is None else tile >= threshold
        if classes is not None and maps.classes is not None:
            classes[:, cols] = maps.classes[index]
    salient &= cutouts.inspected

    breaks = (np.flatnonzero(np.diff(cutouts.columns) > 1) + 1).tolist()
    for start, stop in zip([0, *breaks], [*breaks, len(cutouts.columns)], strict=True):
        if threshold is None:
            box = _around(cutouts.strength[:, start * TILE // SPOT : stop * TILE // SPOT] > 0, SPOT)
        else:
            box = _around(salient[:, start * TILE : stop * TILE], 1)
        if box is None:
            continue
        if cutouts.crop:
            box = 0, TILE, 0, (stop - start) * TILE
        row0, row1, col0, col1 = box
        part = np.s_[row0:row1, start * TILE + col0 : start * TILE + col1]
        spots = tuple(slice(side.start // SPOT, side.stop // SPOT) for side in part)
        contrast, shown, mask = (np.ascontiguousarray(p[part]) for p in (cutouts.contrast, saliency, salient))
        if threshold is None:
            score, cut = (np.ascontiguousarray(p[spots]) for p in (cutouts.strength, cutouts.cut))
            mask, confirmed = _weigh(contrast, cutouts.inspected[part], score, cut, shown, mask, degraded, cutouts.crop)
        else:
            peaks = cv2.dilate(shown, np.ones((SPOT, SPOT), np.uint8), anchor=(0, 0))[::SPOT, ::SPOT]
            score, confirmed = peaks / np.float32(max(threshold, 1)), mask
        col0 += cutouts.columns[start] * TILE
        kinds = None if classes is None else classes[part]
        yield Region(row0, col0, cutouts.grey[part], contrast, shown, mask, score, confirmed, kinds)


def _around(flags: np.ndarray, scale: int) -> tuple[int, int, int, int] | None:
    """The rows and columns, in whole spots, of what is flagged and its context."""
    x, y, width, height = (scale * side for side in cv2.boundingRect(flags.view(np.uint8)))
    if not width:
        return None
    row0, col0 = (max(start - _CONTEXT, 0) // SPOT * SPOT for start in (y, x))
    row1, col1 = (-(-(stop + _CONTEXT) // SPOT) * SPOT for stop in (y + height, x + width))
    return row0, min(row1, scale * flags.shape[0]), col0, min(col1, scale * flags.shape[1])


def _weigh(
    contrast: np.ndarray,
    inspected: np.ndarray,
    strength: np.ndarray,
    cut: np.ndarray,
    saliency: np.ndarray,
    salient: np.ndarray,
    degraded: bool,
    crop: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Combine the screen with a detector whose map is only relative. Return the mask and its confirmed part.

    The screen's outline says where contrast is beyond the noise. The detector extends it to the whole of each salient
    shape that it touches, and confirms it: near the threshold, an outline alarms only if it is salient.
    """
    smooth = cv2.GaussianBlur(contrast, (3, 3), 0)
    outline = draw_outline(smooth, cut) & inspected
    count, labels = cv2.connectedComponents(outline)
    area, mass, shown, peak = label_sums(labels, count, smooth, saliency, strength).T
    real = np.abs(mass) >= _LEAST_MASS
    real[0] = False
    standing_out = shown * area[0] > _SALIENT * shown[0] * area
    confirmed = real & (peak >= 1) & (degraded | standing_out | (peak >= CERTAIN))
    mask = keep_labels(labels, real)
    if confirmed.any() and not degraded:
        if crop and salient.any():
            overlap = label_sums(labels, count, smooth, salient, strength)[:, 2]
            shape = salient | keep_labels(labels, confirmed & (overlap == 0) & (peak >= 2 * CERTAIN))
            return shape, shape
        least = 0.35 * np.abs(mass[confirmed] / area[confirmed]).min()
        core = keep_labels(labels, confirmed)
        count, shapes = cv2.connectedComponents(salient & (np.abs(smooth) > least))
        area, _, covered, _ = label_sums(shapes, count, smooth, core, strength).T
        touched = covered > 0.1 * area
        touched[0] = False
        return mask | keep_labels(shapes, touched), core
    return mask, keep_labels(labels, confirmed)
