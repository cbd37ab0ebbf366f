"""The trained network as a detector. It needs ONNX Runtime, and not PyTorch."""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np
import onnxruntime

from stripscan.stages.detect.interface import Arrays, Maps, Tiles
from stripscan.stages.detect.model import Model
from stripscan.stages.detect.net.inputs import CHANNELS, network_input
from stripscan.stages.detect.trained import TrainedDetector
from stripscan.stages.messages import TILE

_HALF, _CELLS = TILE // 2, TILE // 8  # the sides of the network's two outputs
_SHARPNESS = 6.0  # of the saliency's step from clean to defect
_SURE = 0.6  # a mark whose likeliest class has less than this probability is "unknown"
_DOUBTED = 100  # the most saliency that a mark keeps when it is too weak to be a defect


class Net(TrainedDetector):
    """A mark is a connected set of pixels with positive logits. It is a defect if they add up to enough."""

    threshold = 128

    def _load(self, model: Model) -> None:
        self._session = _session(model.weights, max(len(self.class_names), 1))
        self._least_strength = model.description.threshold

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

    def maps(self, solved: Arrays) -> Maps:
        saliency = np.zeros((len(solved["defect"]), TILE, TILE), np.uint8)
        classes = np.zeros_like(saliency)
        for index, half in enumerate(solved["defect"]):
            if half.max() < -7 / _SHARPNESS:  # rounds to black
                continue
            logits = cv2.resize(half, (TILE, TILE))
            saliency[index] = np.tanh(logits * (_SHARPNESS / 2)) * 127.5 + 128
            pixels, marks, strengths = _marks(logits, saliency[index] >= self.threshold)
            saliency[index].reshape(-1)[pixels[strengths[marks] < self._least_strength]] = _DOUBTED
            if self.class_names:
                classes[index].reshape(-1)[pixels] = _vote(solved["classes"][index], pixels, marks)[marks]
        return Maps(saliency, classes if self.class_names else None)

    def strengths(self, solved: Arrays) -> np.ndarray:
        result = np.zeros((len(solved["defect"]), TILE, TILE), np.uint8)
        for out, half in zip(result, solved["defect"], strict=True):
            logits = cv2.resize(half, (TILE, TILE))
            pixels, marks, strengths = _marks(logits, logits >= 0)
            out.reshape(-1)[pixels] = strengths[marks]
        return result


def _marks(logits: np.ndarray, inside: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The flat indices of the pixels inside, the mark of each, and each mark's strength: 16 log₂(1 + Σ logits)."""
    pixels = np.flatnonzero(inside)
    marks = cv2.connectedComponents(inside.view(np.uint8))[1].reshape(-1)[pixels].astype(np.intp) - 1
    evidence = np.bincount(marks, logits.reshape(-1)[pixels])
    return pixels, marks, np.minimum(16 * np.log2(1 + evidence.clip(0)), 255).astype(np.uint8)


_CELL_OF_PIXEL = np.arange(_CELLS * _CELLS).reshape(_CELLS, _CELLS).repeat(8, 0).repeat(8, 1).reshape(-1)


def _vote(class_logits: np.ndarray, pixels: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """The class of each mark, from the mean probability over its pixels; 0 when no class stands out."""
    odds = np.exp(class_logits - class_logits.max(0)).reshape(len(class_logits), -1)
    count, cells = int(marks.max(initial=-1)) + 1, _CELLS * _CELLS
    shares = np.bincount(marks * cells + _CELL_OF_PIXEL[pixels], minlength=count * cells).reshape(count, cells)
    votes = shares @ (odds / odds.sum(0)).T
    return np.where(votes.max(1) >= _SURE * votes.sum(1), votes.argmax(1) + 1, 0)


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
