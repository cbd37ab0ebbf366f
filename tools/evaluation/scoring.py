"""Scores over a data set: means over its images, overall and by class."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import cv2
import msgspec
import numpy as np
from msgspec import Struct

from stripscan.stages.config import Config
from stripscan.stages.detect.example import Example
from stripscan.stages.detect.interface import Detector
from stripscan.stages.segment.threshold import otsu_mask
from stripscan.tools.evaluation import metrics
from stripscan.tools.segmentation import segment_image

ALL = "all"
MEASURES = ("auc", "f", "mae", "weighted_f", "iou")
WORST_KEPT, PANEL_PX = 8, 800
_SLACK = np.ones((9, 9), np.uint8)  # a mark within 4 px of a defect belongs to it


@dataclass(frozen=True)
class Answer:
    """What a detector made of a picture."""

    saliency: np.ndarray
    verdict: np.ndarray
    class_name: str | None = None  # of most of the verdict; None from a detector that knows no classes


class ImageScore(Struct, kw_only=True):
    """The measures are None for a clean image, which has nothing to segment."""

    name: str
    true_class: str | None = None
    class_name: str | None = None
    defects: int
    defects_found: int
    false_marks: int
    auc: float | None = None
    f: float | None = None
    mae: float | None = None
    weighted_f: float | None = None
    iou: float | None = None


class Summary(Struct, kw_only=True):
    """Over the images that have defects."""

    images: int
    images_found: int
    defects: int
    defects_found: int
    false_marks: int
    class_accuracy: float | None
    auc: float | None
    f: float | None
    mae: float | None
    weighted_f: float | None
    iou: float | None


@dataclass
class Tally:
    """Takes one picture at a time, and keeps pixels only of the worst few."""

    class_names: Sequence[str] = ()
    images: list[ImageScore] = field(default_factory=list)
    worst: list[tuple[float, str, np.ndarray]] = field(default_factory=list)  # (merit, name, RGB panels)
    _curve_sums: dict[str, dict[str, np.ndarray]] = field(default_factory=lambda: defaultdict(dict))

    def add(self, example: Example, answer: Answer) -> None:
        truth = example.labels > 0
        found, defects = metrics.touched(truth, answer.verdict)
        true_marks, marks = metrics.touched(answer.verdict, cv2.dilate(truth.view(np.uint8), _SLACK) > 0)
        score = ImageScore(
            name=example.name,
            class_name=answer.class_name,
            defects=defects,
            defects_found=found,
            false_marks=marks - true_marks,
        )
        self.images.append(score)
        if defects:
            if self.class_names:
                score.true_class = self.class_names[int(np.bincount(example.labels[truth]).argmax()) - 1]
            mask = otsu_mask(answer.saliency)
            score.auc, score.mae = metrics.auc(answer.saliency, truth), metrics.mae(answer.saliency, truth)
            score.f, score.iou = metrics.f_measure(mask, truth), metrics.iou(mask, truth)
            score.weighted_f = metrics.weighted_f(answer.saliency, truth)
            for name, curve in metrics.curves(answer.saliency, truth).items():
                for group in {ALL, score.true_class or ALL}:
                    self._curve_sums[group][name] = self._curve_sums[group].get(name, 0) + curve
        if defects or marks:
            # A missed image and a false alarm on a clean one are the worst of all.
            self._keep_if_worst((score.f or 0) if found else -1, example, answer)

    def summaries(self) -> dict[str, Summary]:
        """For all the images with defects, then by the class that covers most of each."""
        defective = [score for score in self.images if score.defects]
        groups = {name: [score for score in defective if score.true_class == name] for name in self.class_names}
        groups = {ALL: defective} | {name: scores for name, scores in groups.items() if name != ALL}
        classified = any(score.class_name for score in self.images)
        return {name: _summarise(scores, classified) for name, scores in groups.items() if scores}

    def curves(self) -> dict[str, dict[str, list[float]]]:
        """The mean curves of each group, at the thresholds 0 to 255."""
        return {
            group: {name: (total / summary.images).round(6).tolist() for name, total in self._curve_sums[group].items()}
            for group, summary in self.summaries().items()
        }

    def clean(self) -> dict[str, int]:
        marks = [score.false_marks for score in self.images if not score.defects]
        return {"images": len(marks), "images_alarmed": sum(map(bool, marks)), "false_marks": sum(marks)}

    def _keep_if_worst(self, merit: float, example: Example, answer: Answer) -> None:
        if len(self.worst) < WORST_KEPT or merit < self.worst[-1][0]:
            entry = (merit, example.name, _panels(example, answer))
            self.worst = sorted([*self.worst, entry], key=lambda kept: kept[0])[:WORST_KEPT]


def answer(example: Example, detector: Detector, config: Config) -> Answer:
    """What `stripscan segment` makes of a picture."""
    if example.colour is not None and config.detector.wants_colour:
        result = segment_image(example.colour, config, detector)
    else:
        result = segment_image(example.pixels, config, detector, white=example.white)
    if result.classes is None or not result.mask.any():
        return Answer(result.saliency, result.mask)
    commonest = int(np.bincount(result.classes[result.mask]).argmax())
    return Answer(result.saliency, result.mask, ("unknown", *detector.class_names)[commonest])


def score(examples: Iterable[Example], detector: Detector, config: Config, class_names: Sequence[str]) -> Tally:
    tally = Tally(class_names)
    for example in examples:
        tally.add(example, answer(example, detector, config))
    return tally


def mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def with_noise(example: Example, snr_db: float, random: np.random.Generator) -> Example:
    """Add Gaussian noise whose power is ``snr_db`` below the image's mean square, clipped as a sensor would."""

    def noisy(picture: np.ndarray, white: int) -> np.ndarray:
        sigma = np.sqrt(np.mean(np.square(picture, dtype=np.float32), dtype=float) / 10 ** (snr_db / 10))
        result: np.ndarray = picture + float(sigma) * random.standard_normal(picture.shape, np.float32)
        return result.round().clip(0, white).astype(picture.dtype)

    if example.colour is None:
        return msgspec.structs.replace(example, pixels=noisy(example.pixels, example.white))
    colour = noisy(example.colour, 255)
    return msgspec.structs.replace(example, pixels=cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY), white=255, colour=colour)


