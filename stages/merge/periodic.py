"""Finds defects that repeat at one place across the strip.

Each new defect is the head of a possible chain: earlier defects of about its size, in its lane, that lie whole periods
behind it. A chain is believed only if defects scattered at random, as densely as those around it, would hardly ever
line up as well. So four repeats are enough on quiet strip, and a noisy lane needs more.
"""

from bisect import bisect_left, insort
from itertools import pairwise
from math import exp, factorial, gcd, inf, log, sqrt

from msgspec import Struct

from stripscan.stages.events import Defect
from stripscan.stages.messages import Range

MIN_REPEATS = 4
CHANCE = 5e-8
MIN_PERIOD_ROWS = 50
LANE_PX = 24  # between repeats, by the picture's columns or by the distance from the strip's edge
WANDER_PX = 100  # how far the strip may move sideways within a chain
BLUR_PX = 2  # no outline is surer than this
MAX_STEP = 4  # periods from one link of a chain to the next
YOUNG = 10  # repeats, up to which a train's period may still be halved
MAX_SILENCE = 12  # periods without a repeat, after which a train has ended
# These bound the time and the state, whatever the strip does.
MAX_MARKS, MAX_LANE, MAX_PARTNERS, MAX_PER_BAND, MAX_TRAINS = 320, 24, 5, 6, 16


