"""Algorithm 2, a tile at a time. docs/dlrsd.md gives the reason for each departure from the paper."""

from math import isqrt

import numpy as np

from stripscan.stages.detect.dlrsd.enhance import enhance, refine_lone, refine_strip, split
from stripscan.stages.detect.dlrsd.solver import affinities, decompose
from stripscan.stages.detect.interface import Arrays, Detector, Maps, Tiles
from stripscan.stages.detect.settings import DetectorSettings
from stripscan.stages.features.contrast import Contrast, lone_contrast, paper_contrast, strip_contrast
from stripscan.stages.features.filters import FEATURES, mean_features
from stripscan.stages.features.imaging import halve
from stripscan.stages.features.superpixels import LINKS, superpixels, touching
from stripscan.stages.messages import TILE

_SLIC_ROUNDS = 2
_SLIC_LEAST_SPREAD = 0.25  # of the peak
_GAINS = np.array([1] + 2 * (8 * [5.5] + 4 * [0.4]), np.float32)  # grey, Gabor, steerable
_FOREGROUND_GAIN = 2.8  # a superpixel this many times weaker than the strongest is still surely foreground
_SMOOTHNESS = 0.45  # of Eq. 26
_NO_HISTORY = np.empty((0, 0, 0), np.float32)


class Dlrsd(Detector):
    """Double low-rank and sparse decomposition. It needs no training."""

    def __init__(self, settings: DetectorSettings) -> None:
        self._settings = settings.dlrsd
        self._side = isqrt(settings.dlrsd.superpixels)
        self._as_printed = settings.dlrsd.variant == "paper"
        self._gains = settings.dlrsd.feature_scale * (np.ones_like(_GAINS) if self._as_printed else _GAINS)

    def features(self, tiles: Tiles) -> Arrays:
        """The feature matrix ``d`` (one row a superpixel), the superpixels, and the contrast they were taken from."""
        n, count = len(tiles.grey), self._side**2
        out = {
            "d": np.empty((n, count, FEATURES), np.float32),
            "centres": np.empty((n, count, 4), np.float32),
            "touching": np.empty((n, count, len(LINKS)), bool),
            "labels": np.empty((n, TILE // 2, TILE // 2), np.uint16),
            "contrast": np.empty((n, TILE, TILE), np.float32),
            "shading": np.empty((n, 2), np.float32),
            "lone": np.full(n, tiles.level is None),
        }
        for i in range(n):
            contrast = self._contrast(tiles, i)
            labels, centres = superpixels(halve(contrast.smooth), self._side, _SLIC_ROUNDS, _SLIC_LEAST_SPREAD)
            out["d"][i] = mean_features(contrast.detail, labels, centres) * self._gains
            out["centres"][i], out["touching"][i], out["labels"][i] = centres, touching(labels, self._side), labels
            out["contrast"][i], out["shading"][i] = contrast.smooth, contrast.shading
        return out

    def solve(self, features: Arrays) -> Arrays:
        """Adds the graph's ``weights`` and the smooth part ``s``; the sparse part L is ``d - s``."""
        out = {name: features[name].copy() for name in ("d", "labels", "contrast", "shading", "lone")}
        out["weights"] = self._weights(features)
        out["s"] = out["d"].copy()
        if self._settings.decompose:
            for s, weights in zip(out["s"], out["weights"], strict=True):
                s[:] = self._decompose(s, weights, _NO_HISTORY)
        return out

    def maps(self, solved: Arrays) -> Maps:
        saliency = np.zeros(solved["contrast"].shape, np.uint8)
        for i, out in enumerate(saliency):
            labels, weights = solved["labels"][i], solved["weights"][i]
            background, foreground = self._split(solved, i)
            if self._as_printed:
                out[:] = _painted(_stretched(enhance(foreground, background, weights, self._side, 2)), labels)
            else:
                sure = np.minimum(foreground * _FOREGROUND_GAIN, 1)
                enhanced = enhance(sure**2, (1 - sure) ** 2, weights, self._side, _SMOOTHNESS)
                refine = refine_lone if solved["lone"][i] else refine_strip
                refine(solved["contrast"][i], labels, background, enhanced, out)
        return Maps(saliency)

    def foreground(self, solved: Arrays) -> np.ndarray:
        """The foreground image F before enhancement, as (n, 200, 200) uint8."""
        images = np.empty(solved["contrast"].shape, np.uint8)
        for i, labels in enumerate(solved["labels"]):
            images[i] = _painted(self._split(solved, i)[1], labels)
        return images

    def convergence(self, tiles: Tiles) -> np.ndarray:
        """Eq. 6's objective after each iteration, (n, iterations). It is taken at L = D − S, which is feasible."""
        settings, features = self._settings, self.features(tiles)
        objective = np.empty((len(tiles.grey), settings.iterations))
        for out, d, weights in zip(objective, features["d"], self._weights(features), strict=True):
            s = np.empty((settings.iterations, *d.shape), np.float32)
            self._decompose(d, weights, s)
            out[:] = np.linalg.norm(d - s, "nuc", axis=(1, 2)) + settings.alpha * np.linalg.norm(s, "nuc", axis=(1, 2))
            out += settings.gamma * np.abs(d - s).sum(axis=(1, 2))
            for weight, (down, across) in zip(weights.T, LINKS, strict=True):
                step = down * self._side + across
                out += settings.beta * (np.square(s[:, step:] - s[:, :-step]).sum(axis=2) @ weight[:-step])
        return objective

    def _contrast(self, tiles: Tiles, i: int) -> Contrast:
        if self._as_printed:
            return paper_contrast(tiles.grey[i])
        return lone_contrast(tiles.grey[i]) if tiles.level is None else strip_contrast(tiles.grey[i], tiles.level[i])

    def _weights(self, features: Arrays) -> np.ndarray:
        sigmas = self._settings.sigma_place * TILE / 2, self._settings.sigma_feature
        weights = np.empty(features["touching"].shape, np.float32)
        for i, out in enumerate(weights):
            out[:] = affinities(features["d"][i], features["centres"][i], features["touching"][i], self._side, *sigmas)
        return weights

    def _decompose(self, d: np.ndarray, weights: np.ndarray, history: np.ndarray) -> np.ndarray:
        settings = self._settings
        model, schedule = (settings.alpha, settings.beta, settings.gamma), (settings.mu, settings.rho, settings.epsilon)
        return decompose(d, weights, self._side, model, schedule, settings.iterations, history)

    def _split(self, solved: Arrays, i: int) -> tuple[np.ndarray, np.ndarray]:
        """Each superpixel's background and foreground value, B and F of section 4.2."""
        d, s = solved["d"][i], solved["s"][i]
        if self._as_printed:
            return _stretched((d - s).max(axis=1)), _stretched(s.max(axis=1))
        return split(d, s, self._settings.feature_scale, solved["shading"][i], solved["lone"][i])


def _stretched(values: np.ndarray) -> np.ndarray:
    """Values scaled to run from 0 to 1; all 0 if they are equal."""
    stretched: np.ndarray = (values - values.min()) / max(float(np.ptp(values)), 1e-6)
    return stretched


def _painted(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Superpixels' values from 0 to 1 as an 8-bit tile."""
    half: np.ndarray = np.rint(values * 255).astype(np.uint8).take(labels)
    return half.repeat(2, axis=0).repeat(2, axis=1)
