"""What the trained detectors share: the model file, and the rule that turns a map into a verdict.

A mark is a connected set of pixels that look more like defect than clean surface. Its strength grows with their
number and their certainty, and it is a defect if that reaches the model's threshold. Noise makes only weak marks.
"""

from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from stripscan.pipeline.errors import UserError
from stripscan.stages.detect.interface import Arrays, Detector, Maps
from stripscan.stages.detect.model import Model, model_for
from stripscan.stages.detect.settings import DetectorSettings
from stripscan.stages.messages import TILE


class Marks(NamedTuple):
    pixels: np.ndarray  # flat indices into the tile
    number: np.ndarray  # for each of those pixels, its mark
    strength: np.ndarray  # for each of those pixels, its mark's 16 log₂(1 + Σ log-odds), as uint8


class TrainedDetector(Detector):
    """A detector built from a model file or, during training, from a model not yet saved."""

    threshold: int

    def __init__(self, settings: DetectorSettings, model: Model | None = None) -> None:
        model = model or model_for(settings.name, settings.model)
        self.class_names = model.description.class_names
        self.screen_factor = model.description.screen_factor
        self._least_strength = model.description.threshold
        try:
            self._load(model.weights)
        except ValueError as error:
            cause = " ".join(str(error).split())[:200]
            raise UserError(f"the model {settings.model} has unusable weights ({cause}); train it again") from None

    def maps(self, solved: Arrays) -> Maps:
        saliency, classes = np.zeros((2, _count(solved), TILE, TILE), np.uint8)
        for index, picture, marks in self._marked(solved):
            saliency[index] = picture
            if marks is not None:
                saliency[index].reshape(-1)[marks.pixels[marks.strength < self._least_strength]] = self.threshold - 1
                if self.class_names:
                    classes[index].reshape(-1)[marks.pixels] = self._classify(solved, index, marks)
        return Maps(saliency, classes if self.class_names else None)

    def strengths(self, solved: Arrays) -> np.ndarray:
        """The strength of each pixel's mark, or 0. Training chooses the threshold on these."""
        strengths = np.zeros((_count(solved), TILE, TILE), np.uint8)
        for index, _, marks in self._marked(solved):
            if marks is not None:
                strengths[index].reshape(-1)[marks.pixels] = marks.strength
        return strengths

    @abstractmethod
    def _load(self, weights: bytes) -> None:
        """Take up the weights, or raise ValueError."""

    @abstractmethod
    def _draw(self, solved: Arrays, index: int) -> tuple[np.ndarray, np.ndarray]:
        """One tile's saliency, and log-odds that are 0 where the saliency is at ``threshold``."""

    def _classify(self, solved: Arrays, index: int, marks: Marks) -> np.ndarray:
        """The class of each marked pixel."""
        return np.zeros_like(marks.strength)

    def _marked(self, solved: Arrays) -> Iterator[tuple[int, np.ndarray, Marks | None]]:
        for index in range(_count(solved)):
            saliency, log_odds = self._draw(solved, index)
            inside = saliency >= self.threshold
            pixels, marks = np.flatnonzero(inside), None
            if len(pixels):
                number = cv2.connectedComponents(inside.view(np.uint8))[1].reshape(-1)[pixels].astype(np.intp) - 1
                evidence = np.bincount(number, log_odds.reshape(-1)[pixels]).clip(0)
                marks = Marks(pixels, number, np.minimum(16 * np.log2(1 + evidence), 255).astype(np.uint8)[number])
            yield index, saliency, marks


def _count(solved: Arrays) -> int:
    return len(next(iter(solved.values())))