class Mark(Struct, array_like=True, order=True, frozen=True, gc=False):
    """A defect's centre and size."""

    col: int
    row: int
    inset: int  # from the strip's left edge, if that is in view
    length: int
    width: int

    @classmethod
    def of(cls, defect: Defect) -> "Mark":
        (row0, row1), (col0, col1) = defect.rows, defect.cols
        inset = col0 if defect.from_left_edge_px is None else defect.from_left_edge_px
        return cls((col0 + col1) // 2, (row0 + row1) // 2, inset + (col1 - col0) // 2, row1 - row0, col1 - col0)

    def offset(self, other: "Mark") -> int:
        """A mark stays with the mill if its roll is near the camera, and with the strip if that wanders between."""
        return min(abs(self.col - other.col), abs(self.inset - other.inset))

    def resembles(self, other: "Mark") -> bool:
        return (
            self.offset(other) <= LANE_PX
            and abs(self.length - other.length) <= 8 + 1.5 * min(self.length, other.length)
            and abs(self.width - other.width) <= 8 + 1.5 * min(self.width, other.width)
        )

    def unlikeness(self, other: "Mark") -> int:
        return abs(self.length - other.length) + abs(self.width - other.width)


class Train(Struct, array_like=True):
    """The repeats of one roll mark."""

    number: int
    first: Mark
    last: Mark
    turns: int  # from the first to the last
    repeats: int
    halves: int = 0  # like marks seen half-way between two repeats

    @property
    def period_rows(self) -> float:
        return (self.last.row - self.first.row) / self.turns

    @property
    def rows(self) -> Range:
        return self.first.row - self.first.length // 2, self.last.row + (self.last.length + 1) // 2

    @property
    def cols(self) -> Range:
        return self.last.col - self.last.width // 2, self.last.col + (self.last.width + 1) // 2

    def take(self, mark: Mark) -> bool:
        """Count the mark if it is the next repeat."""
        if not mark.resembles(self.last):
            return False
        distance, period = mark.row - self.last.row, self.period_rows
        halves = round(2 * distance / period)
        misfit = abs(distance - halves * period / 2) / _slack_rows(period, max(halves, 1) / 2)
        if halves < 1 or misfit > 1:
            return False
        if halves % 2:  # every second repeat may have been missed at first; it takes two close fits to show that
            if self.repeats > YOUNG or misfit > 0.5 or mark.offset(self.last) > LANE_PX / 3:
                return False
            self.halves += 1
            if self.halves < 2:
                return False
            self.turns, self.halves, halves = 2 * self.turns, 0, 2 * halves
        self.last, self.turns, self.repeats = mark, self.turns + halves // 2, self.repeats + 1
        return True


class Repeats(Struct):
    """The recent defects of one coil, and the roll marks among them."""

    marks: list[Mark] = []  # in no train, by column
    trains: list[Train] = []
    found: int = 0

    def add(self, defects: list[Defect], width_px: int) -> list[Train]:
        """Take in the defects that ended in a band, and return the trains that they began or lengthened."""
        changed, searches = {}, 0
        for mark in map(Mark.of, defects):
            self.trains = [t for t in self.trains if mark.row - t.last.row < MAX_SILENCE * t.period_rows]
            train = next((train for train in self.trains if train.take(mark)), None)
            if train is None and searches < MAX_PER_BAND:
                searches += 1
                train = self._search(mark, width_px)
            if train:
                changed[train.number] = train
        return list(changed.values())

    def _search(self, head: Mark, width_px: int) -> Train | None:
        first, last = (bisect_left(self.marks, Mark(head.col + by, 0, 0, 0, 0)) for by in (-WANDER_PX, WANDER_PX))
        lane = sorted((mark for mark in self.marks[first:last] if head.resembles(mark)), key=lambda mark: -mark.row)
        best: tuple[float, list[Mark], int] = CHANCE, [], 0
        if len(lane) >= MIN_REPEATS - 1 and len(self.trains) < MAX_TRAINS:
            behind = [head.row - mark.row for mark in lane]
            for partner in range(min(MAX_PARTNERS, len(lane) - 2)):
                for step in range(1, MAX_STEP + 1):
                    if behind[partner] < step * max(MIN_PERIOD_ROWS, 2 * head.length):
                        break
                    links, leeway, turns = _follow(behind, partner, step)
                    if len(links) >= MIN_REPEATS - 1 and not _rests_on_a_stray(turns):
                        chain = [head, *(lane[index] for index in links)]
                        if (chance := self._chance(chain, leeway, lane, width_px)) < best[0]:
                            best = chance, chain, turns[-1]
        _, chain, whole_turns = best
        if not chain:
            self._remember(head, lane)
            return None
        self.marks = [mark for mark in self.marks if mark not in chain]
        self.found += 1
        self.trains.append(Train(self.found, chain[-1], head, whole_turns, len(chain)))
        return self.trains[-1]

    def _chance(self, chain: list[Mark], leeway_rows: list[float], lane: list[Mark], width_px: int) -> float:
        """How often random defects would fit as well: the product, over the links, of the number expected as near."""
        head, tail = chain[0], chain[-1]
        leeway_px = [2 * (a.offset(b) + BLUR_PX) for a, b in pairwise(chain)]
        # Only defects that are about as like the head in size as its repeats could have stood in for them.
        likeness = 1.5 * max(map(head.unlikeness, chain)) + 2 * BLUR_PX
        others = [mark for mark in lane if head.unlikeness(mark) <= likeness and mark not in chain]
        alike = sum(head.unlikeness(mark) <= likeness for mark in self.marks) - len(leeway_px)
        span, narrow_px = head.row - tail.row, max(leeway_px)
        # Defects gather in lanes and in bursts, so take the highest of several densities.
        remembered_rows = head.row - min([mark.row for mark in self.marks])
        density = (alike + 1) / (remembered_rows * max(width_px, 1))
        for lane_px in narrow_px, 2 * LANE_PX:
            distances = [head.row - mark.row for mark in others if 2 * head.offset(mark) <= lane_px]
            for count, distance in enumerate(distances, 1):  # the last is not wholly within its own distance
                density = max(density, (count - 0.5) / (max(span, distance) * lane_px))
        surprise = -sum(log(min(1, density * rows * px)) for rows, px in zip(leeway_rows, leeway_px, strict=True))
        # The tail of a product of uniform variables, so that many loose links do not add up to a tight chain.
        return exp(-surprise) * sum(surprise**k / factorial(k) for k in range(len(leeway_px)))

    def _remember(self, mark: Mark, lane: list[Mark]) -> None:
        if len(lane) >= MAX_LANE:  # a busy lane forgets its own past, not that of the others
            del self.marks[bisect_left(self.marks, lane[-1])]
        insort(self.marks, mark)
        if len(self.marks) > MAX_MARKS:
            cutoff = sorted(mark.row for mark in self.marks)[MAX_MARKS // 8]
            self.marks = [mark for mark in self.marks if mark.row > cutoff]


def _slack_rows(period_rows: float, turns: float) -> float:
    """The strip slips and stretches a little in every turn."""
    return 8 + 0.02 * period_rows * sqrt(turns)


def _follow(behind: list[int], partner: int, step: int) -> tuple[list[int], list[float], list[int]]:
    """Go back from the head by whole periods, given that ``partner`` lies ``step`` of them behind it.

    Returns the links, the stretch of rows in which a random defect would have done as well as each, and the turns
    from the head to itself and to each.
    """
    links, leeway, turns = [partner], [float(behind[partner] * step**2)], [0, step]
    while len(links) < 8:
        reached = behind[links[-1]]
        period = reached / turns[-1]
        link, link_turns, least = 0, 0, inf
        for index in range(links[-1] + 1, len(behind)):
            skipped = round((behind[index] - reached) / period)
            if skipped > (link_turns or MAX_STEP):
                break
            error = abs(behind[index] - reached - skipped * period)
            if skipped and error < least and error <= _slack_rows(period, skipped):
                link, link_turns, least = index, skipped, error
        if not link:
            break
        links.append(link)
        leeway.append(2 * (least + BLUR_PX) * link_turns**2)  # a missed repeat counts against the chain
        turns.append(turns[-1] + link_turns)
    return links, leeway, turns


def _rests_on_a_stray(turns: list[int]) -> bool:
    """Whether the chain has a longer period once a single link, which may be an unrelated defect, is left out."""
    rests = (turns[:index] + turns[index + 1 :] for index in range(len(turns)))
    needed = 1 if len(turns) > MIN_REPEATS else 2
    return any(gcd(*(turn - rest[0] for turn in rest)) > needed for rest in rests)
