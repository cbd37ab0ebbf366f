"""Coils given as lists of boxes, taken through the real merge stage."""

from collections import defaultdict

import numpy as np

from stripscan.stages.config import Config
from stripscan.stages.merge.stage import Merge
from stripscan.stages.messages import TILE, CoilEnd, CoilStart, Findings, Piece
from stripscan.stages.recipe import Recipe

WIDTH = 2048


def piece(row, col, length=12, width=12, contrast=-0.2, **more):
    rows, cols = (int(row), int(row + length)), (int(col), int(col + width))
    return Piece(rows=rows, cols=cols, area_px=int(length * width), contrast=contrast, score=2.0, **more)


def scattered(random, count, rows, cols=(100, WIDTH - 140)):
    places = zip(random.integers(0, rows - 50, count), random.integers(*cols, count), strict=True)
    return [piece(row, col, *random.integers(6, 30, 2)) for row, col in places]


def roll_mark(random, period, turns, missing=0.2, jitter_px=2, first_row=300, col=900):
    seen = np.flatnonzero(random.random(turns) >= missing)
    jitter = random.integers(-jitter_px, jitter_px + 1, (len(seen), 4))
    return [
        piece(first_row + turn * period + along, col + across, 18 + longer, 16 + wider)
        for turn, (along, across, longer, wider) in zip(seen, jitter, strict=True)
    ]


def bands(pieces, rows, band_rows=TILE, edges=lambda row: (60.0, WIDTH - 60.0)):
    by_band = defaultdict(list)
    for one in pieces:
        by_band[one.rows[0] // band_rows].append(one)
    for row0 in range(0, rows, band_rows):
        found = by_band[row0 // band_rows]
        yield Findings(row0=row0, rows=min(band_rows, rows - row0), width=WIDTH, pieces=found, edges=edges(row0))


def inspect(spans, recipe=None, stopped=False):
    """Every event of the coil; the last is its end."""
    merge = Merge(Config())
    messages = [CoilStart(coil="C", recipe=recipe or Recipe()), *spans, CoilEnd(stopped=stopped)]
    return [event for message in messages for event in merge.process(message).events]
