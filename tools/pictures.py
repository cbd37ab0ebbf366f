"""Pictures for people. All are BGR, as OpenCV writes them."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from stripscan.stages.acquire.images import white_of
from stripscan.stages.detect.interface import Detector, Tiles
from stripscan.stages.messages import TILE
from stripscan.tools.generate import Coil, Planted

if TYPE_CHECKING:
    from stripscan.tools.segmentation import Segmentation

PAPER, INK, MISSED = (255, 255, 255), (40, 40, 40), (255, 0, 255)
SEVERITY_COLOURS = {"minor": (255, 200, 60), "major": (0, 190, 255), "critical": (60, 60, 255)}
PAD = 8


def write_png(path: Path, picture: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".png", picture)[1].tobytes())


def figure_sheet(image: np.ndarray, result: "Segmentation", detector: Detector) -> np.ndarray:
    """The steps side by side, as in Figure 4 of the DLRSD paper."""
    from stripscan.stages.detect.dlrsd.detector import Dlrsd
    from stripscan.stages.segment.threshold import otsu_mask

    grey = image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    grey = cv2.convertScaleAbs(grey, alpha=255 / white_of(grey))
    panels = {"input": grey}
    if isinstance(detector, Dlrsd) and grey.shape == (TILE, TILE):
        solved = detector.solve(detector.features(Tiles(grey[None].astype(np.float32) / 255)))
        panels["foreground"] = detector.foreground(solved)[0]
    verdict = _colour(grey)
    outlines, _ = cv2.findContours(result.mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(verdict, outlines, -1, SEVERITY_COLOURS["critical"], 1 + max(grey.shape) // 1000)
    panels |= {"saliency": result.saliency, "Otsu": otsu_mask(result.saliency) * np.uint8(255), "verdict": verdict}
    titled = [_titled(panel, title) for title, panel in panels.items()]
    return np.vstack(titled) if grey.shape[1] > 1.5 * grey.shape[0] else np.hstack(titled)


def coil_picture(coil: Coil, defects: Sequence[dict[str, Any]], missed: Sequence[Planted]) -> np.ndarray:
    """A generated coil, travelling left to right, with what was found, and close-ups of the first defects."""
    columns, side = 10, 144
    length = columns * (side + 2 * PAD) - 2 * PAD
    step = -(-coil.rows // length)
    # The mean of each block, not a sample of it, so that thin defects stay visible.
    frames = [
        cv2.resize(f, (coil.width // step, -(-len(f) // step)), interpolation=cv2.INTER_AREA)
        for f in coil.frames(50 * step)
    ]
    strip = _colour(cv2.resize(np.vstack(frames).T, (length, coil.width * length // coil.rows)))
    boxes = [(d["rows"], d["cols"], SEVERITY_COLOURS[d["severity"]]) for d in defects]
    for rows, cols, colour in [*boxes, *((d.rows, d.cols, MISSED) for d in missed)]:
        x0, x1, y0, y1 = (round(value * length / coil.rows) for value in (*rows, *cols))
        cv2.rectangle(strip, (x0 - 3, y0 - 3), (x1 + 3, y1 + 3), colour, 1)
    title = f"{len(defects)} defects found (blue minor, amber major, red critical); {len(missed)} missed (magenta)"
    cells = [_titled(_close_up(coil, defect, side), _size(defect)) for defect in defects[: 2 * columns]]
    cells += [_titled(np.full((side, side), 255, np.uint8), "")] * (-len(cells) % columns)
    rows_of_cells = [np.hstack(cells[first : first + columns]) for first in range(0, len(cells), columns)]
    return np.vstack([_titled(strip, title), *rows_of_cells])


def _close_up(coil: Coil, defect: dict[str, Any], side: int) -> np.ndarray:
    (row0, row1), (col0, col1) = defect["rows"], defect["cols"]
    span = min(800, coil.rows, max(row1 - row0, col1 - col0) + 60)
    top = min(max(0, (row0 + row1 - span) // 2), coil.rows - span)
    left = min(max(0, (col0 + col1 - span) // 2), coil.width - span)
    patch = coil.render(top, top + span)[:, left : left + span].T
    patch = _colour(cv2.resize(patch, (side, side), interpolation=cv2.INTER_AREA))
    x0, x1, y0, y1 = (value * side // span for value in (row0 - top, row1 - top, col0 - left, col1 - left))
    cv2.rectangle(patch, (x0 - 3, y0 - 3), (x1 + 3, y1 + 3), SEVERITY_COLOURS[defect["severity"]], 1)
    return patch


def _size(defect: dict[str, Any]) -> str:
    return f"{defect['length_mm']:.0f} x {defect['width_mm']:.0f} mm" if defect["area_mm2"] else ""


def _titled(picture: np.ndarray, title: str) -> np.ndarray:
    framed = cv2.copyMakeBorder(_colour(picture), 3 * PAD, PAD, PAD, PAD, cv2.BORDER_CONSTANT, value=PAPER)
    return cv2.putText(framed, title, (PAD, 2 * PAD + 1), cv2.FONT_HERSHEY_SIMPLEX, 0.45, INK, 1, cv2.LINE_AA)


def _colour(picture: np.ndarray) -> np.ndarray:
    return picture if picture.ndim == 3 else cv2.cvtColor(picture, cv2.COLOR_GRAY2BGR)
