"""Endless random training tiles, cut from pictures of any size and varied as a line would vary them."""

from collections import deque
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from stripscan.stages.detect.example import LEVEL_STEP, Example
from stripscan.stages.detect.net.inputs import CHANNELS, detail_of, mean_and_spread, network_input
from stripscan.stages.detect.padding import mirrored
from stripscan.stages.messages import TILE

_DEFECT_SHARE = 0.55  # of tiles are aimed at a defect, however rare defects are
_HARD_SHARE = 0.15  # at clean places that lately fooled the network
_GRID_SHARE = 0.2  # are cut exactly as a run cuts them, with its mirroring at the picture's side and end
_MIXED_SHARE = 0.5  # are blended with clean surface, if the data set has any
_SEAM_SHARE = 0.25  # of those with a small defect show it at a side or corner
_SMALL_PX = 400
_ANCHORS = 64  # places kept for each picture


class Crops:
    """Draws batches. Nothing is turned by more than a few degrees: along and across the strip mean different things."""

    def __init__(self, examples: Sequence[Example], seed: int) -> None:
        self._examples = examples
        self._random = np.random.default_rng(seed)
        self._anchors = [self._places_on_defects(example.labels) for example in examples]
        self._defective = [index for index, anchors in enumerate(self._anchors) if len(anchors)]
        self._clean = [example for example in examples if not example.labels.any()]
        self._clean_ids = set(map(id, self._clean))
        areas = np.array([max(example.labels.size, TILE * TILE) for example in examples], float)
        self._cumulative_area = np.cumsum(areas) / areas.sum()
        self._hard: deque[tuple[Example, np.ndarray]] = deque(maxlen=200)
        self._places: list[tuple[Example, np.ndarray]] = []  # of the last batch

    def batch(self, count: int, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Inputs (count, CHANNELS, size, size) and labels (count, size, size): windows on whole tiles."""
        inputs = np.empty((count, CHANNELS, size, size), np.float32)
        labels = np.empty((count, size, size), np.uint8)
        whole = np.empty((CHANNELS, TILE, TILE), np.float32)
        self._places = [self._choose() for _ in range(count)]
        for slot, (example, centre) in enumerate(self._places):
            cut = self._grid_tile if self._random.random() < _GRID_SHARE else self._warped_tile
            pixels, tile_labels, middle = cut(example, centre)
            grey = np.multiply(pixels, 1 / example.white, dtype=np.float32)
            level = self._clean_level(example, middle, grey, tile_labels)
            mixed = self._clean and self._random.random() < _MIXED_SHARE
            relit = self._relight(self._mix(grey) if mixed else self._roughen(grey), flat=level is not None)
            if level is not None:
                level *= self._random.normal(1, 0.02) * cv2.mean(relit)[0] / max(cv2.mean(grey)[0], 1e-3)
                if self._random.random() < 0.15:
                    tile_labels = self._add_edge(relit, tile_labels, level)
            network_input(relit, level, whole)
            top, left = self._window(tile_labels, size, has_seams=example.labels.size > TILE * TILE)
            inputs[slot] = whole[:, top : top + size, left : left + size]
            labels[slot] = tile_labels[top : top + size, left : left + size]
        return inputs, labels

    def fooled_by(self, slots: Iterable[int]) -> None:
        """Note the clean tiles of the last batch in which the network saw a defect, to draw them again.

        Only clean pictures count: beside a labelled defect, fainter ones often go unlabelled.
        """
        self._hard.extend(self._places[slot] for slot in slots if id(self._places[slot][0]) in self._clean_ids)

    def _places_on_defects(self, labels: np.ndarray) -> np.ndarray:
        """(x, y) of defect pixels. A pit gets as many as a patch."""
        count, parts, boxes, _ = cv2.connectedComponentsWithStats((labels > 0).view(np.uint8))
        places = []
        for part in self._random.permutation(np.arange(1, count))[:_ANCHORS]:
            left, top, width, height, _ = boxes[part]
            inside = np.argwhere(parts[top : top + height, left : left + width] == part)[:, ::-1]
            places.append(self._random.choice(inside, max(_ANCHORS // count, 4)) + np.array([left, top]))
        return np.concatenate(places) if places else np.empty((0, 2))

    def _choose(self) -> tuple[Example, np.ndarray]:
        """A picture and the (x, y) in it of a tile's centre."""
        random = self._random
        draw = random.random()
        if draw > 1 - _HARD_SHARE and len(self._hard) > 20:
            return self._hard[random.integers(len(self._hard))]
        if draw < _DEFECT_SHARE:
            index = self._defective[random.integers(len(self._defective))]
            centre = random.choice(self._anchors[index]) + random.uniform(-0.4 * TILE, 0.4 * TILE, 2)
        else:
            index = int(np.searchsorted(self._cumulative_area, random.random()))
            centre = random.random(2) * self._examples[index].labels.shape[::-1]
        return self._examples[index], centre

    def _grid_tile(self, example: Example, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        left, top = (centre.clip(0, np.array(example.labels.shape[::-1]) - 1) // TILE * TILE).astype(int)
        flips = tuple(slice(None, None, step) for step in self._random.choice([-1, 1], 2))
        pixels, labels = (part[top : top + TILE, left : left + TILE] for part in (example.pixels, example.labels))
        return mirrored(pixels)[flips], mirrored(labels)[flips], np.array([left, top]) + TILE / 2

    def _warped_tile(self, example: Example, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        random = self._random
        linear = np.diag(random.choice([-1.0, 1.0], 2))
        warped = random.random() < 0.8  # the rest keep the sensor's own noise, which resampling smooths
        if warped:
            angle = random.normal(0, 0.07)
            turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
            linear = turn @ linear * np.exp(random.uniform(-0.2, 0.15) + random.uniform(-0.15, 0.15, 2))
        extent = np.array(example.labels.shape[::-1])
        reach = np.minimum(np.abs(linear.diagonal()) * TILE / 2 - random.uniform(0, 25, 2), extent / 2)
        middle = np.clip(centre, reach, extent - reach)
        shift = middle - linear @ (TILE / 2, TILE / 2)
        matrix = np.column_stack([linear, shift if warped else shift.round()])

        def warp(picture: np.ndarray, interpolation: int) -> np.ndarray:
            flags = interpolation | cv2.WARP_INVERSE_MAP
            return cv2.warpAffine(picture, matrix, (TILE, TILE), flags=flags, borderMode=cv2.BORDER_REFLECT)

        pixels = warp(example.pixels, cv2.INTER_LINEAR if warped else cv2.INTER_NEAREST)
        return pixels, warp(example.labels, cv2.INTER_NEAREST), middle

    def _window(self, labels: np.ndarray, size: int, *, has_seams: bool) -> np.ndarray:
        """The top left corner of a window on a tile. Some cut through a pit, as the seams between tiles do."""
        random = self._random
        # Windows that would overhang are pushed back, so that the tile's rim gets its share.
        corner = random.integers(-size // 4, TILE - size + size // 4, 2)
        if has_seams and 0 < np.count_nonzero(labels) < _SMALL_PX and random.random() < _SEAM_SHARE:
            on_defect = np.array(divmod(random.choice(np.flatnonzero(labels)), TILE))
            corner = np.where(on_defect < TILE // 2, on_defect - 2, on_defect + 3 - size)
        inside: np.ndarray = corner.clip(0, TILE - size)
        return inside

    def _mix(self, grey: np.ndarray) -> np.ndarray:
        """Fade a tile into another's clean texture, so that a few defects cannot be learnt by their surroundings."""
        other = self._clean[self._random.integers(len(self._clean))]
        texture = self._warped_tile(other, self._random.random(2) * other.labels.shape[::-1])[0].astype(np.float32)
        (mean, spread), (other_mean, other_spread) = mean_and_spread(grey), mean_and_spread(texture)
        kept = self._random.uniform(0.65, 0.95)
        added = (1 - kept**2) ** 0.5 * min(1 / other.white, 1.3 * spread / max(other_spread, 1e-6))
        return cv2.addWeighted(grey, kept, texture, added, mean * (1 - kept) - other_mean * added)

    def _roughen(self, grey: np.ndarray) -> np.ndarray:
        """Now and then, add a random grain, so that defects are also met on rougher surfaces than their own."""
        random = self._random
        if random.random() > 0.35:
            return grey
        cells = (TILE / np.exp(random.uniform(0, 3, 2))).astype(int)
        grain = cv2.resize(random.standard_normal(cells, np.float32), (TILE, TILE))
        return cv2.scaleAdd(grain, random.uniform(0, 0.7) * mean_and_spread(detail_of(grey))[1], grey)

    def _relight(self, grey: np.ndarray, *, flat: bool) -> np.ndarray:
        """Vary contrast, exposure and shading. Where the clean level is known, strong shading would be a stain."""
        random = self._random
        mean = cv2.mean(grey)[0]
        contrast = float(np.exp(random.triangular(-0.5 if flat else -1, 0, 0.35)))
        gain = min(np.exp(random.uniform(-0.4, 0.3)), 0.9 / (mean + 0.01))
        unevenness = random.uniform(0, 0.02 if flat else 0.25) * (random.random() < 0.7)
        light = gain * np.exp(unevenness * (random.normal(0, 1, (1, 3)) + random.normal(0, 0.3, (3, 3))))
        smooth_light = cv2.resize(
            cv2.resize(light.astype(np.float32), (12, 12), interpolation=cv2.INTER_CUBIC), grey.shape
        )
        relit: np.ndarray = (grey * contrast + mean * (1 - contrast)) * smooth_light
        return relit.clip(0, 1)

    def _clean_level(self, example: Example, middle: np.ndarray, grey: np.ndarray, labels: np.ndarray) -> float | None:
        """A strip tells the detector its clean level. A network trained on lone pictures must be ready for that."""
        if example.level is not None:
            left, top = np.maximum(middle - TILE / 2, 0).astype(int) // LEVEL_STEP
            return float(example.level[top : top + TILE // LEVEL_STEP, left : left + TILE // LEVEL_STEP].mean())
        if self._random.random() < 0.3 and not labels.all():
            return cv2.mean(grey, (labels == 0).view(np.uint8))[0]
        return None

    def _add_edge(self, grey: np.ndarray, labels: np.ndarray, level: float) -> np.ndarray:
        """Beside the strip's edge, a run shows the detector the clean level with no texture. Returns new labels."""
        col = self._random.integers(4, TILE - 4)
        beside = np.s_[:, :col] if self._random.random() < 0.5 else np.s_[:, col:]
        labels = labels.copy()
        grey[beside], labels[beside] = level, 0
        return labels
