"""A whole evaluation, as text, JSON and plots."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from PIL import Image

from stripscan.stages.config import Config
from stripscan.stages.detect.interface import Detector, Tiles
from stripscan.stages.detect.model import read_model
from stripscan.stages.detect.padding import mirrored
from stripscan.stages.detect.registry import load_detector
from stripscan.stages.detect.sun.statistics import PAPER_FEATURES, Feature, Statistics, Weights
from stripscan.stages.messages import TILE
from stripscan.stages.text import as_text
from stripscan.tools.dataset import Dataset
from stripscan.tools.evaluation import plots, sun
from stripscan.tools.evaluation.scoring import ALL, Summary, Tally, score, with_noise
from stripscan.tools.evaluation.table import columns, measures_table, scores_table
from stripscan.tools.progress import progress

VERSION = 1
SNRS_DB = (22, 18, 14, 10)
_CONVERGENCE_TILES = 32


@dataclass
class Evaluation:
    """The parts that do not apply to a detector stay empty."""

    detector: str
    dataset: str
    tally: Tally | None = None
    noise: dict[int, Tally] = field(default_factory=dict)
    convergence: list[float] = field(default_factory=list)
    variants: dict[str, Tally] = field(default_factory=dict)
    leave_one_out: dict[str, Tally] = field(default_factory=dict)
    densities: Statistics | None = None

    def text(self) -> str:
        parts = []
        if self.tally:
            parts.append(scores_table(self.tally))
            if self.noise:
                parts.append(_noise_table({"No noise": self.tally} | {f"{db} dB": t for db, t in self.noise.items()}))
        for title, tallies in ("Variant", self.variants), ("Leave-one-out", self.leave_one_out):
            if tallies:
                parts.append(measures_table(title, _overall(tallies)))
        return "\n\n".join(parts)

    def save(self, folder: Path) -> None:
        """Write scores.json, the plots and the worst cases."""
        report: dict[str, Any] = {"version": VERSION, "detector": self.detector, "dataset": self.dataset}
        if self.tally:
            report |= {"scores": self.tally.summaries(), "clean": self.tally.clean(), "images": self.tally.images}
            report |= {"curves": self.tally.curves(), "noise": {db: t.summaries() for db, t in self.noise.items()}}
            if report["curves"]:
                plots.plot_curves(report["curves"], folder / "curves.png")
            _save_worst(self.tally, folder / "worst")
        if self.convergence:
            report["convergence"] = self.convergence
            plots.plot_convergence(self.convergence, folder / "convergence.png")
        if self.variants:
            report["variants"] = _overall(self.variants)
        if self.densities:
            overall = report["leave_one_out"] = _overall(self.leave_one_out)
            curves = {name: tally.curves()[ALL] for name, tally in self.leave_one_out.items()}
            plots.plot_variants(curves, {name: one.auc for name, one in overall.items()}, folder / "sun-roc.png")
            plots.plot_densities(self.densities, folder / "sun-densities.png")
        (folder / "scores.json").write_bytes(msgspec.json.format(msgspec.json.encode(report)))


def evaluate(
    dataset: Dataset, config: Config, *, noise: bool = True, features: tuple[Feature, ...] = PAPER_FEATURES
) -> Evaluation:
    """Score the config's detector. `sun` with no model is scored by leave-one-out alone, on these ``features``."""
    name, model = config.detector.name, config.detector.model
    result = Evaluation(name, as_text(str(dataset.folder)))
    defective = dataset.defective()
    if name != "sun" or model is not None:
        detector = load_detector(config.detector)
        result.tally = score(progress(dataset, "Scoring"), detector, config, dataset.class_names)
        for snr_db in SNRS_DB if noise and defective else ():
            random = np.random.default_rng(snr_db)
            noisy = (with_noise(one, snr_db, random) for one in progress(defective, f"Noise at {snr_db} dB"))
            result.noise[snr_db] = score(noisy, detector, config, dataset.class_names)
        result.convergence = _convergence(defective, detector)
    if name == "sun":
        if model is not None and defective:
            weights = msgspec.json.decode(read_model(model).weights, type=Weights)
            result.variants, features = sun.score_variants(dataset, weights, config), tuple(weights.tiles.features)
        if model is None or len(defective) > 1:
            result.leave_one_out, result.densities = sun.leave_one_out(dataset, features, config)
    return result


def _convergence(dataset: Dataset, detector: Detector) -> list[float]:
    """The mean objective after each iteration, on a tile round a defect from each of a spread of images."""
    if not (dataset and hasattr(detector, "convergence")):
        return []
    tiles = []
    for example in dataset.part(dataset.entries[:: -(-len(dataset) // _CONVERGENCE_TILES)]):
        top, left = np.array(np.unravel_index(example.labels.argmax(), example.labels.shape)) // TILE * TILE
        tiles.append(mirrored(example.grey[top : top + TILE, left : left + TILE]))
    objective: list[float] = np.mean(detector.convergence(Tiles(np.stack(tiles))), axis=0).tolist()
    return objective


def _overall(tallies: dict[str, Tally]) -> dict[str, Summary]:
    return {name: tally.summaries()[ALL] for name, tally in tallies.items()}


def _noise_table(tallies: dict[str, Tally]) -> str:
    summaries = [tally.summaries() for tally in tallies.values()]
    rows = [
        (f"{label}, {group}", *(getattr(summary[group], measure) for summary in summaries))
        for label, measure in (("AUC", "auc"), ("MAE", "mae"))
        for group in summaries[0]
    ]
    return columns([("SNR", *tallies), *rows])


def _save_worst(tally: Tally, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for stale in folder.glob("worst-[0-9]-*.png"):
        stale.unlink()
    for rank, (_, name, panels) in enumerate(tally.worst, 1):
        Image.fromarray(panels).save(folder / f"worst-{rank}-{name[:60]}.png")
