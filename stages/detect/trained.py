"""What the trained detectors share."""

from abc import abstractmethod

import numpy as np

from stripscan.pipeline.errors import UserError
from stripscan.stages.detect.interface import Arrays, Detector
from stripscan.stages.detect.model import Model, model_for
from stripscan.stages.detect.settings import DetectorSettings


class TrainedDetector(Detector):
    """A detector built from a model file or, during training, from a model not yet saved."""

    def __init__(self, settings: DetectorSettings, model: Model | None = None) -> None:
        model = model or model_for(settings.name, settings.model)
        self.class_names = model.description.class_names
        self.screen_factor = model.description.screen_factor
        try:
            self._load(model)
        except ValueError as error:
            cause = " ".join(str(error).split())[:200]
            raise UserError(f"the model {settings.model} has unusable weights ({cause}); train it again") from None

    @abstractmethod
    def _load(self, model: Model) -> None:
        """Take up the weights and the threshold, or raise ValueError."""

    @abstractmethod
    def strengths(self, solved: Arrays) -> np.ndarray:
        """For each pixel, as uint8, the highest threshold at which the model would still call it a defect."""
