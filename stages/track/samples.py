"""The decimated band that the tracker works on."""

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
        before, after = -(-band.above // CELL_ROWS), -(-(band.rows + band.below) // CELL_ROWS)
        self.top = band.above - before * CELL_ROWS  # the grid's first row, in the pixels
        places = np.arange(self.top + SAMPLE_ROWS // 2, self.top + (before + after) * CELL_ROWS, SAMPLE_ROWS)
        self.rows = np.minimum(np.maximum(places, 0), self.height - 1)
        self.cells = cell_means(self.pixels, self.rows, 1 / band.white)  # white is 1
        self.own = slice(before, before - (-band.rows // CELL_ROWS))  # the rows of cells that are not margin
