"""What someone who aims a camera needs to see of one band."""

import numpy as np
from msgspec import Struct

PROFILE_POINTS = 256
FOCUS_ZONES = 8
_ROWS = 16  # a sample of the band is enough
_EDGE_CLEARANCE_PX = 16  # an edge is sharper than any texture, and would swamp its zone


class Measures(Struct):
    """Brightnesses are shares of white. Lists run across the picture in equal parts."""

    mean: list[float]
    darkest: list[float]
    brightest: list[float]
    level: float  # these three are of the strip alone
    saturated: float
    evenness: float  # the dimmest zone over the brightest
    focus: list[float | None]  # mean step between neighbouring columns, over the level; None beside the strip
    edges: tuple[float | None, float | None]


def measure(pixels: np.ndarray, white: int, edges: tuple[float | None, float | None]) -> Measures:
    sample = pixels[:: -(-len(pixels) // _ROWS)].astype(np.float32) / np.float32(white)
    width = sample.shape[1]
    first = 0 if edges[0] is None else max(0, round(edges[0]) + _EDGE_CLEARANCE_PX)
    last = width if edges[1] is None else min(width, round(edges[1]) - _EDGE_CLEARANCE_PX)
    if first >= last:
        first, last = 0, width
    levels: list[float] = []
    focus: list[float | None] = []
    for index in range(FOCUS_ZONES):
        zone = sample[:, max(first, index * width // FOCUS_ZONES) : min(last, (index + 1) * width // FOCUS_ZONES)]
        if zone.shape[1] < 2:
            focus.append(None)
            continue
        levels.append(max(float(zone.mean()), 1e-3))
        focus.append(round(float(np.abs(np.diff(zone)).mean()) / levels[-1], 5))
    starts = np.linspace(0, width, min(width, PROFILE_POINTS), endpoint=False).astype(int)
    strip = sample[:, first:last]
    return Measures(
        mean=_listed(np.add.reduceat(sample.mean(0), starts) / np.diff(starts, append=width)),
        darkest=_listed(np.minimum.reduceat(sample.min(0), starts)),
        brightest=_listed(np.maximum.reduceat(sample.max(0), starts)),
        level=round(float(strip.mean()), 4),
        saturated=round(float((strip >= 1).mean()), 5),
        evenness=round(min(levels, default=1) / max(levels, default=1), 3),
        focus=focus,
        edges=edges,
    )


def _listed(values: np.ndarray) -> list[float]:
    return list(values.astype(float).round(3).tolist())
