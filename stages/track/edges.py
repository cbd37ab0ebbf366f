"""The strip's edges. Positions here are depths: columns counted inwards from the picture's side."""

import numpy as np
from msgspec import Struct

from stripscan.stages.series import column_medians, median, running_median, runs
from stripscan.stages.track.kernels import CELL_COLS
from stripscan.stages.track.tracing import STEP_PX, follow_edge, surroundings, trace_edge

_DARK_RATIO, DARK_LEVEL = 0.62, 0.2
_BRIGHT_RATIO, _BRIGHT_LEVEL = 1.25, 0.7
_FINE_GRAIN = 0.003  # of white; differences of grain below this are quantisation
_MIN_GUARD_PX = 2
_RIM_BANDS = 4  # between measurements of the rim and the background


class Edge(Struct):
    """One side's state."""

    depth: float = 0.0
    backdrop: float | None = None  # the background's level, once it has been seen
    outermost: float | None = None  # its level at the picture's side
    beside: float = 0.0  # the strip's level when those were measured
    bright: bool = False
    speed: float = 0.0
    coasted: float = 0.0
    deepest: float = 0.0
    widest: float = 0.0  # the least depth of late
    rim_px: int = 0
    bands: int = 0
    lost: bool = True  # rows have passed unseen, so the edge may have moved

    @property
    def guard_px(self) -> int:
        """How far inside the edge inspection starts."""
        return _MIN_GUARD_PX + self.rim_px


def find_edges(rows: np.ndarray, background: str) -> tuple[Edge, Edge]:
    """Find both edges with no history, from sample rows on which white is 1."""
    levels = column_medians(rows)
    grain = np.abs(np.diff(rows, axis=0)).mean(axis=0) if len(rows) > 1 else np.zeros_like(levels)
    width = len(levels)
    options = []
    for bright in (False, True):
        if background in ("auto", "bright" if bright else "dark"):
            left, right = (_outer_step(levels[::way].copy(), bright) for way in (1, -1))
            if not 0 < left.depth + right.depth < width - 2 * STEP_PX:
                continue
            if (
                background != "auto"
                or _is_plausible((left, right), levels, grain)
                or _frames_strip((left, right), rows)
            ):
                options.append((left, right))
            elif left.depth and right.depth:  # one of the two may be a patch's border
                halves = (left, Edge(bright=bright)), (Edge(bright=bright), right)
                options += [half for half in halves if _is_plausible(half, levels, grain)]
    # One step reads as strip on a dark background or as strip beside a bright one. Steel is the rougher side.
    return max(options, key=lambda option: _roughness(option, grain), default=(Edge(), Edge()))


def _outer_step(levels: np.ndarray, bright: bool) -> Edge:
    """The first step from the side that could lead from background to strip."""
    padded = np.pad(running_median(levels, 2), STEP_PX, mode="edge") + 0.01
    outside, inside = padded[: -2 * STEP_PX], padded[2 * STEP_PX :]
    steps = outside > _BRIGHT_RATIO * inside if bright else (outside < 0.7 * inside) & (inside - outside > 0.04)
    for start, stop in runs(steps):
        middle = (outside[start] + inside[stop - 1]) / 2
        depth = start + int(np.argmax((levels[start:stop] > middle) != bright))
        backdrop = median(levels[max(depth - 4 * STEP_PX, 0) : max(depth, 1)])
        strip = median(levels[depth : depth + 12 * STEP_PX])
        most = median(levels[: max(depth, 1)])
        if depth and (
            min(backdrop, most) > _BRIGHT_RATIO * strip if bright else max(backdrop, most) < _DARK_RATIO * strip
        ):
            return Edge(float(depth), backdrop, bright=bright)
    return Edge(bright=bright)


def _parts(option: tuple[Edge, Edge], values: np.ndarray) -> tuple[float, float]:
    """The median on the strip and beside it."""
    first, last = int(option[0].depth), len(values) - int(option[1].depth)
    return median(values[first:last]), median(np.concatenate([values[:first], values[last:]]))


