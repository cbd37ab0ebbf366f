"""A labelled picture, which is what the trained detectors learn from."""

import numpy as np
from msgspec import Struct

LEVEL_STEP = 8


class Example(Struct):
    """A picture of any size and its labels."""

    name: str
    pixels: np.ndarray  # (height, width), uint8 or uint16
    white: int  # the value of a saturated pixel
    labels: np.ndarray  # the same shape, uint8: 0 is clean, and k a defect of class k
    colour: np.ndarray | None = None  # (height, width, 3) uint8 RGB
    level: np.ndarray | None = None  # float32, at every LEVEL_STEP pixels: what clean strip would read, from 0 to 1

    @property
    def grey(self) -> np.ndarray:
        """The pixels as float32, from 0 for black to 1 for saturated."""
        grey: np.ndarray = self.pixels * np.float32(1 / self.white)
        return grey
