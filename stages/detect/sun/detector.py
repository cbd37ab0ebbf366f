"""SUN as a detector."""

import msgspec
import numpy as np

from stripscan.stages.detect.interface import Arrays, Tiles
from stripscan.stages.detect.sun.features import measure, measure_photograph
from stripscan.stages.detect.sun.statistics import Saliency, Weights
from stripscan.stages.detect.trained import TrainedDetector
from stripscan.stages.messages import TILE

_GREYS_PER_NAT = 32  # about the slope of the saliency map against log S


class Sun(TrainedDetector):
    """Looks up how much likelier each pixel's features are on a defect than anywhere."""

    def _load(self, weights: bytes) -> None:
        try:
            self._weights = msgspec.json.decode(weights, type=Weights)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(error) from None
        self.threshold = self._weights.tiles.outline
        self._saliency = Saliency(self._weights.tiles)

    def features(self, tiles: Tiles) -> Arrays:
        names = self._saliency.floors
        result: Arrays = {name: np.empty((len(tiles.grey), TILE // 2, TILE // 2), np.uint8) for name in names}
        for index, grey in enumerate(tiles.grey):
            level, colour = (None if batch is None else batch[index] for batch in (tiles.level, tiles.colour))
            on_strip = None if level is None else grey[::2, ::2] != level[::2, ::2]  # the rest was filled in
            for name, bins in self._saliency.bins(measure(grey, level, colour, names), on_strip).items():
                result[name][index] = bins
        return result

    def solve(self, features: Arrays) -> Arrays:
        return {"log_saliency": self._saliency.log_saliency(features)}

    def _draw(self, solved: Arrays, index: int) -> tuple[np.ndarray, np.ndarray]:
        picture = self._saliency.picture(solved["log_saliency"][index], (TILE, TILE))
        return picture, np.subtract(picture, self.threshold, dtype=np.float32) / _GREYS_PER_NAT

    def photograph(self, colour: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        if self._weights.photographs is None:
            return None
        saliency = Saliency(self._weights.photographs)
        log_saliency = saliency.log_saliency(saliency.bins(measure_photograph(colour, saliency.floors)))
        picture = saliency.picture(log_saliency, colour.shape[:2])
        return picture, picture >= self._weights.photographs.outline
