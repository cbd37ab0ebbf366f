"""The tile stage."""

import time

import numpy as np

from stripscan.pipeline.errors import UserError
from stripscan.pipeline.stage import Stage
from stripscan.stages.config import Config
from stripscan.stages.detect.interface import Detector
from stripscan.stages.detect.registry import load_detector
from stripscan.stages.messages import TILE, Band, Gap
from stripscan.stages.series import ranked
from stripscan.stages.tile import cutting
from stripscan.stages.tile.kernels import LANE, extent
from stripscan.stages.tile.messages import Suspects
from stripscan.stages.tile.screen import Screen
from stripscan.stages.tile.thresholds import FINEST, QUOTED, WINDOWS, thresholds
from stripscan.stages.track.messages import Surface, Tracked


class Tile(Stage[Tracked, Suspects]):
    """Screens every pixel of a band, and cuts out the suspect tiles."""

    def __init__(self, config: Config, detector: Detector | None = None) -> None:
        if len(config.calibration.thresholds) not in (0, len(WINDOWS)):
            raise UserError(f"calibration.thresholds needs {len(WINDOWS)} values; run `stripscan calibrate`")
        self._config = config
        self._flat = np.array(config.calibration.flat, np.float32)
        detector = detector or load_detector(config.detector)
        self._factor = detector.screen_factor if config.screen.enabled else 0.0
        self._trained = detector.threshold is not None

    def process(self, message: Tracked) -> Suspects:
        band = message.band
        suspects = Suspects(
            row0=band.row0,
            rows=band.rows,
            arrived_ns=band.arrived_ns,
            width=band.pixels.shape[1],
            join_px=band.recipe.join_px,
            gaps=message.gaps,
            welds=[cutting.with_picture(weld, band) for weld in message.welds],
            edges=message.edges,
        )
        if message.surface is not None:
            late = band.live and time.monotonic_ns() - band.arrived_ns > self._config.screen.degrade_after_s * 1e9
            if late and not self._factor:
                detail = "the detector cannot keep up; turn the screen on, or add workers"
                suspects.gaps = [
                    Gap(row0=band.row0, rows=band.rows, arrived_ns=band.arrived_ns, cause="overload", detail=detail)
                ]
            else:
                self._screen(band, message.surface, late, suspects)
        return suspects

    def _screen(self, band: Band, surface: Surface, late: bool, suspects: Suspects) -> None:
        own = slice(band.above, band.above + band.rows)
        start, stop = extent(surface.first[own], surface.last[own])
        if start >= stop:
            return
        strip_tiles = range(start // TILE, -(-stop // TILE))

        ignored = cutting.ignored_lanes(band.recipe, surface)
        screen = Screen(band, surface, ignored)
        noise = screen.noise()
        limits = thresholds(noise, surface, band.white, self._config.calibration)
        limits *= (1 if late else self._factor or 1) / band.recipe.sensitivity
        evidence = None
        if self._factor or not self._trained:  # else the screen has no say
            evidence = screen.test(limits)
            lanes = limits[QUOTED, start // LANE : -(-stop // LANE)]
            suspects.min_contrast = ranked(lanes, len(lanes) * 3 // 4)

        analysed, traces = cutting.select(evidence, band.rows, strip_tiles.stop) if evidence else ([], [])
        if not self._factor:
            analysed = list(strip_tiles)
        suspects.tile_count = len(strip_tiles)
        suspects.degraded = late and bool(analysed)
        if columns := sorted({*analysed, *traces}):
            suspects.cutouts = cutting.cut(
                band, surface, ignored, columns, [] if late else analysed, evidence, float(noise.sigmas[FINEST])
            )
            if suspects.cutouts.analysed:
                wants_colour = self._config.detector.wants_colour
                suspects.tiles = cutting.detector_tiles(band, surface, suspects.cutouts, self._flat, wants_colour)
