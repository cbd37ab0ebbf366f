"""What a detector is."""

from abc import ABC, abstractmethod

import numpy as np
from msgspec import Struct

Arrays = dict[str, np.ndarray]


class Tiles(Struct):
    """A batch of tiles, C-contiguous and read-only. A tile's result never depends on the others."""

    grey: np.ndarray  # (n, 200, 200) float32; 0 is black and 1 saturated
    level: np.ndarray | None = None  # the same shape: what clean strip would read there; None for a lone picture
    colour: np.ndarray | None = None  # (n, 200, 200, 3) uint8 RGB


class Maps(Struct):
    """A detector's answer, for a batch (n, 200, 200) or for one picture (height, width)."""

    saliency: np.ndarray  # uint8
    classes: np.ndarray | None = None  # uint8: k names class_names[k - 1], and 0 is "unknown"


class Detector(ABC):
    """Three steps, run by the features, solve and segment stages. What passes between them may cross processes."""

    class_names: tuple[str, ...] = ()
    #: Saliency at or above this is a defect. None: maps are relative to their tile, so Otsu's threshold shapes a
    #: defect and the contrast against the strip's noise has to confirm it.
    threshold: int | None = None
    #: The screen's threshold is multiplied by this, so that it hides nothing the detector can see; 0 turns it off.
    screen_factor: float = 1.0

    @abstractmethod
    def features(self, tiles: Tiles) -> Arrays: ...

    @abstractmethod
    def solve(self, features: Arrays) -> Arrays: ...

    @abstractmethod
    def maps(self, solved: Arrays) -> Maps: ...

    def photograph(self, colour: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """The saliency and the verdict for a whole RGB picture, or None to have it cut into tiles like a strip."""
        return None

    def __call__(self, tiles: Tiles) -> Maps:
        return self.maps(self.solve(self.features(tiles)))
