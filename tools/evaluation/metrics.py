"""Scores of one picture against its truth. Saliency is uint8; masks are boolean."""

import cv2
import numpy as np
from scipy import ndimage

BETA_SQUARED = 0.3


def counts(saliency: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """True and false positives at each threshold t from 0 to 255, where saliency ≥ t is called a defect."""
    true, false = (np.bincount(saliency[part], minlength=256)[::-1].cumsum()[::-1] for part in (truth, ~truth))
    return true, false


def curves(saliency: np.ndarray, truth: np.ndarray) -> dict[str, np.ndarray]:
    """Precision, recall (Eq. 28), false-positive rate (Eq. 27) and F (Eq. 29) at each threshold."""
    true, false = counts(saliency, truth)
    precision, recall = true / np.maximum(true + false, 1), true / max(true[0], 1)
    return {"precision": precision, "recall": recall, "fpr": false / max(false[0], 1), "f": _f(precision, recall)}


def auc(saliency: np.ndarray, truth: np.ndarray) -> float | None:
    """The area under the ROC curve; None for a picture that is all defect or all clean."""
    true, false = counts(saliency, truth)
    if not (true[0] and false[0]):
        return None
    return float(-np.trapezoid(np.append(true, 0) / true[0], np.append(false, 0) / false[0]))


def f_measure(mask: np.ndarray, truth: np.ndarray) -> float:
    """Eq. 29."""
    both = np.array(np.count_nonzero(mask & truth))
    return float(_f(both / np.maximum(mask.sum(), 1), both / np.maximum(truth.sum(), 1)))


def iou(mask: np.ndarray, truth: np.ndarray) -> float:
    return float(np.count_nonzero(mask & truth) / np.maximum(np.count_nonzero(mask | truth), 1))


def mae(saliency: np.ndarray, truth: np.ndarray) -> float:
    """Eq. 30."""
    return float(_error(saliency, truth).mean(dtype=np.float64))


def weighted_f(saliency: np.ndarray, truth: np.ndarray) -> float:
    """Margolin, Zelnik-Manor and Tal's weighted F-measure (β² = 1), of a picture that has a defect."""
    error = _error(saliency, truth)
    distance, nearest = ndimage.distance_transform_edt(~truth, return_indices=True)
    # A missed pixel is partly forgiven where its neighbours were found.
    neighbourly = cv2.GaussianBlur(error[tuple(nearest)], (7, 7), 5, borderType=cv2.BORDER_CONSTANT)
    recall = 1 - np.minimum(error, neighbourly)[truth].mean(dtype=np.float64)
    # A false pixel costs up to double, the further it is from a defect.
    false = (error[~truth] * (2 - 0.5 ** (distance[~truth] / 5))).sum()
    true = recall * truth.sum()
    return float(_f(true / max(true + false, 1e-12), recall, 1.0))


def touched(parts: np.ndarray, by: np.ndarray) -> tuple[int, int]:
    """How many connected parts of one mask the other overlaps, and how many parts there are."""
    count, numbers = cv2.connectedComponents(parts.view(np.uint8))
    return len(np.unique(numbers[parts & by])), count - 1


def _error(saliency: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """|S - G|, with S stretched to 0..1 as in the published saliency benchmarks."""
    low, high = int(saliency.min()), int(saliency.max())
    stretched = (saliency - low) / np.float32(high - low) if high > low else saliency / np.float32(255)
    error: np.ndarray = np.abs(stretched - truth)
    return error


def _f(precision: np.ndarray, recall: np.ndarray, beta_squared: float = BETA_SQUARED) -> np.ndarray:
    f: np.ndarray = (1 + beta_squared) * precision * recall / np.maximum(beta_squared * precision + recall, 1e-12)
    return f
