"""The natural statistics that SUN learns, and the saliency they give (Eq. 2)."""

from collections.abc import Iterable
from typing import Annotated, Literal, get_args

import cv2
import numpy as np
from msgspec import Meta, Struct

from stripscan.stages.detect.interface import Arrays

Feature = Literal["contrast", "symmetry", "roughness", "colour"]
FEATURES: tuple[Feature, ...] = get_args(Feature)
PAPER_FEATURES = FEATURES[:2]
BINS = 256

_Density = Annotated[list[Annotated[float, Meta(ge=0, le=1)]], Meta(min_length=BINS, max_length=BINS)]


class Floor(Struct, frozen=True):
    """The least that a map is divided by. It lies above what clean surface reaches."""

    fixed: Annotated[float, Meta(ge=0, le=1e6)] = 0
    over_texture: Annotated[float, Meta(ge=0, le=1e6)] = 0  # times the map's own 30th percentile
    most: Annotated[float, Meta(ge=0, le=1e6)] = 0  # that texture can raise it to; a broad patch is not texture


class Densities(Struct, frozen=True):
    """One feature's distribution over its BINS."""

    everywhere: _Density  # p(F = f)
    on_defects: _Density  # p(F = f | C = 1)
    floor: Floor


class Statistics(Struct, frozen=True):
    features: Annotated[dict[Feature, Densities], Meta(min_length=1)]
    defect_share: Annotated[float, Meta(gt=0, le=1)]  # p(C = 1)
    outline: Annotated[int, Meta(ge=1, le=255)] = 128  # τ: the saliency at which a mark begins


class Weights(Struct, frozen=True):
    """The body of a model file. A model of colour pictures also knows them whole, at a photograph's scale."""

    tiles: Statistics
    photographs: Statistics | None = None


def binned(name: str, feature: np.ndarray, floor: Floor, on_strip: np.ndarray | None = None) -> np.ndarray:
    """A feature map as uint8 bins.

    The paper divides contrast and symmetry by their maximum, which makes something salient in every picture. Here
    the divisor is never below the floor.
    """
    if name == "colour":
        return feature
    top = 1.0
    if name in PAPER_FEATURES:
        sample = feature[::3, ::3]
        if on_strip is not None and on_strip[::3, ::3].any():
            sample = sample[on_strip[::3, ::3]]
        sample = np.sort(sample, axis=None)
        texture = min(floor.over_texture * float(sample[len(sample) * 3 // 10]), floor.most)
        top = max(float(feature.max()), floor.fixed, texture, 1e-9)
    return cv2.convertScaleAbs(feature, alpha=(BINS - 1) / top)


def parzen(name: str, histogram: np.ndarray) -> np.ndarray:
    """A density from a histogram, through a Gaussian window: 2% of the range, or half a cell of the colour plane."""
    shape, sigma = ((16, 16), 0.6) if name == "colour" else ((1, BINS), 0.02 * BINS)
    smooth = cv2.GaussianBlur(histogram.reshape(shape).astype(float), (0, 0), sigma, borderType=cv2.BORDER_REFLECT)
    density: np.ndarray = smooth.reshape(-1) / max(smooth.sum(), 1e-12)
    return density


class Saliency:
    """Eq. 2, with the features taken as independent: log S = Σ log p(f | C = 1) / p(f)."""

    def __init__(self, statistics: Statistics, names: Iterable[Feature] | None = None) -> None:
        self.floors = {name: statistics.features[name].floor for name in names or statistics.features}
        share = statistics.defect_share
        self._tables = {name: _log_ratio(name, statistics.features[name], share) for name in self.floors}
        # One feature can raise log S to -log p(C = 1) at most. Mid-grey is put at 70% of what they can together.
        self._middle = -0.7 * len(self._tables) * float(np.log(share))

    def bins(self, features: Arrays, on_strip: np.ndarray | None = None) -> Arrays:
        return {name: binned(name, features[name], floor, on_strip) for name, floor in self.floors.items()}

    def log_saliency(self, bins: Arrays) -> np.ndarray:
        total: np.ndarray = np.sum([table.take(bins[name]) for name, table in self._tables.items()], axis=0)
        return total

    def picture(self, log_saliency: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """An 8-bit map that rises with S and means the same in every picture. A gentle slope keeps the ends apart."""
        excess = log_saliency - self._middle
        grey: np.ndarray = 127.5 + 115 * np.tanh(excess / 2) + 12.5 * np.tanh(excess / (self._middle + 2))
        return cv2.resize(cv2.convertScaleAbs(grey), shape[::-1])


def _log_ratio(name: str, densities: Densities, defect_share: float) -> np.ndarray:
    unseen = 1e-6 * defect_share  # a value never met in training counts neither way
    everywhere, on_defects = np.array(densities.everywhere), np.array(densities.on_defects)
    ratio = np.log((on_defects + 1e-3 * everywhere + unseen) / (everywhere + unseen))
    if name in PAPER_FEATURES:  # but a mark stronger than any in training is no less a defect
        least = ratio.argmin()
        ratio[least:] = np.maximum.accumulate(ratio[least:])
    table: np.ndarray = ratio.astype(np.float32)
    return table
