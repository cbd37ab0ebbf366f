"""Stores filled through the real merge and publish stages, without the cost of pixels."""

from contextlib import closing

import cv2
import numpy as np
from msgspec.structs import replace

from stripscan.stages.acquire.settings import CameraSettings
from stripscan.stages.config import Config
from stripscan.stages.events import Sighting
from stripscan.stages.join.settings import LaneSettings
from stripscan.stages.merge.stage import Merge
from stripscan.stages.messages import CoilEnd, CoilStart, Findings, Gap, Picture
from stripscan.stages.publish.settings import StoreSettings
from stripscan.stages.publish.stage import Publish
from stripscan.stages.recipe import Recipe
from tests.stages.merge.marks import bands, piece

SCALED = Recipe(mm_per_row=0.5, mm_per_col=0.5)
BOTH_SIDES = LaneSettings(name="upper"), LaneSettings(name="lower", side="bottom")
AWKWARD_IDS = ['<img src=x onerror="document.title=1"><script>alert(1)</script>', "=cmd|' /C calc'!A0", "../../coil"]


class Writer:
    """One camera's end of a pipeline."""

    def __init__(self, folder, camera="camera", lanes=()):
        store = StoreSettings(dir=str(folder), reserve_mb=0, min_free_mb=0)
        config = Config(store=store, camera=CameraSettings(name=camera), lanes=lanes)
        self._merge, self._publish = Merge(config), Publish(config)
        self.inspection, self._lanes = None, lanes

    def send(self, *messages):
        for message in messages:
            report = self._merge.process(message)
            for event in report.events if self._lanes else ():
                if isinstance(event, Sighting):  # on a line, minor defects are the last lane's
                    event.side = self._lanes[-1 if event.severity == "minor" else 0].side
            if so_far := self._publish.process(report).so_far:
                self.inspection = so_far.inspection

    def close(self):
        self._publish.close()


def add_coil(folder, spans, coil="C1", recipe=SCALED, camera="camera", end=True, lanes=()):
    """Returns the inspection's ID."""
    with closing(Writer(folder, camera, lanes)) as writer:
        writer.send(CoilStart(coil=coil, recipe=recipe), *spans, *([CoilEnd()] if end else []))
        return writer.inspection


def pictured(row, col, length=12, width=12, contrast=-0.2, step=1, **more):
    """A piece with its picture, which has 24 pixels of strip around it."""
    mask = np.pad(np.full((length, width), 255, np.uint8), 24)
    grey = np.random.default_rng(row).normal(128, 3, mask.shape) * (1 + contrast * (mask > 0))
    panels = np.hstack([panel[::step, ::step] for panel in (grey.astype(np.uint8), mask // 2, mask)])
    picture = Picture(row - 24, col - 24, step, cv2.imencode(".png", panels)[1].tobytes())
    return piece(row, col, length, width, contrast, picture=picture, **more)


def sample_spans():
    """5 m at the SCALED recipe: a critical, a major and a minor defect, a gap from 2 to 2.2 m, and a roll mark."""
    pieces = [pictured(430, 300, 40, 60, -0.9), pictured(1250, 1500, 60, 50), pictured(2650, 700)]
    pieces += [pictured(5030 + 1000 * turn, 1100, 16, 16) for turn in range(5)]
    for span in bands(pieces, 10_000):
        yield Gap(row0=span.row0, rows=span.rows, cause="lost_frames") if 4000 <= span.row0 < 4400 else span


def crowded_spans(count, rows, seed=0):
    """Mostly minor defects, thicker near the head and one edge, of which one in a thousand has a picture."""
    random = np.random.default_rng(seed)
    places = zip(random.beta(0.8, 1.1, count) * (rows - 100) + 24, random.beta(0.7, 1, count) * 1800 + 70, strict=True)
    kinds = random.choice(3, count, p=[0.96, 0.038, 0.002])
    pieces = [
        (pictured if index % 1000 == 0 or kind == 2 else piece)(
            int(row), int(col), *[(12, 12), (50, 50), (50, 50, -0.8)][kind]
        )
        for index, ((row, col), kind) in enumerate(zip(places, kinds, strict=True))
    ]
    for index, span in enumerate(bands(pieces, rows, band_rows=rows // 500)):
        assert isinstance(span, Findings)
        yield replace(span, gaps=[Gap(row0=span.row0, rows=50, cause="lost_frames")]) if index % 170 == 100 else span
