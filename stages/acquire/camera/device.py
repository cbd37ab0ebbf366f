"""One open camera. It uses only those calls of harvesters that neither lose nor alter data."""

import logging
import math
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from genicam import gentl
from harvesters.core import Callback, ParameterKey, ParameterSet
from harvesters.util.pfnc import dict_by_ints

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire.camera.discovery import open_harvester, serial_of
from stripscan.stages.acquire.camera.features import DRIVER_ERRORS, brief, read_feature, runs_free, write_features
from stripscan.stages.acquire.camera.formats import Decoder
from stripscan.stages.acquire.camera.odometer import Shot
from stripscan.stages.acquire.settings import CameraSettings

log = logging.getLogger(__name__)

MAX_BUFFER_BYTES = 2**29
BUFFER_COUNTS = (16, 4096)
GIGE_BYTES_PER_S = 125e6  # assumed of a camera that does not tell its rate
POLL_S = 1e-5  # a timeout of zero would wait for ever
IMAGE_PAYLOADS = (gentl.PAYLOADTYPE_INFO_IDS.PAYLOAD_TYPE_IMAGE, gentl.PAYLOADTYPE_INFO_IDS.PAYLOAD_TYPE_CHUNK_DATA)


class CameraLost(Exception):
    """The camera is absent, or has stopped answering."""


class _Flag(Callback):  # type: ignore[misc]
    raised = False

    def emit(self, context: object = None) -> None:
        self.raised = True


