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
_CONTEXT = 24  # pixels around the screen's evidence in which the detector may extend a defect
_SHAPE_CONTRAST = 0.45  # of the outline's, for a salient pixel to be added to it
_LEAST_MASS = 1.5  # area × contrast; less than this is a speck of noise at a defect's fringe
_SPECK_PX, _SPECK_SIGMAS = 150, 5.5  # and so is a shape this small and faint, beside one of twice its contrast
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
        part = slice(row0, row1), slice(start * TILE + col0, start * TILE + col1)
        contrast, shown, mask = (np.ascontiguousarray(p[part]) for p in (cutouts.contrast, saliency, salient))
        if threshold is None:
            mask, confirmed, score = _weigh(cutouts, part, contrast, shown, mask, degraded)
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
    cutouts: Cutouts,
    part: tuple[slice, slice],
    contrast: np.ndarray,
    saliency: np.ndarray,
    salient: np.ndarray,
    degraded: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Combine the screen with a detector whose map is only relative. Return the mask, its confirmed part and the score.

    The screen's outline says where contrast is beyond the noise. The detector confirms it: near the threshold, an
    outline alarms only if it is salient. It then extends it to the whole of each salient shape that it touches.
    """
    spots = tuple(slice(side.start // SPOT, side.stop // SPOT) for side in part)
    strength, cut = (np.ascontiguousarray(picture[spots]) for picture in (cutouts.strength, cutouts.cut))
    smooth = cv2.GaussianBlur(contrast, (3, 3), 0)
    count, labels = cv2.connectedComponents(draw_outline(smooth, cut) & cutouts.inspected[part])
    area, mass, shown, peak = label_sums(labels, count, smooth, saliency, strength).T
    mass = np.abs(mass)
    mean = mass / np.maximum(area, 1)
    speck = (area < _SPECK_PX) & (mean < min(mean[mass.argmax()] / 2, _SPECK_SIGMAS * cutouts.noise))
    real = (mass >= _LEAST_MASS) & ~speck
    standing_out = shown * area[0] > _SALIENT * shown[0] * area
    confirmed = real & (peak >= 1) & (degraded | standing_out | (peak >= CERTAIN))
    core = keep_labels(labels, confirmed)
    outline = keep_labels(labels, real) if (real != confirmed).any() else core
    if degraded or not confirmed.any():
        return outline, core, strength

    least = _SHAPE_CONTRAST * mean[confirmed].min()
    shape_count, shapes = cv2.connectedComponents(salient if cutouts.crop else salient & (np.abs(smooth) > least))
    shape_area, shape_mass, covered, _ = label_sums(shapes, shape_count, smooth, core, strength).T
    kept = covered > 0.1 * shape_area
    kept[0] = False
    if not cutouts.crop or not kept.any():
        return outline | keep_labels(shapes, kept), core, strength
    # In a crop the clean level is a guess, so the detector's shapes replace the outline, unless that is very strong.
    overlap = label_sums(labels, count, smooth, salient, strength)[:, 2]
    mask = keep_labels(shapes, kept | (np.abs(shape_mass) > least * shape_area)) & cutouts.inspected[part]
    mask |= keep_labels(labels, confirmed & (overlap < 0.1 * area) & (peak >= 2 * CERTAIN))
    return mask, mask, strength
