"""The detectors by name."""

from pkgutil import resolve_name

from stripscan.stages.detect.interface import Detector
from stripscan.stages.detect.model import Model, model_for
from stripscan.stages.detect.settings import DetectorSettings
from stripscan.stages.detect.trained import TrainedDetector

# Named by path, so that a process imports only the one it runs. Each is built from DetectorSettings.
DETECTORS = {
    "dlrsd": "stripscan.stages.detect.dlrsd.detector:Dlrsd",
    "sun": "stripscan.stages.detect.sun.detector:Sun",
    "net": "stripscan.stages.detect.net.detector:Net",
}


def load_detector(settings: DetectorSettings) -> Detector:
    if settings.model is not None:
        model_for(settings.name, settings.model)  # so that dlrsd never ignores a model in silence
    detector: Detector = resolve_name(DETECTORS[settings.name])(settings)
    return detector


def trained_detector(model: Model) -> TrainedDetector:
    """The detector for a model that is in memory."""
    settings = DetectorSettings(name=model.description.detector)
    detector: TrainedDetector = resolve_name(DETECTORS[settings.name])(settings, model)
    return detector
