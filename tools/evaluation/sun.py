"""The SUN paper's experiment: each feature alone and all together, by leave-one-out or with a trained model."""

from collections.abc import Sequence

from stripscan.pipeline.errors import UserError
from stripscan.stages.config import Config
from stripscan.stages.detect.example import Example
from stripscan.stages.detect.registry import trained_detector
from stripscan.stages.detect.sun.statistics import Feature, Statistics, Weights
from stripscan.tools.dataset import Dataset
from stripscan.tools.evaluation.scoring import Tally, answer
from stripscan.tools.progress import progress
from stripscan.tools.training.sun import count_features, photograph_views, sun_model, tile_views


def variants(features: Sequence[Feature]) -> dict[str, Sequence[Feature]]:
    return {name: (name,) for name in features} | {" + ".join(features): features}


def score_variants(dataset: Dataset, weights: Weights, config: Config) -> dict[str, Tally]:
    """Score a trained model with each of its variants."""
    tallies = {name: Tally() for name in variants(list(weights.tiles.features))}
    for example in progress(dataset.defective(), "Variants"):
        _add(tallies, example, weights, config)
    return tallies


def leave_one_out(dataset: Dataset, features: Sequence[Feature], config: Config) -> tuple[dict[str, Tally], Statistics]:
    """Score each image with the densities of all the others. Also return the densities of the whole data set."""
    if len(dataset.defective()) < 2:
        raise UserError("leave-one-out needs two images with defects; add more, or score a model with --model")
    whole = dataset.has_photographs
    views = photograph_views if whole else tile_views(config)
    histograms = count_features(lambda: progress(dataset, "Counting features"), views, features)
    total = histograms.counts.sum(0)
    tallies = {name: Tally() for name in variants(features)}
    for entry, own in zip(progress(dataset.entries, "Leave-one-out"), histograms.counts, strict=True):
        if entry.main_label:
            others = histograms.statistics(total - own)
            _add(tallies, dataset.read(entry), Weights(others, others if whole else None), config)
    return tallies, histograms.statistics(total)


def _add(tallies: dict[str, Tally], example: Example, weights: Weights, config: Config) -> None:
    for name, features in variants(list(weights.tiles.features)).items():
        variant = Weights(_only(weights.tiles, features), weights.photographs and _only(weights.photographs, features))
        model = sun_model(variant).changed(screen_factor=1)  # only the maps are scored
        tallies[name].add(example, answer(example, trained_detector(model), config))


def _only(statistics: Statistics, features: Sequence[Feature]) -> Statistics:
    return Statistics({name: statistics.features[name] for name in features}, statistics.defect_share)
