"""One picture through the same stages as a running strip."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from stripscan.pipeline.errors import UserError
from stripscan.pipeline.stage import Message
from stripscan.stages.acquire.bands import Cutter
from stripscan.stages.acquire.frames import Frame, check_width
from stripscan.stages.acquire.images import white_of
from stripscan.stages.config import Config
from stripscan.stages.detect.interface import Detector, Tiles
from stripscan.stages.detect.padding import mirrored
from stripscan.stages.detect.registry import load_detector
from stripscan.stages.messages import TILE, Band, CoilStart, Gap
from stripscan.stages.segment.pieces import group
from stripscan.stages.segment.stage import Segment
from stripscan.stages.tile.stage import Tile
from stripscan.stages.track.stage import Track


class Segmentation(NamedTuple):
    """The result for one picture. Each array has the picture's size."""

    saliency: np.ndarray  # uint8: the detector's map, clean or not
    mask: np.ndarray  # bool: the verdict
    classes: np.ndarray | None  # uint8: k names the detector's class_names[k - 1]; 0 outside the mask or unknown
    gaps: list[Gap]  # rows that the picture did not allow to be inspected


def segment_image(
    image: np.ndarray, config: Config, detector: Detector | None = None, *, white: int | None = None
) -> Segmentation:
    """Segment a grey or RGB picture, uint8 or uint16. Pass ``detector`` to load a model once for many pictures.

    ``white`` is the value of a saturated pixel. By default it is inferred as in a run.
    """
    if (
        image.dtype not in (np.uint8, np.uint16)
        or image.shape[2:] not in ((), (3,))
        or image.ndim < 2
        or not image.size
    ):
        raise UserError(
            f"cannot segment a {image.dtype} array of shape {image.shape}; give uint8 or uint16 grey or RGB"
        )
    check_width(image.shape[1], "the picture")
    detector = detector or load_detector(config.detector)
    white = white or white_of(image)
    grey = np.ascontiguousarray(image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))
    colour = None
    if image.ndim == 3 and config.detector.wants_colour:
        colour = cv2.convertScaleAbs(image, alpha=255 / white)
        if (whole := detector.photograph(colour)) is not None:
            return Segmentation(whole[0], whole[1], None, [])

    track, tile, segment = Track(config), Tile(config, detector), Segment(config, detector)
    saliency, mask, confirmed, classes = np.zeros((4, *grey.shape), np.uint8)
    gaps = []
    for band in picture_bands(grey, colour, white, config):
        saliency[band.row0 : band.row0 + band.rows] = _lone_maps(band, detector)
        suspects = tile.process(track.process(band))
        gaps += suspects.gaps
        for weld in suspects.welds:
            mask[slice(*weld.rows), slice(*weld.cols)] = confirmed[slice(*weld.rows), slice(*weld.cols)] = 1
        if suspects.tiles is not None:
            suspects.work = detector.solve(detector.features(suspects.tiles))
        for region in segment.regions(suspects):
            for whole_picture, part in ((mask, region.mask), (confirmed, region.confirmed), (classes, region.classes)):
                if part is not None:
                    place = whole_picture[band.row0 + region.row0 :, region.col0 :][: len(part), : part.shape[1]]
                    place |= part[: len(place), : place.shape[1]]

    # As in a run, a defect counts if some of it is confirmed and it is large enough.
    count, labels = group(mask, config.recipe.join_px)
    kept = np.bincount(labels[confirmed > 0], minlength=count) > 0
    kept &= np.bincount(labels[mask > 0], minlength=count) >= config.recipe.least_area_px
    verdict = kept[labels]
    return Segmentation(saliency, verdict, classes * verdict if detector.class_names else None, gaps)


def picture_bands(grey: np.ndarray, colour: np.ndarray | None, white: int, config: Config) -> Iterator[Band]:
    """A whole picture as a strip of its own."""
    out: deque[Message] = deque()
    cutter = Cutter(out, bits=None, colour=False, live=False)
    cutter.start_coil(CoilStart(coil="", recipe=config.recipe))
    cutter.add_rows(Frame(grey, white))
    cutter.flush()
    for band in out:
        if isinstance(band, Band):
            band.colour = None if colour is None else colour[band.row0 - band.above :][: len(band.pixels)]
            yield band


def _lone_maps(band: Band, detector: Detector) -> np.ndarray:
    """The detector's map of each tile of a band, taken as a picture of its own."""
    own, width = slice(band.above, band.above + band.rows), band.pixels.shape[1]

    def batch(picture: np.ndarray) -> np.ndarray:
        return np.stack([mirrored(picture[own, col : col + TILE]) for col in range(0, width, TILE)])

    grey = np.minimum(batch(band.pixels).astype(np.float32) / band.white, 1)
    maps = detector(Tiles(grey, None, None if band.colour is None else batch(band.colour)))
    return np.hstack(list(maps.saliency))[: band.rows, :width]
