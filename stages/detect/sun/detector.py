"""SUN as a detector."""

import msgspec
import numpy as np

from stripscan.stages.detect.interface import Arrays, Maps, Tiles
from stripscan.stages.detect.model import Model
from stripscan.stages.detect.sun.features import measure, measure_photograph
from stripscan.stages.detect.sun.statistics import Saliency, Weights
from stripscan.stages.detect.trained import TrainedDetector
from stripscan.stages.messages import TILE


class Sun(TrainedDetector):
    """Looks up how much likelier each pixel's features are on a defect than anywhere."""

    def _load(self, model: Model) -> None:
        try:
            self.weights = msgspec.json.decode(model.weights, type=Weights)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(error) from None
        self.threshold = model.description.threshold
        self._saliency = Saliency(self.weights.tiles)

    def features(self, tiles: Tiles) -> Arrays:
        names = self._saliency.floors
        result: Arrays = {name: np.empty((len(tiles.grey), TILE // 2, TILE // 2), np.uint8) for name in names}
        for index, grey in enumerate(tiles.grey):
            level, colour = (None if batch is None else batch[index] for batch in (tiles.level, tiles.colour))
            for name, bins in self._saliency.bins(measure(grey, level, colour, names)).items():
                result[name][index] = bins
        return result

    def solve(self, features: Arrays) -> Arrays:
        stacked = {name: bins.reshape(-1, TILE // 2) for name, bins in features.items()}
        if not len(next(iter(stacked.values()))):
            return {"log_saliency": np.empty((0, TILE // 2, TILE // 2), np.float32)}
        return {"log_saliency": self._saliency.log_saliency(stacked).reshape(-1, TILE // 2, TILE // 2)}

    def maps(self, solved: Arrays) -> Maps:
        return Maps(self.strengths(solved))

    def strengths(self, solved: Arrays) -> np.ndarray:
        pictures = [self._saliency.picture(one, (TILE, TILE)) for one in solved["log_saliency"]]
        return np.array(pictures, np.uint8).reshape(-1, TILE, TILE)

    def photograph(self, colour: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        if self.weights.photographs is None:
            return None
        saliency = Saliency(self.weights.photographs)
        log_saliency = saliency.log_saliency(saliency.bins(measure_photograph(colour, saliency.floors)))
        picture = saliency.picture(log_saliency, colour.shape[:2])
        return picture, picture >= self.weights.photograph_threshold