class Device:
    """Opens, sets up and starts the camera with this serial number, or the first camera if it is empty."""

    def __init__(self, producers: list[Path], serial: str, settings: CameraSettings) -> None:
        self._settings = settings
        self._harvester = open_harvester(producers)
        try:
            self._open(serial)
            self._start()
        except DRIVER_ERRORS as error:
            self.close()
            raise CameraLost(
                f"the camera cannot be started ({brief(error)}); check its cable, and that no other program has it open"
            ) from None
        except BaseException:
            self.close()
            raise

    def poll(self) -> Shot | None:
        """Return the next frame if one is ready. It never waits, as harvesters would do so holding the GIL."""
        self._incomplete.raised = False
        try:
            buffer = self._acquirer.try_fetch(timeout=POLL_S, is_raw=True)
            if buffer is None:
                return Shot(None, None, None, time.monotonic()) if self._incomplete.raised else None
            try:
                return self._copy(buffer)
            finally:
                buffer.parent.queue_buffer(buffer)
        except DRIVER_ERRORS as error:
            raise CameraLost(f"the camera's stream failed ({brief(error)}); check its cable and power") from None

    def probe(self) -> int | None:
        """Tell a stopped line from a dead camera by reading a register. Return the encoder's count, if offered."""
        try:
            self._nodes.Width.get_value(False, True)  # past the cache
            if self._settings.encoder_chunk and read_feature(self._nodes, "EncoderValue") is not None:
                return int(self._nodes.EncoderValue.get_value(False, True))
        except DRIVER_ERRORS:
            raise CameraLost("the camera does not answer; check its cable and power") from None
        return None

    def close(self) -> None:
        for acquirer in self._harvester.image_acquirers:
            try:
                acquirer.stop()
            except DRIVER_ERRORS:  # the camera is gone, and harvesters gave up before it stopped the stream
                with suppress(*DRIVER_ERRORS):
                    acquirer.data_streams[0].stop_acquisition(gentl.ACQ_STOP_FLAGS_LIST.ACQ_STOP_FLAGS_KILL)
        with suppress(*DRIVER_ERRORS):
            self._harvester.reset()

    def _open(self, serial: str) -> None:
        cameras = {serial_of(info): info for info in self._harvester.device_info_list}
        if not cameras:
            raise CameraLost("no camera was found; check its cable and power, and that the .cti suits it")
        self.serial: str = serial or next(iter(cameras))
        if self.serial not in cameras:
            raise CameraLost(f"no camera has the serial {serial}; check its cable, or use {' or '.join(cameras)}")
        if not serial and len(cameras) > 1:
            log.warning("using camera %s of %s; choose one with genicam:SERIAL", self.serial, ", ".join(cameras))
        handler = signal.getsignal(signal.SIGINT)
        try:
            parameters = ParameterSet({ParameterKey.TIMEOUT_PERIOD_ON_UPDATE_EVENT_DATA_CALL: 0})
            self._acquirer = self._harvester.create(cameras[self.serial], config=parameters)
        finally:
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGINT, handler)  # harvesters installs one that destroys the camera
        self._nodes = self._acquirer.remote_device.node_map
        self._incomplete = _Flag()
        self._acquirer.add_callback(self._acquirer.Events.INCOMPLETE_BUFFER, self._incomplete)

    def _start(self) -> None:
        nodes, settings = self._nodes, self._settings
        write_features(nodes, settings.features)
        if read_feature(nodes, "AcquisitionMode") not in (None, "Continuous"):
            write_features(nodes, [("AcquisitionMode", "Continuous")])
        for name in filter(None, ("Width", "Height", "PixelFormat", settings.encoder_chunk)):
            if not nodes.has_node(name):
                raise UserError(f"the camera has no feature {name}; see its manual, and check camera.encoder_chunk")
        if len(self._acquirer.data_streams) != 1:
            raise UserError("the camera does not have exactly one data stream; set it to send a single image stream")
        self.runs_free = runs_free(nodes)
        self.height: int = nodes.Height.value
        name = dict_by_ints.get(nodes.PixelFormat.get_int_value(), nodes.PixelFormat.value)
        self._decoder = Decoder(name, nodes.Width.value)
        self.line_rate_hz: float | None = read_feature(nodes, "AcquisitionLineRate")
        if not self.line_rate_hz:
            self.line_rate_hz = (read_feature(nodes, "AcquisitionFrameRate") or 0) * self.height or None
        frame_bytes = read_feature(nodes, "PayloadSize") or self._decoder.row_bytes * self.height
        frames_per_s = self.line_rate_hz / self.height if self.line_rate_hz else GIGE_BYTES_PER_S / frame_bytes
        count = int(np.clip(math.ceil(settings.buffer_s * frames_per_s), *BUFFER_COUNTS))
        self._acquirer.num_buffers = max(min(count, MAX_BUFFER_BYTES // frame_bytes), self._acquirer.num_buffers)
        self._acquirer.start()

    def _copy(self, buffer: Any) -> Shot:
        if _ask(buffer, "payload_type") not in (None, *IMAGE_PAYLOADS):
            raise UserError("the camera does not send plain images; switch off multi-part, GenDC and compression")
        count = None
        if chunk := self._settings.encoder_chunk:
            count = read_feature(self._nodes, chunk)  # now, since it belongs to the latest fetch
            if count is None:
                raise UserError(f"the frames carry no {chunk}; switch that chunk on in camera.features")
        data = np.frombuffer(buffer.raw_buffer, np.uint8)
        data = data[_ask(buffer, "image_offset") or 0 : _ask(buffer, "size_filled") or None]
        padding = _ask(buffer, "padding_x") or 0
        # The rest of a short frame's buffer holds stale rows.
        rows = _ask(buffer, "delivered_image_height") or min(
            _ask(buffer, "height") or self.height, (len(data) + padding) // (self._decoder.row_bytes + padding)
        )
        # The host's clock, since cameras' timestamps may be zero or missing.
        return Shot(self._decoder.decode(data, rows, padding), _ask(buffer, "frame_id"), count, time.monotonic())


def _ask(buffer: Any, name: str) -> int | None:
    """GenTL lets a producer leave out most facts about a buffer."""
    try:
        return int(getattr(buffer, name))
    except gentl.GenericException:
        return None
