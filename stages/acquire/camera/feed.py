"""A camera as an endless supply of frames, gaps and line stops, through unplugging and restarts."""

import time

from msgspec import Struct, field

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire.camera.device import CameraLost, Device
from stripscan.stages.acquire.camera.discovery import find_producers
from stripscan.stages.acquire.camera.odometer import Odometer, Reading
from stripscan.stages.acquire.frames import Frame, Pause
from stripscan.stages.acquire.settings import CameraSettings
from stripscan.stages.messages import Gap

DRAIN_S = 0.004  # the longest that one call keeps fetching
CATCH_UP_S = 1  # the same, at the end of a run
QUIET_S = 0.25  # silence after which the camera is probed; also the period of the notices that it is away
LONGEST_FRAME_S = 5
FREE_RUN_GRACE_S = 1
RETRY_S = 0.5
FRESH_PROCESS_S = 10  # a search that has failed for this long is tried again in a new process
SHORTEST_LIFE_S = 1  # of a process that asks for its successor

Item = Frame | Gap | Pause


class FeedState(Struct):
    """What a successor needs to find the same camera, and to count the rows that it missed."""

    serial: str
    reading: Reading = field(default_factory=Reading)
    mm_per_row: float | None = None


class CameraFeed:
    """Opens the camera at ``start``, or, given a predecessor's state, at the first ``take``."""

    def __init__(self, settings: CameraSettings, state: FeedState) -> None:
        self.state = state
        self._settings = settings
        self._producers = find_producers(settings.cti)
        self._odometer = Odometer(settings, state.reading)
        self._device: Device | None = None
        self._fault = ""
        self._spent = False  # this process has lost a camera, after which producers often fail to reopen it
        self._born_s: float | None = None
        self._opened_s = self._tried_s = self._heard_s = self._noted_s = self._moved_s = self._fetched_s = 0.0

    def start(self) -> None:
        """Open the camera for the first time."""
        self._born_s = time.monotonic()
        try:
            device = self._open()
        except CameraLost as error:
            raise UserError(str(error)) from None
        settings, reading = self._settings, self.state.reading
        reading.time_s, reading.recent_rows = self._opened_s, (device.line_rate_hz or 0) * reading.recent_s
        if settings.mm_per_count:
            self.state.mm_per_row = settings.mm_per_count * abs(settings.counts_per_row)
        elif settings.line_speed_m_s:
            if not device.line_rate_hz:
                raise UserError("the camera does not tell its line rate; set recipe.mm_per_row, not line_speed_m_s")
            self.state.mm_per_row = 1000 * settings.line_speed_m_s / device.line_rate_hz

    def resume(self) -> None:
        """Carry on after a predecessor."""
        self._odometer.interrupt("crash")

    @property
    def restart_reason(self) -> str | None:
        """Why a fresh process is needed, if one is."""
        if self._device or self._born_s is None:
            return None
        due = time.monotonic() - self._born_s > (SHORTEST_LIFE_S if self._spent else FRESH_PROCESS_S)
        return self._fault if due else None

    def take(self) -> list[Item]:
        """Return what has happened since the last call, without waiting."""
        self._born_s = self._born_s or time.monotonic()
        if self._device is None and not self._spent and time.monotonic() - self._tried_s > RETRY_S:
            self._reopen()
        items: list[Item] = []
        if self._device:
            try:
                self._fetch(self._device, items, DRAIN_S)
                self._watch(self._device, items)
            except CameraLost as error:
                self._lose(error, items)
        if self._device is None and time.monotonic() - self._noted_s > QUIET_S:
            self._noted_s = time.monotonic()
            items.append(Gap(row0=0, rows=0, cause="camera_offline", detail=self._fault))
        return items

    def catch_up(self) -> list[Item]:
        """Return all that the driver holds."""
        items: list[Item] = []
        try:
            if self._device:
                self._fetch(self._device, items, CATCH_UP_S)
        except CameraLost as error:
            self._lose(error, items)
        return items

    def finish(self) -> list[Item]:
        """Return the last rows, and a gap for any that passed unseen."""
        items = self.take() + self.catch_up()
        # After an outage, only a frame or a standing encoder can tell how much was missed.
        deadline_s = time.monotonic() + self._pause_s() + QUIET_S
        while self._device and self.state.reading.broken and time.monotonic() < deadline_s:
            time.sleep(0.005)
            items += self.take()
        try:
            if self._device:
                count = self._device.probe()
                items += self.catch_up()
                moving = time.monotonic() - self._fetched_s < 2 * self._frame_s() + 0.02
                items += (self._odometer.release if moving else self._odometer.pause)(count, time.monotonic())
        except CameraLost as error:
            self._lose(error, items)
        items += self._odometer.give_up(self._opened_s if self._device else time.monotonic())
        return items

    def close(self) -> None:
        device, self._device = self._device, None
        if device:
            device.close()

    def _open(self) -> Device:
        self._device = device = Device(self._producers, self.state.serial, self._settings)
        self.state.serial, self.state.reading.height = device.serial, device.height
        self._opened_s = self._heard_s = self._moved_s = self._fetched_s = time.monotonic()
        return device

    def _reopen(self) -> None:
        try:
            self._open()
        except (CameraLost, UserError) as error:  # the settings worked before, so a refusal is the camera's trouble
            self._fault, self._tried_s = str(error), time.monotonic()
            self._odometer.interrupt("camera_offline")

    def _lose(self, error: CameraLost, items: list[Item]) -> None:
        items += self._odometer.release(None, time.monotonic())
        self._odometer.interrupt("camera_offline")
        self._fault, self._spent = str(error), True
        self.close()

    def _fetch(self, device: Device, items: list[Item], longest_s: float) -> bool:
        """Add what is ready to ``items``; return whether anything was."""
        start_s = time.monotonic()
        while shot := device.poll():
            self._heard_s = self._fetched_s = shot.time_s
            if placed := self._odometer.place(shot):
                self._moved_s = shot.time_s
                items += placed
            if shot.time_s - start_s > longest_s:
                break
        return self._fetched_s > start_s

    def _frame_s(self) -> float:
        reading = self.state.reading
        return min(reading.height / reading.rate_hz, LONGEST_FRAME_S) if reading.rate_hz else QUIET_S

    def _pause_s(self) -> float:
        """The silence that means a stopped line, rather than a slow one."""
        return min(max(QUIET_S, 2.5 * self._frame_s()), LONGEST_FRAME_S)

    def _watch(self, device: Device, items: list[Item]) -> None:
        now_s = time.monotonic()
        if now_s - self._heard_s > QUIET_S:
            count, self._heard_s = device.probe(), now_s
            # Look again after reading the count, so that no row before it is still on its way.
            if not self._fetch(device, items, DRAIN_S) and now_s - self._fetched_s > self._pause_s():
                if not device.runs_free:
                    items += self._odometer.pause(count, now_s)
                elif now_s - self._fetched_s > self._pause_s() + FREE_RUN_GRACE_S:
                    raise CameraLost("the camera runs free but no frames arrive; check the packet size and firewall")
                items.append(Pause())
        elif self._fetched_s - self._moved_s > self._pause_s():  # frames come, but of steel already seen
            self._moved_s = now_s
            items.append(Pause())
