"""Labelled pictures as a run shows them to a detector, through the run's own stages."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from stripscan.stages.config import Config
from stripscan.stages.detect.example import LEVEL_STEP, Example
from stripscan.stages.detect.interface import Arrays, Detector, Maps, Tiles
from stripscan.stages.messages import TILE
from stripscan.stages.tile.stage import Tile
from stripscan.stages.track.stage import Track
from stripscan.tools.segmentation import picture_bands


class Cut(NamedTuple):
    """One tile that the detector would be given."""

    tile: Tiles  # a batch of one
    place: tuple[slice, slice]  # in the picture
    inspected: np.ndarray  # bool, the shape of that place: on the strip and in no gap

    def crop(self, picture: np.ndarray) -> np.ndarray:
        """The part of a tile-sized picture that is not padding."""
        return picture[: self.inspected.shape[0], : self.inspected.shape[1]]


class _Screen(Detector):
    """Stands in for a detector where the tile stage asks only how loose the screen must be."""

    def __init__(self, factor: float) -> None:
        self.screen_factor = factor

    def features(self, tiles: Tiles) -> Arrays:
        raise NotImplementedError

    def solve(self, features: Arrays) -> Arrays:
        raise NotImplementedError

    def maps(self, solved: Arrays) -> Maps:
        raise NotImplementedError


def cuts(example: Example, config: Config, screen_factor: float = 0) -> Iterator[Cut]:
    """The tiles that pass the screen, which by default is off."""
    track, stage = Track(config), Tile(config, _Screen(screen_factor))
    for band in picture_bands(example.pixels, example.colour, example.white, config):
        suspects = stage.process(track.process(band))
        if (tiles := suspects.tiles) is None or (cutouts := suspects.cutouts) is None:
            continue
        for index, position in enumerate(cutouts.analysed):
            col0 = cutouts.columns[position] * TILE
            width = min(TILE, suspects.width - col0)
            yield Cut(
                Tiles(*(None if a is None else a[index : index + 1] for a in (tiles.grey, tiles.level, tiles.colour))),  # type: ignore[arg-type]
                np.s_[band.row0 : band.row0 + band.rows, col0 : col0 + width],
                cutouts.inspected[: band.rows, position * TILE :][:, :width] > 0,
            )


def run_map(example: Example, of_tiles: Callable[[Tiles], np.ndarray], config: Config) -> np.ndarray:
    """A uint8 map of the picture, put together from those tiles. It is 0 where nothing was inspected."""
    whole = np.zeros_like(example.labels)
    for cut in cuts(example, config):
        whole[cut.place] = cut.crop(of_tiles(cut.tile)[0]) * cut.inspected
    return whole


def as_strip(example: Example, config: Config) -> Example | None:
    """The picture put together again from those tiles, with its clean level. None if it is not taken as strip."""
    grey, level = np.zeros((2, *example.labels.shape), np.float32)
    labels, covered = np.zeros_like(example.labels), np.zeros(example.labels.shape, bool)
    for cut in cuts(example, config):
        if cut.tile.level is None:
            return None
        grey[cut.place], level[cut.place] = cut.crop(cut.tile.grey[0]), cut.crop(cut.tile.level[0])
        labels[cut.place], covered[cut.place] = example.labels[cut.place] * cut.inspected, True
    if not covered.any():
        return None
    rows, cols = (np.flatnonzero(covered.any(axis)) for axis in (1, 0))
    grey[~covered] = level[~covered] = level[covered].mean()
    box = np.s_[rows[0] : rows[-1] + 1, cols[0] : cols[-1] + 1]
    pixels = (grey[box] * example.white).round().astype(example.pixels.dtype)
    coarse_level = level[box][::LEVEL_STEP, ::LEVEL_STEP].copy()
    return Example(example.name, pixels, example.white, labels[box].copy(), level=coarse_level)
