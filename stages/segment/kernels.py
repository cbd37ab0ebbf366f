"""The verdict's loops over pixels."""

import numpy as np
from numba import int64

from stripscan.stages.jit import array, kernel
from stripscan.stages.tile.messages import SPOT

_PLANE, _BYTES, _LABELS = array("float32", 2), array("uint8", 2), array("int32", 2)


@kernel((_PLANE, _PLANE))
def draw_outline(contrast: np.ndarray, cut: np.ndarray) -> np.ndarray:
    """1 where the contrast is beyond its spot's signed ``cut``. A cut of 0 draws nothing."""
    outline = np.zeros(contrast.shape, np.uint8)
    for i in range(len(cut)):
        for j in range(cut.shape[1]):
            level = cut[i, j]
            if level != 0:
                for y in range(i * SPOT, (i + 1) * SPOT):
                    for x in range(j * SPOT, (j + 1) * SPOT):
                        outline[y, x] = contrast[y, x] * level >= level * level
    return outline


@kernel((_LABELS, int64, _PLANE, _BYTES, _PLANE))
def label_sums(
    labels: np.ndarray, count: int, contrast: np.ndarray, values: np.ndarray, strength: np.ndarray
) -> np.ndarray:
    """For each label: its area, the sums of its contrast and its values, and the greatest strength of its spots.

    Label 0 has only its area and the sum of its values.
    """
    sums = np.zeros((count, 4))
    area = total = 0
    for y in range(len(labels)):
        for x in range(labels.shape[1]):
            label = labels[y, x]
            if label:
                sums[label, 0] += 1
                sums[label, 1] += contrast[y, x]
                sums[label, 2] += values[y, x]
                sums[label, 3] = max(sums[label, 3], strength[y // SPOT, x // SPOT])
            else:
                area, total = area + 1, total + values[y, x]
    sums[0, 0], sums[0, 2] = area, total
    return sums


@kernel((_LABELS, array("boolean", 1)))
def keep_labels(labels: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """1 where the label is one of those kept."""
    mask = np.empty(labels.shape, np.uint8)
    for y in range(len(labels)):
        for x in range(labels.shape[1]):
            mask[y, x] = kept[np.uint32(labels[y, x])]
    return mask