def _summarise(scores: list[ImageScore], classified: bool) -> Summary:
    return Summary(
        images=len(scores),
        images_found=sum(score.defects_found > 0 for score in scores),
        defects=sum(score.defects for score in scores),
        defects_found=sum(score.defects_found for score in scores),
        false_marks=sum(score.false_marks for score in scores),
        class_accuracy=mean(
            score.class_name == score.true_class for score in scores if classified and score.true_class
        ),
        **{name: mean(getattr(score, name) for score in scores) for name in MEASURES},
    )


def _panels(example: Example, answer: Answer) -> np.ndarray:
    """Side by side: the picture, its saliency, and the verdict (green right, red false, blue missed)."""
    scale = min(PANEL_PX / max(example.labels.shape), 1)
    size = [max(round(side * scale), 1) for side in example.labels.shape[::-1]]

    def small(picture: np.ndarray) -> np.ndarray:
        return cv2.resize(picture, size, interpolation=cv2.INTER_AREA)

    grey = cv2.cvtColor(small(cv2.convertScaleAbs(example.grey, alpha=255)), cv2.COLOR_GRAY2RGB)
    truth, verdict = (small(mask * np.uint8(255)) > 0 for mask in (example.labels > 0, answer.verdict))
    compared = grey // 2
    compared[truth], compared[verdict], compared[truth & verdict] = (70, 130, 255), (255, 60, 40), (60, 200, 90)
    picture = grey if example.colour is None else small(example.colour)
    return np.hstack([picture, cv2.cvtColor(small(answer.saliency), cv2.COLOR_GRAY2RGB), compared])
