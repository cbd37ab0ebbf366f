"""Generated coils with known defects, for the demo, the benchmarks and the tests.

    coil = Coil(width=2048, rows=10_000, seed=1).with_defects(20)
    coil.save("coil.npy")
    score = match(coil.defects, [(event["rows"], event["cols"]) for event in defect_events])

A row depends only on the coil and on its number, so any part can be rendered alone, in constant memory.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from stripscan.stages.messages import TILE, Range

KINDS = ("pit", "inclusion", "patch", "crease", "scratch", "hole", "notch", "stain", "roll_mark")
_OPENINGS = ("hole", "notch")
# Each texture is a sum of blurred noises: (share of the variance, blur along the strip, blur across), in pixels.
TEXTURES = {
    "white": ((1.0, 0.0, 0.0),),
    "grain": ((0.3, 0.0, 0.0), (0.7, 1.2, 1.2)),
    "brushed": ((0.4, 0.0, 0.0), (0.6, 12.0, 0.8)),
    "mottled": ((0.55, 0.0, 0.0), (0.3, 2.0, 2.0), (0.15, 10.0, 10.0)),
}
# Two fields of these shapes repeat out of step, so that their sum does not repeat for 320,000 rows.
_FIELD_SHAPES = ((512, 1000), (625, 1152))
_CLEARANCE_PX = 90  # between planted defects, so that each is a defect of its own

Box = tuple[Sequence[int], Sequence[int]]


@dataclass(frozen=True)
class Planted:
    """A known defect and its box. A hole or a notch shows the background, whatever its contrast."""

    kind: str
    rows: Range
    cols: Range
    contrast: float = -0.3

    def cover(self, row0: int, row1: int) -> np.ndarray:
        """How much of each pixel it covers, from 0 to 1, for these rows of the coil and the box's columns."""
        height, width = self.rows[1] - self.rows[0], self.cols[1] - self.cols[0]
        if self.kind in ("scratch", "crease"):
            return np.ones((row1 - row0, width), np.float32)
        y = (2 * (np.arange(row0, row1, dtype=np.float32)[:, None] - self.rows[0]) + 1) / height - 1
        x = (2 * np.arange(width, dtype=np.float32) + 1) / width - 1
        radius = np.hypot(y, x)
        if self.kind in ("patch", "stain"):
            angle = np.arctan2(y, x) + self.rows[0] % 7
            radius /= 0.9 + 0.06 * np.sin(3 * angle) + 0.04 * np.sin(5 * angle + self.cols[0])
        softness = {"stain": 0.4, "patch": 0.04}.get(self.kind, 2 / min(height, width))
        cover: np.ndarray = np.clip((1 - radius) / softness + (self.kind not in ("patch", "stain")) / 2, 0, 1)
        return cover.astype(np.float32)


