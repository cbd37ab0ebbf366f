"""The DLRSD detector. So far only its contrast map: the decomposition follows."""

import cv2
import numpy as np

from stripscan.stages.detect.interface import Arrays, Detector, Maps, Tiles
from stripscan.stages.detect.settings import DetectorSettings


class Dlrsd(Detector):
    def __init__(self, settings: DetectorSettings) -> None:
        self._settings = settings.dlrsd

    def features(self, tiles: Tiles) -> Arrays:
        level = np.median(tiles.grey, axis=(1, 2), keepdims=True) if tiles.level is None else tiles.level
        return {"contrast": (tiles.grey - level) / np.maximum(level, 0.02)}

    def solve(self, features: Arrays) -> Arrays:
        return {"contrast": features["contrast"].copy()}

    def maps(self, solved: Arrays) -> Maps:
        saliency = np.empty(solved["contrast"].shape, np.uint8)
        for out, contrast in zip(saliency, solved["contrast"], strict=True):
            smooth = np.abs(cv2.GaussianBlur(contrast, (0, 0), 1.0))
            out[:] = smooth * (255 / max(float(smooth.max()), 0.01))
        return Maps(saliency)
