"""The merge stage: verdicts on bands in, events out."""

import secrets

from msgspec import Struct

from stripscan.pipeline.stage import Stage
from stripscan.pipeline.wire import pack, unpack
from stripscan.stages.config import Config
from stripscan.stages.events import CoilEnded, CoilStarted, Report
from stripscan.stages.merge.coil import Coil
from stripscan.stages.messages import CoilEnd, CoilStart, Findings, Gap


class State(Struct):
    # Counts up from a random start, so inspections are unique across runs, yet the same when work is redone.
    inspection: int
    coil: Coil | None = None


class Merge(Stage[CoilStart | Findings | Gap | CoilEnd, Report]):
    def __init__(self, config: Config) -> None:
        self._camera = config.camera.name
        self._state = State(secrets.randbits(47))

    def process(self, message: CoilStart | Findings | Gap | CoilEnd) -> Report:
        state = self._state
        if isinstance(message, CoilStart):
            state.inspection += 1
            inspection = f"{state.inspection:012x}"
            totals = CoilEnded(coil=message.coil, camera=self._camera, inspection=inspection, faults=message.faults)
            started = CoilStarted(recipe=message.recipe, rows_expected=message.rows_expected, faults=message.faults)
            state.coil = Coil(totals=totals, recipe=message.recipe, events=[started])
        if (coil := state.coil) is None:  # the source failed between coils
            return Report(events=[], pictures=[], so_far=None, faults=[])
        if isinstance(message, CoilEnd):
            coil.end(interrupted=message.stopped)
            state.coil = None
        elif not isinstance(message, CoilStart):
            coil.add(message)
        return coil.hand_over(coil.faults, still_open=state.coil is not None)

    def checkpoint(self) -> bytes:
        return pack(self._state)

    def restore(self, state: bytes) -> None:
        self._state = unpack(state, State)
