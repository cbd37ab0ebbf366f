"""Finds GenTL producers and the cameras behind them."""

import logging
import os
from pathlib import Path
from typing import Any

from genicam import gentl
from harvesters.core import Harvester

from stripscan.pipeline.errors import UserError
from stripscan.stages.acquire.camera.features import brief

WHERE_TO_GET_ONE = (
    "install your camera maker's SDK, which includes one (Basler pylon, Allied Vision Vimba X, Balluff Impact "
    "Acquire and others), and pass its .cti file with --cti or its folder in GENICAM_GENTL64_PATH"
)

# harvesters logs a traceback for each fault that we report as a gap or as one line.
_QUIET = logging.getLogger(f"{__name__}.harvesters")
_QUIET.setLevel(logging.CRITICAL)


def find_producers(cti: str | None) -> list[Path]:
    """The given ``.cti`` file, or else all those on GenTL's search path."""
    if cti:
        if not Path(cti).is_file():
            raise UserError(f"the GenTL producer {cti} does not exist; {WHERE_TO_GET_ONE}")
        return [Path(cti).resolve()]
    folders = filter(None, os.environ.get("GENICAM_GENTL64_PATH", "").split(os.pathsep))
    found = [path.resolve() for folder in folders for path in sorted(Path(folder).glob("*.cti"))]
    if not found:
        raise UserError(f"no GenTL producer was found; {WHERE_TO_GET_ONE}")
    return found


def open_harvester(producers: list[Path]) -> Any:
    """A Harvester that has listed its cameras. Listing again would destroy an open camera, so nobody does."""
    harvester = Harvester(logger=_QUIET)
    for producer in producers:
        harvester.add_file(str(producer))
    harvester.update()
    if not harvester.device_info_list:
        harvester.reset()
        _check_that_one_loads(producers)
    return harvester


def _check_that_one_loads(producers: list[Path]) -> None:
    """harvesters passes over a producer that it cannot load, which would look like a missing camera."""
    reason = ""
    for path in producers:
        producer = gentl.GenTLProducer.create_producer()
        try:
            producer.open(str(path))
        except gentl.GenericException as error:
            reason = brief(error)
        else:
            producer.close()
            return
    raise UserError(f"{producers[-1]} is not a GenTL producer that loads here ({reason}); {WHERE_TO_GET_ONE}")


def serial_of(info: Any) -> str:
    """What names a camera in ``genicam:SERIAL``. A producer need not know serial numbers."""
    return str(info.property_dict["serial_number"] or info.property_dict["id_"])
