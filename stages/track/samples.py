"""The decimated band that the tracker works on."""

from functools import lru_cache

import numpy as np

from stripscan.stages.messages import Band
from stripscan.stages.track.kernels import CELL_ROWS, SAMPLE_ROWS, cell_means


class Samples:
    """A band's sampled rows and its cells, on a grid that is aligned with the band's own first row."""

    def __init__(self, band: Band) -> None:
        self.pixels = np.ascontiguousarray(band.pixels)
        self.height, self.width = self.pixels.shape
        self.white = band.white
        self.row0 = band.row0 - band.above  # of the pixels, in the coil
        # The grid's first row in the pixels; the sampled rows, two to a row of cells; the cells that are not margin.
        self.top, self.rows, self.own = _grid(band.above, band.rows, self.height)
        self.cells = cell_means(self.pixels, self.rows, 1 / band.white)  # white is 1

    def scaled(self, cell_rows: np.ndarray) -> np.ndarray:
        """A row of pixels from each of these rows of cells, with white as 1."""
        scaled: np.ndarray = self.pixels[self.rows[2 * cell_rows]] * np.float32(1 / self.white)
        return scaled


@lru_cache(maxsize=8)
def _grid(above: int, rows: int, height: int) -> tuple[int, np.ndarray, slice]:
    before, after = -(-above // CELL_ROWS), -(-(height - above) // CELL_ROWS)
    top = above - before * CELL_ROWS
    places = np.arange(top + SAMPLE_ROWS // 2, top + (before + after) * CELL_ROWS, SAMPLE_ROWS)
    return top, places.clip(0, height - 1), slice(before, before - (-rows // CELL_ROWS))
