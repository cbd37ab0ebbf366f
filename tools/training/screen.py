"""How loose the screen must be, to hide nothing that a trained detector can see."""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from stripscan.stages.config import Config
from stripscan.stages.detect.example import Example
from stripscan.tools.training.inspected import cuts

FACTORS = (1.0, 0.85, 0.7, 0.55, 0.45)  # below the last, noise alone passes nearly every tile
LEAST_DEFECTS = 50  # fewer say too little about the next one
_PASSED_SHARE = 0.8  # of a defect's pixels; its faint fringe in the next tile is no loss


class ScreenCheck(NamedTuple):
    defects: int  # that the detector finds without the screen
    skipped: int  # of those, by the screen at its usual setting
    factor: float  # the safe setting; 0 turns the screen off


def check_screen(found: Iterable[tuple[Example, np.ndarray]], config: Config) -> ScreenCheck:
    """Measure it from pairs of a picture and the detector's verdict on it without the screen.

    The setting is one step looser than the training images needed, as a margin for the defects yet to come.
    """
    defects = skipped = step = 0
    for example, verdict in found:
        truth = example.labels > 0
        seen = truth & verdict
        if not seen.any():
            continue
        parts = cv2.connectedComponents(truth.view(np.uint8))[1][seen]
        defects += len(np.unique(parts))
        skipped += (hidden := _hidden(example, seen, parts, config, FACTORS[0]))
        while hidden and step < len(FACTORS):
            hidden = _hidden(example, seen, parts, config, FACTORS[step])
            step += bool(hidden)
    usable = defects >= LEAST_DEFECTS and step + 1 < len(FACTORS)
    return ScreenCheck(defects, skipped, FACTORS[step + 1] if usable else 0.0)


def _hidden(example: Example, seen: np.ndarray, parts: np.ndarray, config: Config, factor: float) -> int:
    passed = np.zeros_like(seen)
    for cut in cuts(example, config, factor):
        passed[cut.place] = True
    return int(np.count_nonzero(np.bincount(parts, passed[seen]) < _PASSED_SHARE * np.bincount(parts)))
