"""The geometry of a report's coil map. Its size does not grow with the number of defects."""

import base64
import math
from dataclasses import dataclass

import cv2
import numpy as np

from stripscan.tools.report.coil import CoilRecord

WIDTH, HEIGHT = 1000, 220
MAX_MARKERS = 1500  # of one severity; more are shown as density
_CELL = 2
_DENSITY_BGR = ((196, 111, 37), (0, 130, 224), (40, 40, 200))  # the template's colours, by severity
Box = tuple[float, float, float, float]  # x, y, width, height
Tick = tuple[float, str]


@dataclass(frozen=True)
class Chart:
    markers: list[tuple[int, Box]]  # each with its severity
    density: list[str]  # PNGs, in base 64
    gaps: list[tuple[float, float]]  # x, width
    roll_marks: list[Box]
    along: list[Tick]
    across: list[Tick]


def chart(coil: CoilRecord, records: np.ndarray) -> Chart:
    rows, cols = max(coil.length_rows, 1), max(coil.totals.image_width_px, int(records["col1"].max(initial=1)))

    def boxes(ranges: object) -> np.ndarray:
        """From (row0, row1, col0, col1)."""
        row0, row1, col0, col1 = np.array(ranges, float).reshape(-1, 4).T
        x = (rows - row1 if coil.from_tail else row0) * WIDTH / rows
        return np.column_stack([x, col0 * HEIGHT / cols, (row1 - row0) * WIDTH / rows, (col1 - col0) * HEIGHT / cols])

    markers: list[tuple[int, Box]] = []
    density = []
    for severity, colour in enumerate(_DENSITY_BGR):
        part = records[records["severity"] == severity]
        placed = boxes(np.column_stack([part[name] for name in ("row0", "row1", "col0", "col1")]))
        if len(placed) > MAX_MARKERS:
            density.append(_density(placed, colour))
            placed = placed[np.argsort(-placed[:, 2:].max(1))[:MAX_MARKERS]]
            placed = placed[placed[:, 2:].max(1) > 3 * _CELL]  # a long defect is more than a point of density
        markers += [(severity, box) for box in _at_least(placed, 4 + severity)]
    gaps = _at_least(boxes([(*gap.rows, 0, cols) for gap in coil.gaps]), 3)
    return Chart(
        markers=markers,
        density=density,
        gaps=_joined([(x, width) for x, _, width, _ in gaps]),
        roll_marks=_at_least(boxes([(*mark.rows, *mark.cols) for mark in coil.totals.roll_marks]), 12),
        along=_ticks(rows * (coil.scale.mm_per_row or 1000) / 1000, WIDTH, 10),
        across=_ticks(cols * (coil.scale.mm_per_col or 1), HEIGHT, 5),
    )


def _at_least(boxes: np.ndarray, size: float) -> list[Box]:
    sizes = np.maximum(boxes[:, 2:], size)
    return list(map(tuple, np.hstack([boxes[:, :2] - (sizes - boxes[:, 2:]) / 2, sizes]).round(1).tolist()))


def _joined(spans: list[tuple[float, float]]) -> list[tuple[float, float]]:
    joined: list[tuple[float, float]] = []
    for x, width in sorted(spans):
        start, reach = joined.pop() if joined and x <= sum(joined[-1]) else (x, width)
        joined.append((start, round(max(reach, x + width - start), 1)))
    return joined


def _density(boxes: np.ndarray, colour: tuple[int, int, int]) -> str:
    x, y = (boxes[:, :2] + boxes[:, 2:] / 2).T
    counts = np.histogram2d(y, x, (HEIGHT // _CELL, WIDTH // _CELL), ((0, HEIGHT), (0, WIDTH)))[0]
    image = np.empty((*counts.shape, 4), np.uint8)
    image[..., :3] = colour
    image[..., 3] = np.where(counts, 70 + 185 * np.log1p(counts) / np.log1p(max(counts.max(), 1)), 0)
    return base64.b64encode(cv2.imencode(".png", image)[1].tobytes()).decode()


def _ticks(extent: float, size: int, most: int) -> list[Tick]:
    decade = 10 ** math.floor(math.log10(extent / most))
    step = next(decade * factor for factor in (1, 2, 5, 10) if extent / (decade * factor) <= most)
    values = (index * step for index in range(int(extent / step + 1e-9) + 1))
    return [(round(value * size / extent, 1), f"{value:,.10g}") for value in values]
