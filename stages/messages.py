"""The messages that stages exchange, in the order they arise.

Rows count from the coil's start, and ranges are half-open. Between a CoilStart and its CoilEnd, the spans tile the
coil exactly: each starts where the last one ended.
"""

from typing import Literal

import numpy as np
from msgspec import Struct

from stripscan.pipeline.stage import Message
from stripscan.stages.recipe import Recipe

TILE = 200
MARGIN = 32  # rows of context that a band carries on each side
MAX_WIDTH = 32768

Range = tuple[int, int]
GapCause = Literal[
    "no_strip",
    "lighting",
    "saturated",
    "lost_frames",
    "incomplete_frame",
    "camera_offline",
    "damaged_input",
    "overload",
    "crash",
]
#: Faults that a coil has from its first row.
START_UNSEEN = "start_unseen"  # the run began in what may be the middle of it
RECIPE_REFUSED = "recipe_refused"  # it has the recipe of the coil before, not the one ordered
START_FAULTS = (START_UNSEEN, RECIPE_REFUSED)


class CoilStart(Message, kw_only=True):
    """Opens a coil. Sent to a running source as a command, it also ends the coil before."""

    coil: str
    recipe: Recipe
    rows_expected: int | None = None  # of a file, for the progress bar
    faults: list[str] = []  # of START_FAULTS; any of them holds the coil


class CoilEnd(Message, kw_only=True):
    """Closes a coil. As a command, the rows that follow go to an unnamed coil, so that none is left out."""

    stopped: bool = False  # the run ended first, so the rest of the coil went unseen


class Span(Message, kw_only=True):
    """Consecutive rows of the coil."""

    row0: int
    rows: int
    arrived_ns: int = 0  # time.monotonic_ns() when the last row it needed came in


class Gap(Span, kw_only=True):
    """Rows that were not inspected. While their number is unknown, as with a dead camera, ``rows`` is 0."""

    cause: GapCause
    detail: str = ""
    estimated: bool = False  # its length comes from the clock, so later positions are estimates too


class Band(Span, kw_only=True):
    """Up to TILE rows, with up to MARGIN rows of context above and below.

    Bands start at multiples of TILE, except after a gap or a line stop; before either, a band may be short.
    """

    pixels: np.ndarray  # (above + rows + below, width), uint8 or uint16
    above: int
    below: int
    white: int  # the value of a saturated pixel
    recipe: Recipe
    colour: np.ndarray | None = None  # the same rows as 8-bit RGB, if the source has it and the detector wants it
    live: bool = False  # from a camera, which cannot wait


class Picture(Struct):
    """A PNG of three equal panels side by side: grey, saliency, mask. One pixel stands for step × step."""

    row0: int
    col0: int
    step: int
    png: bytes


class Piece(Struct, kw_only=True):
    """The part of one defect that lies in one band. Pieces of a band are further apart than ``join_px``."""

    rows: Range
    cols: Range
    area_px: int
    contrast: float  # mean (pixel - clean level) / clean level; negative is dark
    score: float  # strength against the threshold, which is 1
    confirmed: bool = True  # False: too weak to alarm alone, but it extends a defect that it joins
    head: list[Range] = []  # columns it covers within join_px of the band's first row
    tail: list[Range] = []  # and of its last
    class_px: dict[str, int] = {}  # area by class, from a detector that knows classes
    degraded: bool = False  # the screen's outline; the detector did not see it
    weld: bool = False  # a step in the brightness of the whole width, of the size of `contrast`
    picture: Picture | None = None


class Findings(Span, kw_only=True):
    """The verdict on one band."""

    width: int  # of the image
    pieces: list[Piece] = []
    gaps: list[Gap] = []  # rows of this span that the picture did not allow to be inspected, in order
    edges: tuple[float | None, float | None] = (None, None)  # columns of the strip's edges, where in view
    tiles: int = 0
    tiles_analysed: int = 0
    degraded: bool = False
    min_contrast: float | None = None  # the smallest contrast that would have been detected
