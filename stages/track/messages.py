"""What the tracker attaches to a band."""

import numpy as np
from msgspec import Struct, field

from stripscan.stages.messages import Band, Gap, Piece, Span

# A narrower picture is a crop: a defect may fill most of it, and a patch at its side would pass for background.
MIN_WIDTH_PX = 320


class Surface(Struct):
    """Where the strip lies in a band, and what it would read if clean. All but ``profiles`` have one value a row.

    The clean level of a pixel is ``gain[row] * profiles[profile_of[row], col]``, in the band's own units.
    """

    profiles: np.ndarray  # (n, width) float32; more than one only where a weld changes the surface
    profile_of: np.ndarray  # int32
    gain: np.ndarray  # float32
    first: np.ndarray  # int32: columns [first, last) are to be inspected; none in a row that is a gap
    last: np.ndarray
    left: np.ndarray  # float32: the edges themselves, or the picture's sides
    right: np.ndarray
    rims_px: tuple[int, int]  # how far in each edge's own blur, shadow or glint reaches
    crop: bool = False  # the picture is narrow, and too new for its clean level to be sure


class Tracked(Span, kw_only=True):
    """A band with its edges and lighting."""

    band: Band
    surface: Surface | None  # None if no row can be inspected
    gaps: list[Gap] = field(default_factory=list)
    welds: list[Piece] = field(default_factory=list)  # defects already, so their rows are not screened
    edges: tuple[float | None, float | None] = (None, None)
