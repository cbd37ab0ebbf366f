"""The trained network as a detector. It needs ONNX Runtime, and not PyTorch."""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np
import onnxruntime

from stripscan.stages.detect.interface import Arrays, Tiles
from stripscan.stages.detect.net.inputs import CHANNELS, network_input
from stripscan.stages.detect.trained import Marks, TrainedDetector
from stripscan.stages.messages import TILE

_HALF, _CELLS = TILE // 2, TILE // 8  # the sides of the network's two outputs
_SHARPNESS = 6.0  # of the saliency's step from clean to defect
_SURE = 0.6  # a mark whose likeliest class has less than this probability is "unknown"
_CELL_OF_PIXEL = np.arange(_CELLS * _CELLS).reshape(_CELLS, _CELLS).repeat(8, 0).repeat(8, 1).reshape(-1)


class Net(TrainedDetector):
    """Features are the normalised tile, and solving is one pass of the network."""

    threshold = 128

    def _load(self, weights: bytes) -> None:
        self._session = _session(weights, max(len(self.class_names), 1))

    def features(self, tiles: Tiles) -> Arrays:
        inputs = np.empty((len(tiles.grey), CHANNELS, TILE, TILE), np.float32)
        for index, grey in enumerate(tiles.grey):
            network_input(grey, None if tiles.level is None else cv2.mean(tiles.level[index])[0], inputs[index])
        return {"inputs": inputs}

    def solve(self, features: Arrays) -> Arrays:
        count = len(features["inputs"])
        defect = np.empty((count, _HALF, _HALF), np.float32)
        classes = np.empty((count, max(len(self.class_names), 1), _CELLS, _CELLS), np.float32)
        for index in range(count):  # singly, which is no slower and makes a tile independent of its batch
            defect[index], classes[index] = self._session.run(None, {"tile": features["inputs"][index : index + 1]})
        return {"defect": defect, "classes": classes}

    def _draw(self, solved: Arrays, index: int) -> tuple[np.ndarray, np.ndarray]:
        logits = cv2.resize(solved["defect"][index], (TILE, TILE))
        return (np.tanh(logits * (_SHARPNESS / 2)) * 127.5 + 128).astype(np.uint8), logits

    def _classify(self, solved: Arrays, index: int, marks: Marks) -> np.ndarray:
        """Each mark takes the class with the highest mean probability over its pixels, if that is high enough."""
        logits = solved["classes"][index]
        odds = np.exp(logits - logits.max(0)).reshape(len(logits), -1)
        count, cells = int(marks.number.max()) + 1, _CELLS * _CELLS
        areas = np.bincount(marks.number * cells + _CELL_OF_PIXEL[marks.pixels], minlength=count * cells)
        votes = areas.reshape(count, cells) @ (odds / odds.sum(0)).T
        classes: np.ndarray = np.where(votes.max(1) >= _SURE * votes.sum(1), votes.argmax(1) + 1, 0)[marks.number]
        return classes


@lru_cache(maxsize=2)
def _session(weights: bytes, classes: int) -> Any:
    """One session for all the stages of a process, on one thread, warmed up and checked."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"], enable_fallback=False)
        outputs = session.run(None, {"tile": np.zeros((1, CHANNELS, TILE, TILE), np.float32)})
        shapes = [output.shape for output in outputs if np.isfinite(output).all()]
    except Exception as error:  # ONNX Runtime's errors have no base class of their own
        raise ValueError(error) from None
    if shapes != [(1, 1, _HALF, _HALF), (1, classes, _CELLS, _CELLS)]:
        raise ValueError("the network's outputs do not fit its description")
    return session
