"""Several cameras as one run: each lane's own pipeline, and the joined inspection of the line."""

import queue
import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from msgspec import structs

from stripscan.pipeline.errors import UserError
from stripscan.pipeline.stage import Message
from stripscan.stages.config import Config
from stripscan.stages.events import Published, Report
from stripscan.stages.join.coil import Layout
from stripscan.stages.join.joiner import Joiner
from stripscan.stages.join.lane import Item
from stripscan.stages.messages import CoilStart, Picture
from stripscan.stages.naming import unnamed_coil
from stripscan.stages.publish.crops import read_crops
from stripscan.stages.publish.requests import EndCoil, StartCoil
from stripscan.stages.publish.stage import Publish
from stripscan.tools.lane_runner import LaneRunner
from stripscan.tools.lanes import lane_configs
from stripscan.tools.orders import recipe_for, scale_speed_m_s
from stripscan.tools.session import Session

TICK_S = 0.05
BACKLOG = 256  # spans between the lanes and the joiner
MAX_LEAD_ROWS = 10_000  # of one file over another, which bounds what the joiner must remember


class Line(Session):
    """A session whose events are the joined ones, under ``camera.name``."""

    def __init__(self, config: Config) -> None:
        configs = lane_configs(config)
        first = configs[0].source
        coil = config.source.coil or first.coil or (unnamed_coil() if first.live else None)
        self._inbox: queue.Queue[tuple[int, list[Item]]] = queue.Queue(BACKLOG)
        self._runners = [
            LaneRunner(
                structs.replace(lane, source=structs.replace(lane.source, coil=coil)),
                partial(self._post, index),
                self._may_go_on,
            )
            for index, lane in enumerate(configs)
        ]
        self._sources = [lane.source.path for lane in configs]
        # The first lane's source stands for all, in deciding whether the run is live.
        super().__init__(structs.replace(config, source=structs.replace(config.source, path=first.path)))

    def _inputs(self) -> list[str]:
        return [*super()._inputs(), *self._sources]

    def _obey(self, request: StartCoil | EndCoil, faults: Sequence[str] = ()) -> None:
        order = request if isinstance(request, StartCoil) else StartCoil(unnamed_coil())
        with self._order_lock:
            recipes = [recipe_for(order, runner.config, runner.recipe) for runner in self._runners]
            for runner, recipe in zip(self._runners, recipes, strict=True):
                runner.start_coil(CoilStart(coil=order.coil, recipe=recipe, faults=list(faults)))

    def _scale_speed_m_s(self) -> float | None:
        return scale_speed_m_s(self._runners[0].config, self._runners[0].recipe)

    def _messages(self) -> Generator[Message, None, None]:
        config, runners = self.config, self._runners
        live, slack_rows = config.source.live, config.join.slack_rows
        joiner = Joiner(Layout(config.camera.name, config.lanes, slack_rows, live, self._pictures))
        with ExitStack() as stack:
            publish = Publish(config)
            stack.callback(publish.close)
            stack.callback(self._end_lanes)
            for runner in runners:
                runner.start(config.store)
            while any(runner.thread.is_alive() for runner in runners) or not self._inbox.empty():
                self._supervise(joiner.watch(time.monotonic()))
                if self._receive(joiner):
                    yield from _stored(publish, joiner.take_reports())
            yield from _stored(publish, joiner.finish())
        self._supervise([])
        if failed := [runner for runner in runners if runner.failure and not config.source.live]:
            raise _failure(failed[0])

    def _post(self, index: int, items: list[Item]) -> None:
        self._inbox.put((index, items))

    def _receive(self, joiner: Joiner) -> bool:
        """Take all that is waiting, so that it shares one write to the store."""
        taken = 0
        with suppress(queue.Empty):
            while taken < BACKLOG:
                joiner.add(*self._inbox.get(block=not taken, timeout=TICK_S))
                taken += 1
        return bool(taken)

    def _supervise(self, faults: list[str]) -> None:
        control, runners = self.control, self._runners
        # What fails before its source is read is the config; a camera that is not there must not stop the others.
        for runner in runners:
            hopeless = not runner.warm or all(other.failure and not other.started for other in runners)
            if runner.failure and hopeless:
                raise _failure(runner)
        if control.started_s is None and all(runner.warm for runner in runners) and control.may_start():
            control.report([])
            control.started_s = time.monotonic()
        if control.stopping or (control.live and not all(runner.thread.is_alive() for runner in runners)):
            for runner in runners:
                runner.stop()
        control.report([fault for runner in runners for fault in runner.faults] + faults)
        stages = {
            f"{runner.config.camera.name}/{name}": stage
            for runner in runners
            if (session := runner.session)
            for name, stage in session.control.metrics.stages.items()
        }
        if stages:  # a lane that is down keeps its last figures
            control.metrics.stages = {name: s for name, s in control.metrics.stages.items() if "/" in name} | stages

    def _may_go_on(self, runner: LaneRunner) -> bool:
        """The lanes start together, and no file runs far ahead of another."""
        slowest = min(other.rows for other in self._runners if other.session or other is runner)
        return self.control.started_s is not None and (self.control.live or runner.rows - slowest < MAX_LEAD_ROWS)

    def _pictures(self, defect_id: str) -> list[Picture]:
        with suppress(OSError):  # retention may take them at any moment
            if self.config.store.dir and self.config.store.crops:
                return read_crops(Path(self.config.store.dir), defect_id)
        return []

    def _end_lanes(self) -> None:
        for runner in self._runners:
            runner.stop()
        while any(runner.thread.is_alive() for runner in self._runners):
            with suppress(queue.Empty):
                self._inbox.get(timeout=TICK_S)


def _stored(publish: Publish, reports: list[Report]) -> list[Published]:
    batches = [publish.process(report) for report in reports]
    publish.flush()
    return batches


def _failure(runner: LaneRunner) -> UserError:
    return UserError(f"lane {runner.config.camera.name!r}: {runner.failure}")


def open_session(config: Config) -> Session:
    return Line(config) if config.lanes else Session(config)
