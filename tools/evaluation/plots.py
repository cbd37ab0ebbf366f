"""The plots of an evaluation, as PNG files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from stripscan.stages.detect.sun.statistics import Statistics

Curves = Mapping[str, Mapping[str, Sequence[float]]]


def plot_curves(curves: Curves, path: Path) -> None:
    """P-R, ROC and F against the threshold, a line for each group."""
    figure, (precision, roc, f) = _figure(3)
    for name, curve in curves.items():
        # Where a map has no pixel left, its precision is not defined and counts as 0; that end is left off.
        last = int(np.argmax(curve["precision"])) + 1
        precision.plot(curve["recall"][:last], curve["precision"][:last])
        roc.plot([*curve["fpr"], 0], [*curve["recall"], 0])
        f.plot(curve["f"], label=name)
    precision.set(title="P-R", xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1))
    _label_roc(roc, "ROC")
    f.set(title="F-measure", xlabel="Threshold", ylabel="F (β² = 0.3)", xlim=(0, 255), ylim=(0, 1))
    for text in f.legend(f.lines, list(curves)).get_texts():
        text.set_parse_math(False)  # class names are the user's text
    figure.savefig(path)


def plot_convergence(objective: Sequence[float], path: Path) -> None:
    figure, (axes,) = _figure(1)
    axes.plot(range(1, len(objective) + 1), objective, marker=".")
    axes.set(title="Convergence of DLRSD", xlabel="Iteration", ylabel="Objective (Eq. 6), mean over tiles")
    figure.savefig(path)


def plot_variants(curves: Curves, aucs: Mapping[str, float | None], path: Path) -> None:
    """The SUN paper's Fig. 3."""
    figure, (axes,) = _figure(1)
    for name, curve in curves.items():
        axes.plot([*curve["fpr"], 0], [*curve["recall"], 0], label=f"{name} (AUC {aucs[name] or 0:.3f})")
    _label_roc(axes, "SUN, leave-one-out")
    axes.legend(loc="lower right")
    figure.savefig(path)


def plot_densities(statistics: Statistics, path: Path) -> None:
    """The SUN paper's Fig. 2. Colour has two dimensions, so it is drawn as the ratio of its densities."""
    figure, panels = _figure(len(statistics.features))
    for axes, (name, densities) in zip(panels, statistics.features.items(), strict=True):
        everywhere, on_defects = np.array(densities.everywhere), np.array(densities.on_defects)
        if name == "colour":
            ratio = np.log10((on_defects + 1e-6) / (everywhere + 1e-6)).reshape(16, 16)
            image = axes.imshow(ratio, origin="lower", extent=(-1, 1, -1, 1), cmap="RdBu_r", vmin=-2, vmax=2)
            figure.colorbar(image, label="log₁₀ of defects / all pixels")
            axes.set(title=name, xlabel="cyan to red", ylabel="violet to yellow-green")
            continue
        values, per_unit = np.linspace(0, 100, len(everywhere)), len(everywhere) / 100
        axes.plot(values, everywhere * per_unit, label="all pixels")
        axes.plot(values, on_defects * per_unit, "--", label="defects")
        axes.set(title=name, xlabel="Value", ylabel="Density", xlim=(0, 100))
        axes.legend()
    figure.savefig(path)


def _figure(panels: int) -> tuple[Figure, Any]:
    figure = Figure(figsize=(4.6 * panels, 4.2), dpi=110, layout="constrained")
    row = figure.subplots(1, panels, squeeze=False)[0]
    for axes in row:
        axes.grid(alpha=0.3)
    return figure, row


def _label_roc(axes: Any, title: str) -> None:
    axes.set(title=title, xlabel="False-positive rate", ylabel="True-positive rate", xlim=(0, 1), ylim=(0, 1))
