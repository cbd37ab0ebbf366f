"""From the screen's evidence to tiles."""

import cv2
import numpy as np
from msgspec import structs

from stripscan.stages.detect.interface import Tiles
from stripscan.stages.detect.padding import mirrored
from stripscan.stages.messages import MARGIN, TILE, Band, Piece
from stripscan.stages.picture import encode_picture
from stripscan.stages.recipe import Recipe
from stripscan.stages.series import runs
from stripscan.stages.tile import kernels
from stripscan.stages.tile.kernels import STRONG
from stripscan.stages.tile.messages import SPOT, Cutouts
from stripscan.stages.tile.screen import Evidence, clear_lane
from stripscan.stages.track.messages import Surface

_TILE_SPOTS = TILE // SPOT
_TRACE_SPOTS = 16  # weak evidence this long may be the faint part of a defect in the next band
_OUTLINE_SIGMAS = 3.0
_NO_EVIDENCE = Evidence(*np.zeros((2, 0, 0), np.int16))


def ignored_lanes(recipe: Recipe, surface: Surface) -> list[np.ndarray]:
    """Each ignore zone as its first and last + 1 column in every row."""
    lanes = []
    for zone in recipe.ignore:
        span = np.array([[zone.start], [zone.end]]) / ((recipe.mm_per_col or 1) if zone.unit == "mm" else 1)
        if zone.origin == "right_edge":
            cols = surface.right - span[::-1]
        else:
            cols = span + (surface.left if zone.origin == "left_edge" else np.zeros_like(surface.left))
        lanes.append(np.clip(cols, -1, 1 << 20).round().astype(np.int64))
    return lanes


def select(evidence: Evidence, rows: int, tiles: int) -> tuple[list[int], list[int]]:
    """Return the suspect tiles, and those with only a trace. Weak evidence that is neither is erased.

    Weak evidence counts where it touches strong evidence, even if that lies in the margin.
    """
    own = slice(MARGIN // SPOT, MARGIN // SPOT - (-rows // SPOT))
    suspects: set[int] = set()
    traces: set[int] = set()
    for start, stop in runs(evidence.strength.max(axis=0) > 0):
        strength, cols = evidence.strength[:, start:stop], np.arange(start, stop)
        count, found, boxes, _ = cv2.connectedComponentsWithStats((strength > 0).view(np.uint8))
        labels = np.asarray(found, np.int32)
        strong = np.bincount(labels[strength >= STRONG], minlength=count) > 0
        top, height = boxes[:, cv2.CC_STAT_TOP], boxes[:, cv2.CC_STAT_HEIGHT]
        trace = ~strong & (height >= _TRACE_SPOTS) & ((top <= own.start) | (top + height >= own.stop))
        trace[0] = False
        strength *= (strong | trace)[labels]
        for chosen, which in ((suspects, strong), (traces, trace)):
            if which.any():
                chosen.update((cols[which[labels[own]].any(axis=0)] // _TILE_SPOTS).tolist())
    real = set(range(tiles))
    return sorted(suspects & real), sorted(traces & real)


def cut(
    band: Band,
    surface: Surface,
    ignored: list[np.ndarray],
    columns: list[int],
    analysed: list[int],
    evidence: Evidence | None,
    noise: float,
) -> Cutouts:
    """Cut out these tiles. ``noise`` is that of the finest window."""
    own = slice(band.above, band.above + band.rows)
    shape = (TILE, len(columns) * TILE)
    grey, contrast, inspected = np.zeros(shape, np.uint8), np.zeros(shape, np.float32), np.zeros(shape, np.uint8)
    pixels = np.ascontiguousarray(band.pixels[own])
    light = (surface.profiles, surface.profile_of[own], surface.gain[own], surface.first[own], surface.last[own])
    for index, column in enumerate(columns):
        kernels.cut_tile(pixels, column * TILE, index * TILE, band.white, *light, grey, contrast, inspected)
        for start, stop in ignored:
            for picture in (contrast, inspected):
                tile = picture[:, index * TILE : (index + 1) * TILE]
                clear_lane(tile, start[own] - column * TILE, stop[own] - column * TILE)
    scores, contrasts = (picture[MARGIN // SPOT :] for picture in evidence or _NO_EVIDENCE)
    strength, outline = kernels.cut_evidence(scores, contrasts, np.array(columns), _OUTLINE_SIGMAS * noise)
    positions = [columns.index(column) for column in analysed]
    return Cutouts(columns, positions, surface.crop, noise, grey, contrast, inspected, strength, outline)


def detector_tiles(band: Band, surface: Surface, cutouts: Cutouts, flat: np.ndarray, wants_colour: bool) -> Tiles:
    """The analysed tiles as a detector takes them.

    What is not inspected reads as clean strip, so that an edge is not salient. What a tile lacks at the picture's
    side or end is mirrored. A calibrated ``flat`` field is divided out.
    """
    own = slice(band.above, band.above + band.rows)
    grey, level = np.empty((2, len(cutouts.analysed), TILE, TILE), np.float32)
    colour = np.empty((len(grey), TILE, TILE, 3), np.uint8) if wants_colour and band.colour is not None else None
    profiles = surface.profiles / flat if len(flat) else surface.profiles
    gain = surface.gain[own] / np.float32(band.white)
    for index, position in enumerate(cutouts.analysed):
        col0 = cutouts.columns[position] * TILE
        cols, width = slice(col0, col0 + TILE), min(TILE, profiles.shape[1] - col0)
        tiles = level[index], grey[index]
        kernels.restore_tile(profiles, surface.profile_of[own], gain, col0, cutouts.contrast, position * TILE, *tiles)
        if (band.rows, width) != (TILE, TILE):
            for tile in tiles:
                tile[:] = mirrored(tile[: band.rows, :width])
        if colour is not None and band.colour is not None:
            colour[index] = mirrored(band.colour[own, cols])
    return Tiles(grey, None if cutouts.crop else level, colour)


def with_picture(weld: Piece, band: Band) -> Piece:
    """A weld has no tiles, so its picture comes straight from the band."""
    top = band.row0 - band.above
    first, last = max(weld.rows[0] - top - MARGIN, 0), weld.rows[1] - top + MARGIN
    grey = cv2.convertScaleAbs(band.pixels[first:last, slice(*weld.cols)], alpha=255 / band.white)
    mask = np.zeros_like(grey)
    mask[weld.rows[0] - top - first : weld.rows[1] - top - first] = 1
    return structs.replace(weld, picture=encode_picture(grey, np.zeros_like(grey), mask, top + first, weld.cols[0]))