@dataclass(frozen=True)
class Coil:
    """A coil as a line-scan camera would see it. Brightnesses are shares of white; the rest, of the brightness."""

    width: int = 2048
    rows: int = 10_000
    seed: int = 0
    bits: int = 8  # more than 8 gives uint16
    texture: str = "grain"
    roughness: float = 0.03  # the texture's standard deviation
    level: float = 0.5
    background: float = 0.06
    margins: tuple[float, float] = (0.06, 0.06)  # share of the width beside each edge; 0 puts the edge out of view
    wander_px: float = 15.0
    vignetting: float = 0.3  # light lost at the image's sides
    drift: float = 0.08
    column_pattern: float = 0.01
    defects: tuple[Planted, ...] = ()

    @property
    def white(self) -> int:
        return (1 << self.bits) - 1

    def edges(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The columns of the left and right edge in these rows."""
        sway = 0.75 * np.sin(rows / 900 + self.seed) + 0.25 * np.sin(rows / 310 + 2 * self.seed)
        left, right = (
            share * self.width + sign * min(self.wander_px, share * self.width / 2) * sway
            for share, sign in zip(self.margins, (1, -1), strict=True)
        )
        return left, self.width - right

    def render(self, row0: int, row1: int) -> np.ndarray:
        """Return these rows of the picture."""
        rows = np.arange(row0, row1)
        first, second = self._fields
        picture = first[rows % len(first)]
        picture += second[rows % len(second)]
        behind = np.float32(self.background / self.level)
        covers = list(self._covers(row0, row1))
        for defect, part, cover in covers:
            if defect.kind not in _OPENINGS:
                picture[part] *= 1 + defect.contrast * cover
        left, right = self.edges(rows)
        for view, edge in ((picture, left), (picture[:, ::-1], self.width - right)):
            side = view[:, : int(np.ceil(edge.max(initial=0)))]
            outside = np.clip(edge[:, None].astype(np.float32) - np.arange(side.shape[1], dtype=np.float32), 0, 1)
            side += outside * (behind + 0.15 * (side - 1) - side)
        for defect, part, cover in covers:
            if defect.kind in _OPENINGS:
                picture[part] += cover * (behind - picture[part])
        picture *= self._light
        picture *= (1 + self.drift * np.sin(rows / 2500 + 3 * self.seed)).astype(np.float32)[:, None]
        picture += 0.5
        return np.clip(picture, 0, self.white, out=picture).astype(np.uint8 if self.bits <= 8 else np.uint16)

    def frames(self, height: int = TILE) -> Iterator[np.ndarray]:
        """The whole picture, ``height`` rows at a time."""
        for row0 in range(0, self.rows, height):
            yield self.render(row0, min(row0 + height, self.rows))

    def mask(self, row0: int, row1: int) -> np.ndarray:
        """The truth for these rows: 0 is no defect, and k is a defect of the kind ``KINDS[k - 1]``."""
        mask = np.zeros((row1 - row0, self.width), np.uint8)
        for defect, part, cover in self._covers(row0, row1):
            mask[part][cover >= 0.5] = KINDS.index(defect.kind) + 1
        left, right = self.edges(np.arange(row0, row1)[:, None])
        centres = np.arange(self.width) + 0.5
        mask[(centres < left) | (centres > right)] = 0
        return mask

    def save(self, path: str | Path) -> Path:
        """Write the coil as a .npy strip."""
        with Path(path).open("wb") as file:
            header = {"descr": self.render(0, 1).dtype.str, "fortran_order": False, "shape": (self.rows, self.width)}
            np.lib.format.write_array_header_1_0(file, header)
            for frame in self.frames():
                file.write(frame.data)
        return Path(path)

    def with_defects(self, count: int, kinds: Sequence[str] = KINDS) -> "Coil":
        """Add ``count`` defects, taking the kinds in turn, at random places clear of each other.

        A roll mark counts once, and is planted up to six times, a period apart. A defect that finds no room is left
        out, so ``defects`` is the truth.
        """
        random = np.random.default_rng([self.seed, len(self.defects), 1])
        defects = list(self.defects)
        boxes = np.zeros((len(defects) + 6 * count, 4), np.int64)
        boxes[: len(defects)] = self._boxes
        for index in range(count):
            for _ in range(50):
                group = self._draw(kinds[index % len(kinds)], random)
                taken = boxes[: len(defects)]
                if not any(_touching(taken, (new.rows, new.cols), _CLEARANCE_PX).any() for new in group):
                    for new in group:
                        boxes[len(defects)] = *new.rows, *new.cols
                        defects.append(new)
                    break
        return replace(self, defects=tuple(sorted(defects, key=lambda defect: defect.rows)))

    def with_suspect_share(self, share: float) -> "Coil":
        """Add one small defect well inside each of this share of the picture's tiles, as far as they are on strip."""
        random = np.random.default_rng([self.seed, 2])
        left, right = self.edges(np.arange(0, self.rows, 50))
        across = [col for col in range(0, self.width, TILE) if left.max() <= col + 40 and col + 160 <= right.min()]
        places = [(row, col) for row in range(0, self.rows - TILE + 1, TILE) for col in across]
        count = min(len(places), round(share * -(-self.rows // TILE) * -(-self.width // TILE)))
        defects = list(self.defects)
        for index in sorted(random.choice(len(places), count, replace=False)):
            kind = KINDS[index % 2]
            height, width, contrast = _size(kind, random)
            row, col = (
                int(start + random.integers(50, 151 - size))
                for start, size in zip(places[index], (height, width), strict=True)
            )
            defects.append(Planted(kind, (row, row + height), (col, col + width), contrast))
        return replace(self, defects=tuple(defects))

    def _draw(self, kind: str, random: np.random.Generator) -> list[Planted]:
        height, width, contrast = _size(kind, random)
        height = min(height, self.rows // 2)
        row = int(random.integers(0, self.rows - height + 1))
        starts = [row]
        if kind == "roll_mark":
            starts = list(range(row, self.rows - height + 1, int(random.integers(500, 1500))))[:6]
        left, right = self.edges(np.arange(row, starts[-1] + height))
        first, last = int(left.max()) + 12, int(right.min()) - 12
        if kind == "notch":
            edges = [int(edge.mean()) for edge, share in zip((left, right), self.margins, strict=True) if share]
            if not edges:
                return []
            edge = int(random.choice(edges))
            depth = min(width, edge, self.width - edge)
            return [Planted(kind, (row, row + height), (edge - depth, edge + depth), contrast)]
        width = min(width, (last - first) * (5 if kind == "crease" else 2) // 5)
        if width < 1 or height < 1:
            return []
        col = int(random.integers(first, last - width + 1))
        return [Planted(kind, (start, start + height), (col, col + width), contrast) for start in starts]

    def _covers(self, row0: int, row1: int) -> Iterator[tuple[Planted, tuple[slice, slice], np.ndarray]]:
        for index in np.flatnonzero((self._boxes[:, 0] < row1) & (self._boxes[:, 1] > row0)):
            defect = self.defects[index]
            first, last = max(row0, defect.rows[0]), min(row1, defect.rows[1])
            yield defect, (slice(first - row0, last - row0), slice(*defect.cols)), defect.cover(first, last)

    @cached_property
    def _boxes(self) -> np.ndarray:
        return np.array([(*defect.rows, *defect.cols) for defect in self.defects], np.int64).reshape(-1, 4)

    @cached_property
    def _fields(self) -> list[np.ndarray]:
        random = np.random.default_rng([self.seed, 3])
        fields = []
        for height, period in _FIELD_SHAPES:
            along, across = np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(period)
            power = np.zeros((height, len(across)))
            for share, blur_along, blur_across in TEXTURES[self.texture]:
                part = np.exp(-4 * np.pi**2 * ((along * blur_along) ** 2 + (across * blur_across) ** 2))
                power += share * part / part.mean()
            noise = np.fft.irfft2(np.fft.rfft2(random.standard_normal((height, period))) * np.sqrt(power))
            field = (0.5 + noise * (self.roughness / np.sqrt(2) / noise.std())).astype(np.float32)
            fields.append(np.ascontiguousarray(field[:, np.arange(self.width) % period]))
        return fields

    @cached_property
    def _light(self) -> np.ndarray:
        pattern = 1 + self.column_pattern * np.random.default_rng([self.seed, 4]).standard_normal(self.width)
        falloff = 1 - self.vignetting * np.linspace(-1, 1, self.width) ** 2
        return (self.white * self.level * pattern * falloff).astype(np.float32)


def _size(kind: str, random: np.random.Generator) -> tuple[int, int, float]:
    """A random height, width and contrast for this kind."""
    heights, widths, contrasts, dark_share = {
        "pit": ((6, 14), (6, 14), (0.3, 0.6), 0.8),
        "inclusion": ((30, 90), (8, 20), (0.14, 0.3), 1.0),
        "patch": ((150, 600), (150, 600), (0.18, 0.4), 0.7),
        "crease": ((3, 8), (600, 4000), (0.18, 0.4), 0.5),
        "scratch": ((300, 2500), (2, 6), (0.2, 0.5), 0.3),
        "hole": ((16, 60), (16, 90), (0.9, 0.9), 1.0),
        "notch": ((40, 300), (20, 80), (0.9, 0.9), 1.0),
        "stain": ((120, 400), (120, 400), (0.16, 0.3), 0.7),
        "roll_mark": ((14, 30), (14, 30), (0.22, 0.4), 0.5),
    }[kind]
    sign = -1 if random.random() < dark_share else 1
    return int(random.integers(*heights)), int(random.integers(*widths)), sign * float(random.uniform(*contrasts))


def _touching(boxes: np.ndarray, box: Box, slack_px: int) -> np.ndarray:
    (row0, row1), (col0, col1) = box
    before = (boxes[:, 0] < row1 + slack_px) & (boxes[:, 2] < col1 + slack_px)
    return before & (boxes[:, 1] > row0 - slack_px) & (boxes[:, 3] > col0 - slack_px)


@dataclass(frozen=True)
class Match:
    """Found against planted."""

    once: list[Planted]
    repeated: list[Planted]  # touched by more than one found box
    missed: list[Planted]
    false: list[Box]  # found boxes that touch nothing planted


def match(planted: Sequence[Planted], found: Iterable[Box], slack_px: int = 8) -> Match:
    """Compare found boxes, each ``(rows, cols)``, with the planted ones."""
    boxes = np.array([(*defect.rows, *defect.cols) for defect in planted], np.int64).reshape(-1, 4)
    counts = np.zeros(len(planted), np.int64)
    false = []
    for box in found:
        touched = _touching(boxes, box, slack_px)
        counts += touched
        if not touched.any():
            false.append(box)
    once, repeated, missed = (
        [planted[i] for i in np.flatnonzero(which).tolist()] for which in (counts == 1, counts > 1, counts == 0)
    )
    return Match(once, repeated, missed, false)
