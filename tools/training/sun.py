"""SUN's training: histograms of each feature, everywhere and on defects."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from msgspec import json, structs

from stripscan.pipeline.errors import UserError
from stripscan.stages.config import Config
from stripscan.stages.detect.example import Example
from stripscan.stages.detect.interface import Arrays
from stripscan.stages.detect.model import Description, Model
from stripscan.stages.detect.padding import mirrored
from stripscan.stages.detect.registry import trained_detector
from stripscan.stages.detect.sun.features import measure, measure_photograph
from stripscan.stages.detect.sun.statistics import BINS, Densities, Feature, Floor, Statistics, Weights, binned, parzen
from stripscan.stages.messages import TILE
from stripscan.tools.dataset import Dataset
from stripscan.tools.progress import progress
from stripscan.tools.training.inspected import cuts, run_map
from stripscan.tools.training.threshold import best_outline, choose_threshold

# With no clean image to learn floors from: a faint mark of about 2% contrast, or well clear of the tile's texture.
_FLOORS = {"contrast": Floor(0.1, 40, 3), "symmetry": Floor(0.01, 20, 20)}
_HEADROOM = 3.0  # so a clean picture keeps to the lowest third of a feature's range

# The features of each part of a picture, with the share of each of their pixels that is defect.
Views = Callable[[Example, Sequence[Feature]], Iterator[tuple[Arrays, np.ndarray]]]


def tile_views(config: Config) -> Views:
    def views(example: Example, names: Sequence[Feature]) -> Iterator[tuple[Arrays, np.ndarray]]:
        if max(example.labels.shape) <= TILE:  # too small to show where a strip is
            colour = None if example.colour is None else mirrored(example.colour)
            yield _with_truth(measure(mirrored(example.grey), None, colour, names), mirrored(example.labels))
            return
        for cut in cuts(example, config):
            level, colour = (None if batch is None else batch[0] for batch in (cut.tile.level, cut.tile.colour))
            labels = mirrored(example.labels[cut.place] * cut.inspected)
            yield _with_truth(measure(cut.tile.grey[0], level, colour, names), labels)

    return views


def photograph_views(example: Example, names: Sequence[Feature]) -> Iterator[tuple[Arrays, np.ndarray]]:
    if example.colour is not None:
        yield _with_truth(measure_photograph(example.colour, names), example.labels)


@dataclass(frozen=True)
class Histograms:
    """Kept image by image, so that leaving one out is a subtraction."""

    floors: dict[Feature, Floor]
    counts: np.ndarray  # (images, features, 2, BINS): everywhere, then on defects

    def statistics(self, counts: np.ndarray) -> Statistics:
        """The densities, from a sum of counts over images."""
        everywhere, on_defects = counts[0].sum(1)
        if on_defects < 1e-3:
            raise UserError("no marked defect lies on inspectable surface; add images that have defects")
        features = {
            name: Densities(parzen(name, pair[0]).tolist(), parzen(name, pair[1].clip(0)).tolist(), floor)
            for (name, floor), pair in zip(self.floors.items(), counts, strict=True)
        }
        return Statistics(features, min(float(on_defects / everywhere), 1))


def count_features(passes: Callable[[], Iterable[Example]], views: Views, names: Sequence[Feature]) -> Histograms:
    """Go through the images twice: for the floors, from the views with no defect, and then for the histograms."""
    peaks = [
        [features[name].max() for name in names]
        for example in passes()
        if not example.labels.any()
        for features, _ in views(example, names)
    ]
    floors = {name: _FLOORS.get(name, Floor()) for name in names}
    for name, peak in zip(names, np.quantile(np.array(peaks, float), 0.9, axis=0) if peaks else (), strict=False):
        if name in _FLOORS:
            floors[name] = Floor(max(_FLOORS[name].fixed, _HEADROOM * float(peak)))
    counts = []
    for example in passes():
        counts.append(own := np.zeros((len(names), 2, BINS)))
        for features, truth in views(example, names):
            for pair, name in zip(own, names, strict=True):
                bins = binned(name, features[name], floors[name]).reshape(-1)
                pair += np.bincount(bins, minlength=BINS), np.bincount(bins, truth.reshape(-1), BINS)
    return Histograms(floors, np.array(counts))


def fit_sun(dataset: Dataset, config: Config, features: Sequence[Feature]) -> Model:
    """Learn the densities, and the level at which a mark begins: for tiles and, from colour, for whole pictures."""
    if "colour" in features and not any(entry.coloured for entry in dataset.entries):
        raise UserError(f"the images in {dataset.folder} are grey; leave the colour feature out")

    def learn(views: Views) -> Statistics:
        histograms = count_features(lambda: progress(dataset, "Counting features"), views, features)
        return histograms.statistics(histograms.counts.sum(0))

    tiles, photographs = learn(tile_views(config)), learn(photograph_views) if dataset.has_photographs else None
    probe = trained_detector(sun_model(Weights(tiles, photographs)))
    examples = progress(dataset, "Fitting outlines")
    maps = ((run_map(one, lambda tile: probe(tile).saliency, config), one.labels > 0) for one in examples)
    tiles = structs.replace(tiles, outline=best_outline(maps))
    if photographs is not None:

        def whole_maps() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for one in progress(dataset, "Fitting outlines"):
                if one.colour is not None and (whole := probe.photograph(one.colour)):
                    yield whole[0], one.labels > 0

        photographs = structs.replace(photographs, outline=choose_threshold(whole_maps(), best_outline(whole_maps())))
    return sun_model(Weights(tiles, photographs))


def sun_model(weights: Weights) -> Model:
    """A model that calls every mark a defect, and so leaves the saliency as Eq. 2 gives it."""
    return Model(Description(detector="sun"), json.encode(weights))


def _with_truth(features: Arrays, labels: np.ndarray) -> tuple[Arrays, np.ndarray]:
    size = next(iter(features.values())).shape[::-1]
    return features, cv2.resize((labels > 0) * np.uint8(255), size, interpolation=cv2.INTER_AREA) / 255
