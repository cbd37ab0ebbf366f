"""Joins the pieces of consecutive bands into defects. A defect's state has the same size however long it grows."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import chain

from msgspec import Struct

from stripscan.stages.messages import Findings, Picture, Piece, Range
from stripscan.stages.recipe import Recipe

MAX_MERGED_IDS = 64  # a defect that has swallowed this many alarms is closed, and carries on as a new one
MAX_PICTURES = 8
_LEAST_SPARED_PX = 12  # anything narrower may be a scratch
RETURN_ROWS = 700  # a weld whose step is undone this soon was the start of a mark over the whole width


class OpenDefect(Struct, kw_only=True, array_like=True):
    rows: Range
    cols: Range
    area_px: int
    contrast_px: float  # contrast × area, so that it sums
    score: float
    confirmed: bool
    degraded: bool
    class_px: dict[str, int]
    tail: list[Range]  # the columns at which it may go on
    edge_px: tuple[int | None, int | None]  # its least distance from each strip edge
    number: int = 0  # given at its alarm
    merged: list[int] = []
    pictures: int = 0
    step: float = 0  # of a weld, until it is undone
    step_row: int = 0  # where that weld ends

    @classmethod
    def of(cls, piece: Piece, edges: tuple[float | None, float | None]) -> "OpenDefect":
        left, right = edges
        return cls(
            rows=piece.rows,
            cols=piece.cols,
            area_px=piece.area_px,
            contrast_px=piece.contrast * piece.area_px,
            score=piece.score,
            confirmed=piece.confirmed,
            degraded=piece.degraded,
            class_px=dict(piece.class_px),
            tail=list(piece.tail),
            step=piece.contrast * piece.weld,
            step_row=piece.rows[1],
            edge_px=(
                None if left is None else max(0, round(piece.cols[0] - left)),
                None if right is None else max(0, round(right - piece.cols[1])),
            ),
        )

    def absorb(self, other: "OpenDefect") -> None:
        if self.step * other.step < 0:
            first, second = sorted((self, other), key=lambda defect: defect.rows)
            added_px = (second.step_row - first.step_row) * (second.cols[1] - second.cols[0])
            second.area_px, second.contrast_px = added_px, first.step * added_px
            self.step = other.step = 0
        if not self.step:
            self.step, self.step_row = other.step, other.step_row
        self.rows = min(self.rows[0], other.rows[0]), max(self.rows[1], other.rows[1])
        self.cols = min(self.cols[0], other.cols[0]), max(self.cols[1], other.cols[1])
        self.area_px += other.area_px
        self.contrast_px += other.contrast_px
        self.score = max(self.score, other.score)
        self.confirmed |= other.confirmed
        self.degraded |= other.degraded
        self.class_px = dict(Counter(self.class_px) + Counter(other.class_px))
        self.tail += other.tail
        self.edge_px = _least(self.edge_px[0], other.edge_px[0]), _least(self.edge_px[1], other.edge_px[1])
        self.pictures += other.pictures
        numbers = sorted(n for n in (self.number, other.number, *self.merged, *other.merged) if n)
        self.number, self.merged = (numbers[0], numbers[1:]) if numbers else (0, [])


class Changes(Struct):
    alarmed: list[OpenDefect] = []
    ended: list[OpenDefect] = []
    pictures: list[tuple[int, Picture]] = []


class Defects(Struct):
    """The defects of one coil that are still passing."""

    open: list[OpenDefect] = []
    alarms: int = 0

    def add(self, band: Findings, recipe: Recipe) -> Changes:
        """Take in the next band."""
        changes, end = Changes(), band.row0 + band.rows
        members = [*self.open, *(OpenDefect.of(piece, band.edges) for piece in band.pieces)]
        pictures = [None] * len(self.open) + [piece.picture for piece in band.pieces]
        groups = _groups(
            len(members), chain(_links(self.open, band.pieces, recipe.join_px), _weld_links(members, recipe.join_px))
        )
        for defect in self.open:
            if end - defect.rows[1] > recipe.join_px:  # else the band was too short to pass its old tail
                defect.tail = []
        self.open = []
        for first, *others in groups:
            defect = members[first]
            for index in others:
                defect.absorb(members[index])
            if not defect.number and defect.confirmed and defect.area_px >= recipe.least_area_px:
                self.alarms += 1
                defect.number = self.alarms
                changes.alarmed.append(defect)
            for index in first, *others:
                if defect.number and defect.pictures < MAX_PICTURES and (picture := pictures[index]):
                    defect.pictures += 1
                    changes.pictures.append((defect.number, picture))
            reach = RETURN_ROWS if defect.step else recipe.join_px if defect.tail else -math.inf
            if end - defect.rows[1] <= reach and len(defect.merged) < MAX_MERGED_IDS:
                self.open.append(defect)
            elif defect.number:
                changes.ended.append(defect)
        return changes

    def close(self) -> Changes:
        """End them all, at the coil's end."""
        ended, self.open = [defect for defect in self.open if defect.number], []
        return Changes(ended=ended)


def _links(above: list[OpenDefect], pieces: list[Piece], join_px: int) -> Iterator[tuple[int, int]]:
    """Pairs of a defect and a piece that go on from one another, by one sweep across the strip."""
    runs = [(c0, c1, 0, i) for i, defect in enumerate(above) for c0, c1 in defect.tail]
    runs += [(c0, c1, 1, i) for i, piece in enumerate(pieces) for c0, c1 in piece.head]
    near: list[tuple[int, int, int]] = []
    for c0, c1, side, index in sorted(runs):
        near = [run for run in near if c0 - run[0] <= join_px]
        for _, other_side, other in near:
            upper, lower = (other, index) if side else (index, other)
            if side != other_side and pieces[lower].rows[0] - above[upper].rows[1] <= join_px:
                yield upper, len(above) + lower
        near.append((c1, side, index))


def _weld_links(members: list[OpenDefect], join_px: int) -> Iterator[tuple[int, int]]:
    """A weld joins the one that undoes it, and wide marks that lie against it, but nothing that crosses it.

    It also joins steel that goes on at the old level: then the step was a patch over nearly the whole width.
    """
    welds = sorted((index for index, member in enumerate(members) if member.step), key=lambda i: members[i].rows)
    waiting: int | None = None
    for index in welds:
        weld = members[index]
        if waiting is not None and members[waiting].step * weld.step < 0:
            yield waiting, index
            waiting = None
        else:
            waiting = index
        for other, mark in enumerate(members):
            beside = max(mark.rows[0] - weld.rows[1], weld.rows[0] - mark.rows[1]) <= join_px
            if mark.step or not beside:
                continue
            width = mark.cols[1] - mark.cols[0]
            change = (1 + mark.contrast_px / max(mark.area_px, 1)) * (1 + weld.step) - 1
            spared = width >= _LEAST_SPARED_PX and abs(change) < abs(weld.step) / 4
            if 2 * width > weld.cols[1] - weld.cols[0] or (spared and abs(mark.rows[0] - weld.step_row) <= 2):
                yield index, other


def _groups(count: int, links: Iterator[tuple[int, int]]) -> list[list[int]]:
    parent = list(range(count))

    def root(index: int) -> int:
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    for a, b in links:
        parent[root(b)] = root(a)
    groups: dict[int, list[int]] = {}
    for index in range(count):
        groups.setdefault(root(index), []).append(index)
    return list(groups.values())


def _least(a: int | None, b: int | None) -> int | None:
    return b if a is None else a if b is None else min(a, b)