def _is_plausible(option: tuple[Edge, Edge], levels: np.ndarray, grain: np.ndarray) -> bool:
    """Background is far from mid-grey, or smooth; otherwise this is a patch on strip that fills the picture."""
    (strip, beside), (strip_grain, beside_grain) = _parts(option, levels), _parts(option, grain)
    smoother = (beside_grain + _FINE_GRAIN) / (beside + 0.01) < 0.6 * (strip_grain + _FINE_GRAIN) / (strip + 0.01)
    if option[0].bright:
        return (smoother and beside > 0.5) or (
            beside > _BRIGHT_LEVEL and beside_grain <= 1.1 * strip_grain + _FINE_GRAIN
        )
    return beside < DARK_LEVEL or (smoother and strip < 0.85)


def _frames_strip(option: tuple[Edge, Edge], rows: np.ndarray) -> bool:
    """No bright patch is this strong and fills most of the picture between straight borders. A dark one might."""
    left, right = (edge.backdrop or 0 for edge in option)
    wide = 2 * (option[0].depth + option[1].depth) <= rows.shape[1]
    if option[0].bright or not wide or abs(left - right) >= 0.25 * max(left, right):
        return False
    for edge, side in zip(option, (rows, rows[:, ::-1]), strict=True):
        depth = int(edge.depth)
        outside = side[:, max(depth - 2 * STEP_PX, 0) : max(depth - STEP_PX, 1)].mean(axis=1)
        inside = side[:, depth + STEP_PX : depth + 2 * STEP_PX].mean(axis=1)
        if np.mean(outside < 0.75 * inside) < 0.9:
            return False
    return True


def _roughness(option: tuple[Edge, Edge], grain: np.ndarray) -> float:
    strip, beside = _parts(option, grain)
    sides = sum(edge.depth > 0 for edge in option)
    return (strip + _FINE_GRAIN) / (beside + _FINE_GRAIN) * sides * (0.8 if option[0].bright else 1)


def follow(
    edge: Edge, pixels: np.ndarray, white: int, rows: np.ndarray, levels: np.ndarray, own: slice, right: bool
) -> np.ndarray:
    """Advance one edge over a band, given clean strip's level beside it in each sampled row.

    Returns three depths for each sampled row: of the edge without its notches, of the same but on the real edge
    wherever that is intact, and of the steel. ``own`` picks the sampled rows that are not margin.
    """
    if edge.backdrop is None:
        # The edge has been out of view. Look for a background of either kind coming in.
        level = float(levels[0])
        dark = trace_edge(pixels, rows, levels, min(2 * DARK_LEVEL - level, 0), white, False, right, 0)
        bright = trace_edge(pixels, rows, levels, max(2 * _BRIGHT_LEVEL - level, 1.75 * level), white, True, right, 0)
        edge.bright = bool(bright.sum() > dark.sum())
        traced = bright if edge.bright else dark
    else:
        start = min(max(int(edge.depth) - 4 * STEP_PX, 0), pixels.shape[1] - 1)
        dimmed = min(float(levels.min()) / edge.beside, 1) if edge.bright and edge.beside else 1  # if they share a lamp
        traced = trace_edge(pixels, rows, levels, edge.backdrop * dimmed, white, edge.bright, right, start)
    state = np.array([edge.depth, edge.speed, edge.coasted, edge.deepest, edge.widest])
    lines = follow_edge(traced, rows, own.start, own.stop, edge.lost, state)
    edge.depth, edge.speed, edge.coasted, edge.deepest, edge.widest = state.tolist()
    if edge.lost or edge.backdrop is None or edge.bands < _RIM_BANDS or edge.bands % _RIM_BANDS == 0:
        _note_surroundings(edge, median(levels), *surroundings(pixels, rows, lines, white, right))
    edge.bands, edge.lost = edge.bands + 1, False
    return lines


def _note_surroundings(edge: Edge, beside: float, backdrop: float, outermost: float, rim_px: int) -> None:
    if rim_px < 0 or abs(backdrop - beside) < 0.1 * beside:  # an edge that moves fast can be overshot
        return
    new = edge.backdrop is None or edge.bands < _RIM_BANDS
    edge.backdrop, edge.outermost = backdrop, outermost if edge.depth > CELL_COLS else None
    edge.beside = beside
    # A rim comes and goes along real strip. Once known it grows slowly, so that a defect does not pass for one.
    edge.rim_px = max(rim_px if new else min(rim_px, edge.rim_px + 2), edge.rim_px * 3 // 4)
