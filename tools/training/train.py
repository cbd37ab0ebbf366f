"""From a data set to a model: fit, choose the threshold, check the screen, and score on held-out images."""

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from typing import NamedTuple

import msgspec
import numpy as np

from stripscan.pipeline.errors import UserError
from stripscan.stages.config import Config
from stripscan.stages.detect.model import Description, Model, Provenance, TrainedName
from stripscan.stages.detect.registry import trained_detector
from stripscan.stages.detect.sun.statistics import PAPER_FEATURES, Feature
from stripscan.stages.messages import TILE
from stripscan.stages.text import as_text
from stripscan.tools.dataset import Dataset
from stripscan.tools.evaluation.scoring import ALL, MEASURES, Tally, score
from stripscan.tools.extras import require
from stripscan.tools.progress import progress
from stripscan.tools.training.inspected import as_strip
from stripscan.tools.training.screen import ScreenCheck, check_screen
from stripscan.tools.training.sun import fit_sun
from stripscan.tools.training.threshold import choose_threshold, strength_map

HELD_OUT_SHARE = 0.15
STEPS_PER_TILE, LEAST_STEPS, MOST_STEPS = 10, 1500, 4500
MAX_NET_PX = 2_000_000_000  # the network's images are held in memory, at about four bytes a pixel
LEAST_STRENGTH = 48  # a speck of a few uncertain pixels is never a defect


class Trained(NamedTuple):
    model: Model
    held_out: Tally
    screen: ScreenCheck


def train(
    dataset: Dataset,
    detector: TrainedName,
    config: Config | None = None,
    *,
    seed: int = 0,
    steps: int | None = None,
    features: Sequence[Feature] = PAPER_FEATURES,
    held_out_share: float = HELD_OUT_SHARE,
) -> Trained:
    """Fit a detector. ``steps`` is for `net` and ``features`` for `sun`; ``config`` says how strip is tracked."""
    if not dataset.defective():
        raise UserError(f"every mask in {dataset.folder} is empty; mark defects with a value other than 0")
    config = training_config(config or Config(), detector)
    fitted, held_out = split(dataset, held_out_share, seed)
    if detector == "net":
        tiles = sum(entry.size_px for entry in dataset.entries) // TILE**2
        steps = steps or min(max(STEPS_PER_TILE * tiles, LEAST_STEPS), MOST_STEPS)
        model = _fit_net(fitted, config, steps, seed)
    else:
        model = fit_sun(fitted, config, features)

    probe = trained_detector(model)
    maps = ((strength_map(one, probe, config), one.labels > 0) for one in progress(dataset, "Choosing the threshold"))
    threshold = choose_threshold(maps, LEAST_STRENGTH)
    defective = dataset.defective()
    found = ((one, strength_map(one, probe, config) >= threshold) for one in progress(defective, "Checking the screen"))
    screen = check_screen(found, config)
    if not screen.defects:
        raise UserError("the model finds none of the defects that it was shown; check the masks, or train for longer")
    model = model.changed(threshold=threshold, screen_factor=screen.factor)

    tally = score(progress(held_out, "Scoring"), trained_detector(model), config, dataset.class_names)
    summary = tally.summaries().get(ALL)
    provenance = Provenance(
        stripscan=version("stripscan"),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        dataset=as_text(dataset.folder.resolve().name),
        dataset_sha256=_digest(dataset),
        images=len(dataset),
        clean_images=len(dataset) - len(defective),
        seed=seed,
        steps=steps,
        held_out=tuple(image.name for image in tally.images),
        scores={name: getattr(summary, name) for name in (*MEASURES, "class_accuracy") if summary},
    )
    return Trained(model.changed(provenance=provenance), tally, screen)


def training_config(config: Config, detector: TrainedName) -> Config:
    """The config for a detector that has no file yet, with the screen left to the model."""
    replace = msgspec.structs.replace
    return replace(
        config,
        detector=replace(config.detector, name=detector, model=None),
        screen=replace(config.screen, enabled=True),
    )


def split(dataset: Dataset, share: float, seed: int) -> tuple[Dataset, Dataset]:
    """The images to fit and those to hold out: this share of each class and of the clean ones, but never all."""
    random = np.random.default_rng(seed)
    held = set()
    for label in sorted({entry.main_label for entry in dataset.entries}):
        group = [entry for entry in dataset.entries if entry.main_label == label]
        held |= {group[i] for i in random.permutation(len(group))[: min(round(share * len(group)), len(group) - 1)]}
    return (
        dataset.part([entry for entry in dataset.entries if entry not in held]),
        dataset.part([entry for entry in dataset.entries if entry in held]),
    )


def _fit_net(dataset: Dataset, config: Config, steps: int, seed: int) -> Model:
    for module in "torch", "onnx":
        require(module, "train", "training `net`")
    if (size_px := sum(entry.size_px for entry in dataset.entries)) > MAX_NET_PX:
        raise UserError(f"the images have {size_px:,} pixels and the limit is {MAX_NET_PX:,}; train on fewer of them")
    from stripscan.stages.detect.net.fit import fit_network

    # The network meets each picture both alone, as for a saliency map, and as strip, as for a verdict.
    examples = []
    for example in progress(dataset, "Reading"):
        example.colour = None
        examples += [view for view in (example, as_strip(example, config)) if view is not None]
    classes = max(len(dataset.class_names), 1)
    weights = fit_network(examples, classes, steps, seed, lambda steps: progress(steps, "Training"))
    return Model(Description(detector="net", class_names=dataset.class_names), weights)


def _digest(dataset: Dataset) -> str:
    digest = hashlib.sha256()
    for entry in dataset.entries:
        digest.update(entry.image.read_bytes())
        digest.update(entry.mask.read_bytes())
    return digest.hexdigest()
