"""From a region's mask to the pieces of defects, with their measurements and pictures."""

from collections.abc import Iterator

import cv2
import numpy as np

from stripscan.stages.messages import Picture, Piece, Range
from stripscan.stages.picture import encode_picture
from stripscan.stages.segment.kernels import label_sums
from stripscan.stages.segment.verdict import Region
from stripscan.stages.series import runs
from stripscan.stages.tile.messages import Suspects

_PICTURE_CONTEXT = 20


def group(mask: np.ndarray, join_px: int) -> tuple[int, np.ndarray]:
    """Label the mask so that pixels with at most ``join_px`` clear rows and columns between them share a label."""
    x, y, width, height = cv2.boundingRect(mask)
    labels, part = mask.astype(np.int32), np.s_[y : y + height, x : x + width]
    if max(width, height) <= join_px + 2:
        return 1 + (width > 0), labels
    count, grown = cv2.connectedComponents(cv2.dilate(mask[part], np.ones((join_px + 1, join_px + 1), np.uint8)))
    labels[part] *= grown.astype(np.int32, copy=False)
    return count, labels


def pieces(region: Region, band: Suspects, class_names: tuple[str, ...]) -> Iterator[Piece]:
    """The pieces in one region of a band."""
    count, labels = group(region.mask, band.join_px)
    sums = label_sums(labels, count, region.contrast, region.confirmed, np.ascontiguousarray(region.score))
    for label in range(1, count):
        area, contrast, confirmed, score = sums[label].tolist()
        member = region.mask if count == 2 else (labels == label).view(np.uint8)
        x, y, width, height = cv2.boundingRect(member)
        row0, col0 = band.row0 + region.row0, region.col0
        member = member[:, x : x + width]
        piece = Piece(
            rows=(row0 + y, row0 + y + height),
            cols=(col0 + x, col0 + x + width),
            area_px=int(area),
            contrast=contrast / area,
            score=score,
            confirmed=confirmed > 0,
            head=_columns(member[: max(band.join_px + 1 - region.row0, 0)], col0 + x, band.join_px),
            tail=_columns(member[max(band.rows - band.join_px - 1 - region.row0, 0) :], col0 + x, band.join_px),
            degraded=band.degraded and confirmed > 0,
        )
        if region.classes is not None and class_names:
            areas = np.bincount(region.classes[:, x : x + width][member > 0]).tolist()
            piece.class_px = {name: px for name, px in zip(("unknown", *class_names), areas, strict=False) if px}
        if piece.confirmed:
            piece.picture = _picture(region, band, (y, y + height), (x, x + width))
        yield piece


def _columns(rows: np.ndarray, col0: int, join_px: int) -> list[Range]:
    """The columns that these rows cover, without the breaks too narrow to matter."""
    ranges: list[Range] = []
    for start, stop in runs(rows.max(axis=0) > 0) if np.count_nonzero(rows) else ():
        if ranges and col0 + start - ranges[-1][1] <= join_px:
            ranges[-1] = ranges[-1][0], col0 + stop
        else:
            ranges.append((col0 + start, col0 + stop))
    return ranges


def _picture(region: Region, band: Suspects, rows: Range, cols: Range) -> Picture:
    row0, col0 = max(rows[0] - _PICTURE_CONTEXT, 0), max(cols[0] - _PICTURE_CONTEXT, 0)
    row1 = min(rows[1] + _PICTURE_CONTEXT, band.rows - region.row0)
    col1 = min(cols[1] + _PICTURE_CONTEXT, band.width - region.col0)
    grey, saliency, mask = (panel[row0:row1, col0:col1] for panel in (region.grey, region.saliency, region.mask))
    return encode_picture(grey, saliency, mask, band.row0 + region.row0 + row0, region.col0 + col0)
