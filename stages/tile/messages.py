"""What the screen hands on."""

import numpy as np
from msgspec import Struct, field

from stripscan.stages.detect.interface import Tiles
from stripscan.stages.messages import Gap, Piece, Span

SPOT = 4  # pixels a side of one element of the screen's evidence
WEAK = 0.65  # evidence of this strength extends a defect, though it cannot start one


class Cutouts(Struct):
    """The tiles that the verdict needs, side by side in one picture of TILE rows."""

    columns: list[int]  # of each tile in the band, counted in tiles
    analysed: list[int]  # which of them, by position in ``columns``, the detector was given
    crop: bool  # the clean level is not sure, so the detector finds its own
    noise: float  # of the finest window
    grey: np.ndarray  # uint8, as the camera saw it
    contrast: np.ndarray  # float32: pixel / clean level - 1, and 0 where not inspected
    inspected: np.ndarray  # uint8: 1 on strip, outside gaps and ignore zones
    strength: np.ndarray  # float32 for each SPOT: the best window over it against its threshold, or 0
    cut: np.ndarray  # float32 for each SPOT: the signed contrast that outlines what the screen found there


class Suspects(Span, kw_only=True):
    """A screened band. A clean one holds no pixels."""

    width: int
    join_px: int
    tiles: Tiles | None = None  # for the detector
    work: dict[str, np.ndarray] = field(default_factory=dict)
    cutouts: Cutouts | None = None
    gaps: list[Gap] = field(default_factory=list)
    welds: list[Piece] = field(default_factory=list)
    edges: tuple[float | None, float | None] = (None, None)
    tile_count: int = 0  # that hold strip
    degraded: bool = False
    min_contrast: float | None = None
